"""`sweep`: plan it, claim the folder, write what is missing."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, overload

import pyarrow as pa

from occsweep.facts import Targets, derive_targets, select
from occsweep.kernel.columns import ColumnChoice, Policy, check_policy, choose_columns
from occsweep.kernel.values import check_value, named_inputs
from occsweep.rows.files import PathLike
from occsweep.spaces.axes import AxisLike
from occsweep.spaces.space import space_of
from occsweep.spaces.variants import parse_vary
from occsweep.sweeps import format1, runners
from occsweep.sweeps.claim import Claim
from occsweep.sweeps.cluster import Cluster, connect
from occsweep.sweeps.folder import Folder
from occsweep.sweeps.grid import STANDARD
from occsweep.sweeps.plan import MAX_ROWS, Plan
from occsweep.sweeps.runners import Written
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


class SweepOptions(TypedDict, total=False):
    """The keywords that the overloads of `sweep` share."""

    out: PathLike | None
    axes: Mapping[str, AxisLike] | None
    wg_size: AxisLike | None
    wg_min: AxisLike | None
    vgprs: AxisLike | None
    agprs: AxisLike | None
    sgprs: AxisLike | None
    lds: AxisLike | None
    waves_per_eu_min: AxisLike | None
    waves_per_eu_max: AxisLike | None
    where: str | None
    vary: Mapping[str, AxisLike] | None
    policy: Policy
    columns: ColumnChoice
    llvm: int | None
    what_if: Mapping[str, Any] | None
    min_occupancy: int
    launchable: bool
    overwrite: bool
    max_rows: int
    threads: int | None
    scheduler: Any
    client: Any
    progress: bool


@overload
def sweep(
    target: Targets = ..., *, summary: Literal[False] = ..., **options: Unpack[SweepOptions]
) -> SweepResult: ...
@overload
def sweep(
    target: Targets = ..., *, summary: Literal[True], **options: Unpack[SweepOptions]
) -> pa.Table: ...
@overload
def sweep(
    target: Targets = ..., *, summary: bool, **options: Unpack[SweepOptions]
) -> SweepResult | pa.Table: ...
def sweep(
    target: Targets = "all",
    *,
    out: PathLike | None = None,
    axes: Mapping[str, AxisLike] | None = None,
    wg_size: AxisLike | None = None,
    wg_min: AxisLike | None = None,
    vgprs: AxisLike | None = None,
    agprs: AxisLike | None = None,
    sgprs: AxisLike | None = None,
    lds: AxisLike | None = None,
    waves_per_eu_min: AxisLike | None = None,
    waves_per_eu_max: AxisLike | None = None,
    where: str | None = None,
    vary: Mapping[str, AxisLike] | None = None,
    policy: Policy = "llvm",
    columns: ColumnChoice = None,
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
) -> SweepResult | pa.Table:
    """Write the product of some axes, for each target, as a folder of Parquet files.

    Parameters
    ----------
    target, llvm
        As in `targets`.
    out
        A folder or URI. An unfinished sweep there is resumed, and a damaged one mended.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        Each is an axis: a number, a range, a list or text like "0:max:1k". Or it is a formula,
        like "2 * BM * BK". With no input and no `axes`, this runs the standard grid.
    axes
        Axes of your own, by name, for formulas to use.
    where
        A formula; keep only the rows for which it is true.
    vary
        An axis for each hardware fact to vary, or for "llvm". Each becomes a column.
    policy, columns, threads
        As in `evaluate`.
    what_if
        More targets by name, each a dict of a "base" and the facts that differ from it.
    min_occupancy, launchable
        Keep only the rows with this `resident_occupancy`, or that can launch.
    summary
        Write no rows, and return a table of counts. `out` is then an optional file for it.
    overwrite
        Replace another sweep, or a finished one, in `out`. It stays until this one is whole.
    max_rows
        Refuse a sweep with more rows than this.
    scheduler, client
        Run on a Dask cluster, given by its address or by a client.
    progress
        Show a progress bar, if stderr is a terminal.

    Examples
    --------
    >>> occsweep.sweep("gfx942", wg_size=[64, 256], vgprs="8:max:8", out="out").rows
    128
    """
    started = time.perf_counter()
    inputs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    check_policy(policy)
    threads = thread_count(threads)
    if scheduler is not None and client is not None:
        raise ValueError("give either `scheduler=` or `client=`, not both")
    targets = select(target, llvm, derive_targets(what_if, llvm))
    variation = parse_vary(vary, targets[0])
    space = space_of(inputs if inputs or axes else STANDARD, axes, where, variation)
    plan = Plan(
        targets,
        space,
        variation,
        choose_columns(columns, space.inputs),
        policy,
        max(check_value("min_occupancy", min_occupancy), int(launchable)),
        max_rows,
    )
    if summary:
        return summarize(plan, out)
    if out is None:
        raise ValueError("give `out=` for the rows, or `summary=True` for counts")

    folder = Folder(out, threads)
    written: Written = {}
    with connect(client or scheduler) as cluster, folder.claimed(plan, overwrite) as claim:
        if not claim.is_done:
            written = _complete(plan, folder, claim, cluster, threads, progress)
    if claim.is_format_1:
        format1.warn_if_outdated(plan, folder.name)
    stored = [*claim.published.values(), *claim.staged.values(), *written.values()]
    return SweepResult(
        out=folder.name,
        targets=sum(len(group) for _, group in plan.groups),
        rows=sum(part.rows for part in stored),
        files=len(stored),
        written=len(written),
        bytes=sum(part.size for part in stored),
        seconds=time.perf_counter() - started,
    )


def _complete(
    plan: Plan, folder: Folder, claim: Claim, cluster: Cluster | None, threads: int, progress: bool
) -> Written:
    """Write the missing parts, and show the sweep."""
    stage = folder.prepare(claim, lambda path: not cluster or cluster.sees(folder.storage, path))
    left = sum(part.rows() for part in claim.missing)
    with runners.progress_bar(plan.rows, plan.rows - left, progress) as advance:
        if cluster is None:
            written = runners.on_threads(claim.missing, folder.storage, stage, advance, threads)
        else:
            written = cluster.write(claim.missing, folder.storage, stage, advance)
    folder.publish(claim, written, plan.identity)
    return written
