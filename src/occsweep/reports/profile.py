"""`profile`: a profile's kernels by time, with what limits each."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from occsweep import facts
from occsweep.errors import BadValue
from occsweep.facts import Target, TargetLike
from occsweep.kernel.values import check_value
from occsweep.rows.advice import advise
from occsweep.rows.arrays import from_counts
from occsweep.rows.files import PathLike, check_output, write_table
from occsweep.rows.ranges import BITS, KernelTable, unknown_column, waves_per_simd
from occsweep.rows.route import Kernels, resident_occupancy, results
from occsweep.sources.files import Source
from occsweep.sources.opener import read_launches
from occsweep.sources.options import Options, VgprCounts
from occsweep.sources.profiles.launches import nullable
from occsweep.sources.profiles.tally import Floats
from occsweep.sources.symbols import demangle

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
        **dict.fromkeys(["limited_by", "advice", "kernel", "recorded", "unknown"], pa.string()),
    }
)
# Profilers name the kernel's descriptor, each in its own way.
_DESCRIPTOR = re.compile(r"(?:\.kd| \(\.kd\)| \[clone \.kd\])$")


def profile(
    table: Source,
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
        Anything that `annotate` reads, a folder of profiles, or a table that this saved.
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
    options = Options.of(
        target,
        compute_units=compute_units,
        column=column,
        dynamic_lds=dynamic_lds,
        wave_size=wave_size,
        vgpr_counts=vgpr_counts,
        llvm=llvm,
        note=note,
    )
    return ranked(table, options, top, out)


def ranked(source: Source, options: Options, top: int | None, out: PathLike | None) -> pa.Table:
    if top is not None and (top := check_value("top", top)) == 0:
        raise BadValue("top", None, "0 is not 1 or more")
    if out is not None:
        check_output(out)
    launches = read_launches(source, options)
    result = SCHEMA.empty_table()
    if len(launches):
        result = _figures(launches.take(np.arange(len(launches))[:top]))
    if out is not None:
        check_output(out, options.inputs)
        write_table(out, result)
    return result


class _Fill(NamedTuple):
    """How much of the chip a grid fills. NaN where the grid or the chip's size is not known."""

    room: Floats  # the workgroups that the chip holds at once
    grid_occupancy: Floats
    slot_share: Floats


def _figures(launches: KernelTable) -> pa.Table:
    launches = launches.in_best_modes()
    kernels, figure = launches.kernels, resident_occupancy(launches.kernels)
    columns = dict(zip(launches.columns.column_names, launches.columns.columns, strict=True))
    grid, units = (
        columns[name].cast(pa.float64(), safe=False).to_numpy()
        for name in ("grid_workgroups", "compute_units")
    )
    fill = best = _fill(kernels, grid, units)
    is_short, doubts = grid < fill.room, launches.doubts(waves_per_simd(kernels))
    # An open input can move these figures and leave residency alone: a grid has half as many
    # waves of 64, and one resident wave per SIMD may be 1 to 4 workgroups.
    for bits, worst in launches.worst_cases():
        other = _fill(worst, grid, units)
        room, waves, share = ~np.isclose(fill, other, rtol=1e-12, atol=0, equal_nan=True)
        doubts[(waves | share | (room & is_short)) & (doubts & bits == 0)] |= bits
        if bits & BITS["wave_size"]:
            best = _Fill(*np.maximum(best, other))

    advice = [(each.limited_by, each.text) for each in advise(kernels)]
    for row in np.flatnonzero(is_short):
        count = f"{'at most ' if doubts[row] else ''}{best.room[row]:.0f}"
        advice[row] = "grid", f"{count} workgroups would fill the chip"
    written = columns["kernel"].combine_chunks()
    used, places = np.unique(written.indices.fill_null(-1), return_inverse=True)
    symbols = [None if at < 0 else written.dictionary[at].as_py() for at in used]
    names = [symbol and demangle(_DESCRIPTOR.sub("", symbol)) for symbol in symbols]
    columns |= {
        "kernel": pa.array(symbols, pa.string()).take(places),
        "name": pa.array([name or None for name in names], pa.string()).take(places),
        "target": pa.array(np.broadcast_to(kernels.targets.each(str), len(launches))),
        "resident_occupancy": from_counts(figure),
        "grid_occupancy": nullable(best.grid_occupancy),
        "slot_share": nullable(best.slot_share),
        "limited_by": pa.array([limit for limit, _ in advice]),
        "advice": pa.array([text for _, text in advice]),
        "unknown": unknown_column(doubts),
    }
    return pa.table([columns[field.name].cast(field.type) for field in SCHEMA], schema=SCHEMA)


def _simds_per_compute_unit(target: Target) -> int:
    """RDNA pairs its CUs into WGPs of 4 SIMDs, whichever mode a kernel runs in."""
    return 2 if facts.has_wgp_mode(target) else target.hardware.simds


def _fill(kernels: Kernels, grid: Floats, compute_units: Floats) -> _Fill:
    each = kernels.targets.each
    figures = results(kernels, ["workgroups", "resident_occupancy"])
    workgroups, most_waves = (column.to_numpy() for column in figures.columns)
    simds = compute_units * each(_simds_per_compute_unit)
    room = workgroups * np.ceil(simds / each(lambda target: target.hardware.simds))
    waves = np.ceil(kernels.inputs["wg_size"].values / each(lambda target: target.wave_size))
    slots = simds * each(lambda target: target.hardware.max_waves)
    share = np.minimum(grid, room) * waves / slots
    return _Fill(room, np.minimum(grid * waves / simds, most_waves), np.minimum(share, 1))
