"""`profile`: a profile's kernels by time, with what limits each."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from occsweep.errors import BadValue
from occsweep.facts import TargetLike
from occsweep.kernel.values import check_value
from occsweep.reports.filling import Device, launch_figures
from occsweep.rows.files import PathLike, check_output, write_table
from occsweep.sources.profiles.columns import COUNTERS
from occsweep.sources.profiles.distinct import Numbering
from occsweep.sources.profiles.folders import Found, profiles_in
from occsweep.sources.profiles.tally import SUMS, tally
from occsweep.sources.symbols import demangle
from occsweep.sources.tables.formats import TableLike, open_table, path_of
from occsweep.sources.tables.header import vocabulary
from occsweep.sources.tables.reader import TableOptions, naming
from occsweep.sources.tables.sidecars import sidecar_files
from occsweep.sources.tables.skews import VgprCounts
from occsweep.text import printable

SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "calls": pa.int64(),
        "time_ns": pa.int64(),
        "time_share": pa.float64(),
        "target": pa.string(),
        "compute_units": pa.int32(),
        "wg_shape": pa.string(),
        "grid_shape": pa.string(),
        "grid_workgroups": pa.int64(),
        **dict.fromkeys(["wg_size", "vgprs", "agprs", "sgprs", "lds"], pa.int32()),
        "resident_occupancy": pa.int32(),
        **dict.fromkeys(["grid_occupancy", "slot_share", "measured_share"], pa.float64()),
        **dict.fromkeys(["limited_by", "advice", "kernel", "unknown"], pa.string()),
    }
)
# What a counter table tells of a launch. It has sizes only as products.
_LAUNCH = ("kernel", "target", "compute_units", "wg_size", "grid_size", "vgprs", "lds")
# Profilers name the kernel's descriptor, each in its own way.
_DESCRIPTOR = re.compile(r"(?:\.kd| \(\.kd\)| \[clone \.kd\])$")
_MOST_LISTED = 3
Note = Callable[[str], object]


def profile(
    table: TableLike,
    *,
    top: int | None = None,
    compute_units: int | None = None,
    out: PathLike | None = None,
    target: TargetLike | None = None,
    column: Mapping[str, str] | None = None,
    dynamic_lds: int | None = None,
    wave_size: int | None = None,
    vgpr_counts: VgprCounts | None = None,
    llvm: int | None = None,
    note: Callable[[str], object] | None = None,
) -> pa.Table:
    """A row for each kernel and launch shape of a profile, longest first.

    Each has its calls and share of the time, its resident occupancy, how much of that its grid can
    fill, the limiter and advice. Without times, `time_share` is null and the most called is first.

    Parameters
    ----------
    table
        Anything that `annotate` reads, or a folder of profiles.
    top
        How many rows to keep. Shares are still of the whole profile.
    compute_units
        The size of the chip, where neither the profile nor a product's name gives it.
    out
        A .parquet, .csv, .tsv or .json file to write the result to as well.
    target, dynamic_lds, wave_size, vgpr_counts, llvm
        As in `annotate`.
    column
        As in `annotate`, and also for "name", "grid_size", "start", "end" and "duration".
    note
        A function that is told which files and columns were used, and what is missing.

    Examples
    --------
    >>> import pyarrow
    >>> run = {"name": ["edge", "core"], "grid_size": [512, 2**22], "duration": [100, 300]}
    >>> run = pyarrow.table(run | {"wg_size": [256, 256], "vgprs": [24, 96]})
    >>> ranked = occsweep.profile(run, target="MI300X")
    >>> ranked.select(["name", "time_share", "limited_by"]).to_pydict()
    {'name': ['core', 'edge'], 'time_share': [0.75, 0.25], 'limited_by': ['vgprs', 'grid']}
    """
    top = _positive("top", top)
    product = target if isinstance(target, str) else None
    device = Device(product, _positive("compute_units", compute_units))
    options = TableOptions.of(target, column, dynamic_lds, wave_size, vgpr_counts, llvm).checked()
    tell = note or (lambda message: None)
    path = path_of(table)
    if out is not None:
        check_output(out, [path] if path else [])

    kernels, files = Numbering(), []
    counted: list[pa.Table] = []
    repeated: list[pa.Table] = []
    for found in _profiles(table, options, tell):
        files.append(found.path)
        if found.tally:
            if not counted:
                tell(found.tally.reader.description())
            found.tally.reader.warn_of_near_misses()
            names = found.tally.kernel_names
            numbers = kernels.of_cells(pa.chunked_array([names.dictionary]))[names.indices]
            figures = launch_figures(found.tally, device).append_column("kernel", [numbers])
            for name, values in found.tally.sums.items():
                figures = figures.append_column(name, [values])
            (repeated if found.is_repeat else counted).append(figures)

    result = SCHEMA.empty_table()
    if counted:
        groups = _with_measured(_summed(counted), repeated)
        _tell_what_is_missing(groups, device, tell)
        result = _named(_ranked(groups).slice(0, top), list(map(str, kernels.known)))
    if out is not None:
        beside = {file.parent: file for file in files if file}.values()
        sidecars = (each for file in beside for each in sidecar_files(file))
        check_output(out, [*filter(None, files), *sidecars])
        write_table(out, result)
    return result


def _positive(name: str, value: int | None) -> int | None:
    if value is not None and check_value(name, value) == 0:
        raise BadValue(name, None, "0 is not 1 or more")
    return value if value is None else int(value)


def _profiles(table: TableLike, options: TableOptions, tell: Note) -> Iterator[Found]:
    path = path_of(table)
    if path is None or not path.is_dir():
        with naming(path), open_table(table, vocabulary(options.column)) as source:
            found = Found(path, False, tally(path, source, options))
        yield found
        return
    counted: list[Path | None] = []
    repeats: list[Path | None] = []
    for found in profiles_in(path, options):
        (repeats if found.is_repeat else counted).append(found.path)
        yield found
    if not counted:
        raise ValueError(printable(f"{path}: the folder holds no profile of kernel dispatches"))
    again = f"; the same dispatches are in {_listed(repeats, path)}" if repeats else ""
    tell(printable(f"counted {_listed(counted, path)}{again}"))


def _listed(paths: Sequence[Path | None], folder: Path) -> str:
    names = ", ".join(str(path.relative_to(folder)) for path in paths[:_MOST_LISTED] if path)
    return f"{names} and {len(paths) - _MOST_LISTED:,} more" if paths[_MOST_LISTED:] else names


def _summed(tables: Iterable[pa.Table], keys: Sequence[str] | None = None) -> pa.Table:
    """By default, rows are one group where all but their sums is equal."""
    table = pa.concat_tables(tables)
    keys = keys or [name for name in table.column_names if name not in SUMS]
    groups = table.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in SUMS])
    return groups.rename_columns({f"{name}_sum": name for name in SUMS})


def _measured(groups: pa.Table) -> pa.ChunkedArray:
    def mean(counter: str) -> pa.ChunkedArray:
        weight = groups[f"{counter}_weight"]
        return pc.divide(groups[f"{counter}_sum"], pc.if_else(pc.greater(weight, 0), weight, None))

    return pc.coalesce(*map(mean, COUNTERS))


def _with_measured(groups: pa.Table, repeats: Sequence[pa.Table]) -> pa.Table:
    """From a group's own counter, or else from the same launch in another file of its run."""
    measured = _measured(groups)
    if repeats:
        others, launches = _summed(repeats, _LAUNCH), Numbering()
        theirs, ours = (launches.of_rows(t.select(_LAUNCH).columns)[0] for t in (others, groups))
        places = pc.index_in(pa.array(ours), pa.array(theirs))
        measured = pc.coalesce(measured, _measured(others).take(places))
    return groups.append_column("measured_share", measured)


def _tell_what_is_missing(groups: pa.Table, device: Device, tell: Note) -> None:
    calls, timed, time = (int(pc.sum(groups[k]).as_py()) for k in SUMS[:3])
    if not time:
        tell("the profile has no times, so its kernels are ranked by calls")
    elif timed < calls:
        untimed = f"{calls - timed:,} of {calls:,} dispatches"
        warnings.warn(f"the times leave out {untimed}, which have no valid one", stacklevel=1)
    if groups["grid_workgroups"].null_count == len(groups):
        tell("the profile gives no grid in workgroups, so the grid's figures are left out")
    elif groups["compute_units"].null_count:
        tell("the grid's figures need `compute_units=`, or a product's name as `target=`")
    used = set(groups["compute_units"].unique().to_pylist())
    if device.compute_units and device.compute_units not in used:
        known = " and ".join(map(str, sorted(used)))
        problem = f"`compute_units=` is not used, since the profile or the product gives {known}"
        warnings.warn(problem, stacklevel=1)


def _ranked(groups: pa.Table) -> pa.Table:
    total = pc.sum(groups["time_ns"]).as_py()
    is_timed = pc.and_(pc.greater(groups["timed_calls"], 0), total > 0)
    time = pc.if_else(is_timed, groups["time_ns"], None)
    groups = groups.drop_columns("time_ns").append_column("time_ns", pc.round(time))
    groups = groups.append_column("time_share", pc.divide(time, total or 1))
    order = [("time_share", "descending"), ("calls", "descending")]
    ties = [(name, "ascending") for name in (*_LAUNCH, "wg_shape", "grid_shape")]
    return groups.sort_by([*order, *ties])


def _named(groups: pa.Table, kernels: Sequence[str]) -> pa.Table:
    """`kernels` has the text of each number in the column `kernel`."""
    numbers = groups["kernel"].combine_chunks().dictionary_encode()
    written = [kernels[number] for number in numbers.dictionary.to_pylist()]
    texts = {"kernel": written, "name": [demangle(_DESCRIPTOR.sub("", each)) for each in written]}
    columns = dict(zip(groups.column_names, groups.columns, strict=True))
    for key, values in texts.items():
        columns[key] = pa.array([each or None for each in values], pa.string()).take(
            numbers.indices
        )
    return pa.table([columns[f.name].cast(f.type, safe=False) for f in SCHEMA], schema=SCHEMA)
