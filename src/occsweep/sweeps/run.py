"""`sweep`: plan it, claim the folder, write what is missing."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from occsweep.facts import Targets, select
from occsweep.kernel.columns import INPUTS, choose_columns, is_relaxed
from occsweep.kernel.values import check_value
from occsweep.sweeps import runners
from occsweep.sweeps.definition import derive_targets
from occsweep.sweeps.folder import Folder
from occsweep.sweeps.grid import STANDARD
from occsweep.sweeps.plan import MAX_ROWS, Plan
from occsweep.sweeps.summary import summarize
from occsweep.threads import thread_count


@dataclass(frozen=True)
class SweepResult:
    """A finished sweep. `written` of its `files` were written by this call."""

    out: str
    targets: int
    rows: int
    files: int
    written: int
    bytes: int
    seconds: float


def sweep(
    target: Targets = "all",
    *,
    out: str | os.PathLike[str] | None = None,
    wg_size: Any = None,
    wg_min: Any = None,
    vgprs: Any = None,
    agprs: Any = None,
    sgprs: Any = None,
    lds: Any = None,
    waves_per_eu_min: Any = None,
    waves_per_eu_max: Any = None,
    policy: str = "llvm",
    columns: str | Iterable[str] | None = None,
    llvm: int | None = None,
    what_if: Mapping[str, Any] | None = None,
    min_occupancy: int = 0,
    launchable: bool = False,
    summary: bool = False,
    overwrite: bool = False,
    max_rows: int = MAX_ROWS,
    threads: int | None = None,
    scheduler: Any = None,
    client: Any = None,
    progress: bool = True,
) -> Any:
    """Write the product of the axes, for each target, to the folder or URI `out`.

    An axis is a number, a range, a list or text like "0:max:1k". With none, this runs the
    standard grid. An unfinished sweep in `out` is resumed. A Dask `client`, or the address
    of a `scheduler`, takes the place of `threads`.

    Returns a `SweepResult`. With `summary`, it returns a table of counts and writes no rows;
    `out` is then an optional file for that table.
    """
    started = time.perf_counter()
    values = wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    axes = {key: axis for key, axis in zip(INPUTS, values, strict=True) if axis is not None}
    is_relaxed(policy)
    threads = thread_count(threads)
    if scheduler is not None and client is not None:
        raise ValueError("give either scheduler or client, not both")
    plan = Plan(
        select(target, llvm, derive_targets(what_if, llvm)),
        axes or STANDARD,
        choose_columns(columns, axes),
        policy,
        max(check_value("min_occupancy", min_occupancy), int(launchable)),
        max_rows,
    )
    if summary:
        return summarize(plan, out)
    if out is None:
        raise ValueError("give -o DIR (out=) for the rows, or --summary (summary=True) for counts")

    folder = Folder(out)
    parts = list(plan.parts())
    paths = {path for part in parts for path in part.paths}
    with runners.dask_client(client or scheduler) as cluster, folder.locked():
        missing = folder.claim(plan.identity, paths, overwrite)
        parts = [p._replace(paths=[path for path in p.paths if path in missing]) for p in parts]
        parts = [part for part in parts if part.paths]
        left = sum((part.stop - part.start) * len(part.paths) for part in parts)
        with runners.progress_bar(plan.rows, plan.rows - left, progress) as advance:
            if cluster is None:
                runners.on_threads(parts, folder, advance, threads)
            else:
                runners.on_dask(parts, folder, advance, cluster)
        stored = folder.finish(plan.identity, paths)
    return SweepResult(
        out=folder.name,
        targets=sum(len(group) for _, group in plan.groups),
        rows=sum(part.rows for part in stored),
        files=len(stored),
        written=len(missing),
        bytes=sum(part.size for part in stored),
        seconds=time.perf_counter() - started,
    )
