"""`inspect`: one row for each kernel in each code object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from occsweep.facts import MAX_WG_SIZE, Target, TargetLike
from occsweep.kernel.columns import NONE, OUTPUTS, ColumnChoice
from occsweep.kernel.single import occupancy
from occsweep.reports.figures import beside_unknown
from occsweep.rows.advice import Advice, Usage, advise, with_padding
from occsweep.rows.ranges import unknown_column
from occsweep.rows.route import plain_output_schema, resident_occupancy, results
from occsweep.sources.compiled.table import Build, Numbers, as_input, numbers, read_build
from occsweep.sources.opener import SCHEMA, Source

# The outputs that describe a launch. The others are the compiler's.
_OF_THE_LAUNCH = {
    *("workgroups", "resident_occupancy", "resident_occupancy_max", "launchable", "blocked_by"),
    *("best_wg_size", "spare_vgprs", "spare_lds"),
}


def inspect(
    *paths: Source | Iterable[Source],
    target: TargetLike | None = None,
    wg_size: int | None = None,
    dynamic_lds: int | None = None,
    columns: ColumnChoice = None,
    llvm: int | None = None,
    on_error: Callable[[Exception], object] | None = None,
) -> pa.Table:
    """The kernels in code objects, bundles, libraries, assembly, build logs and Triton caches.

    The last column, `unknown`, is null where a row's figures are exact. Otherwise they are upper
    bounds, and it names the inputs that the file leaves open.

    Parameters
    ----------
    paths
        Files, folders to walk, "-" for stdin, or a file's content as bytes.
    target
        The GPU. It is the target of logs and of generic code, and picks among a file's targets.
        A what-if target also stands in for its base.
    wg_size, dynamic_lds
        The real launch: its threads per workgroup, and the LDS bytes that it adds.
    columns, llvm
        As in `evaluate`.
    on_error
        A function that gets the error of a bad file, after which reading goes on. By default
        the error is raised.

    Examples
    --------
    >>> kernels = occsweep.inspect("gfx942.hsaco")
    >>> kernels.select(["kernel", "resident_occupancy"]).to_pylist()[0]
    {'kernel': 'copy', 'resident_occupancy': 8}
    """
    chosen = beside_unknown(columns)
    build = read_build(
        *paths,
        target=target,
        wg_size=wg_size,
        dynamic_lds=dynamic_lds,
        llvm=llvm,
        on_error=on_error,
    )
    return figures(build, chosen)


def schema_for(columns: tuple[str, ...]) -> pa.Schema:
    return pa.schema([*SCHEMA, *plain_output_schema(columns), ("unknown", pa.string())])


def figures(build: Build, columns: Sequence[str]) -> pa.Table:
    """The table that `inspect` returns."""
    of_launch = results(build.launched, [name for name in OUTPUTS if name in _OF_THE_LAUNCH])
    of_compiler = results(build.compiled, [name for name in columns if name not in _OF_THE_LAUNCH])
    found = {name: build.table[name] for name in SCHEMA.names}
    found |= {k: (of_launch if k in _OF_THE_LAUNCH else of_compiler)[k] for k in columns}
    if "best_wg_size" in found:
        found["best_wg_size"] = pc.if_else(build.forbidden, None, found["best_wg_size"])
    resident = numbers(of_launch["resident_occupancy"])
    found["unknown"] = unknown_column(build.launched, resident, build.doubts)
    return pa.table(found).cast(schema_for(tuple(columns)))


def least_occupancy(build: Build) -> Numbers:
    """The lowest resident occupancy of any launch that the files allow and that works."""
    worst = build.launched.with_inputs({k: v.inputs[k] for k, v in build.doubts.worst.items()})
    least = resident_occupancy(worst).copy()
    if (largest := build.doubts.largest_size) is not None and (largest != NONE).any():
        rows = np.flatnonzero(largest != NONE)
        for size in range(32, MAX_WG_SIZE + 1, 32):
            sizes = as_input(np.minimum(size, largest[rows]))
            waves = resident_occupancy(worst.take(rows).with_inputs({"wg_size": sizes}))
            least[rows] = np.where(waves > 0, np.minimum(waves, least[rows]), least[rows])
    return least


def advice_for(build: Build, goals: Numbers | None = None) -> list[Advice]:
    """What limits each kernel, and what would gain it a wave or bring it to its goal."""
    table, targets = build.table, build.launched.targets
    capped = np.zeros(len(table), bool)
    padded = np.flatnonzero(table["padded"].fill_null(False).to_numpy())
    rows = table.drop_columns(["file", "kernel", "name"]).take(padded).to_pylist()
    for index, row in zip(padded.tolist(), rows, strict=True):
        capped[index] = _is_capped(targets.at(index), row)
    usage = Usage(numbers(table["used_vgprs"]), numbers(table["used_sgprs"]), capped)
    found = advise(build.launched, usage, goals)
    for index in np.flatnonzero(build.forbidden).tolist():
        least, most = (table[key][index].as_py() for key in ("min_wg_size", "max_wg_size"))
        allowed = f"exactly {most}" if least == most else f"at most {most}"
        found[index] = Advice("cannot launch", (), f"it was compiled for {allowed} threads")
    return found


def _is_capped(target: Target, row: Mapping[str, Any]) -> bool:
    """Whether a kernel is padded further than the compiler pads for its LDS and sizes."""
    size = row["max_wg_size"] or row["wg_size"]
    limit = occupancy(target, wg_min=row["min_wg_size"], wg_size=size, lds=row["static_lds"])
    # Where a log leaves the size open, assume the one that explains the most padding.
    waves = limit.occupancy if size else limit.occupancy_min
    if target.pads_only_on_request:
        waves = target.max_waves
    vgprs, sgprs = with_padding(target, row["used_vgprs"], row["used_sgprs"] or 0, waves)
    real = occupancy(target, vgprs=row["vgprs"], agprs=row["agprs"]).occupancy_vgprs
    return real < occupancy(target, vgprs=vgprs).occupancy_vgprs or (row["sgprs"] or 0) > sgprs
