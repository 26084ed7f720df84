"""How much of a chip each kernel's grid can fill, and what holds it back."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from occsweep import facts
from occsweep.facts import Target
from occsweep.facts.names import spells_a_processor
from occsweep.kernel.columns import NONE
from occsweep.reports.figures import bounded_results, in_better_wave_size
from occsweep.rows.advice import advise
from occsweep.rows.ranges import DOUBTFUL
from occsweep.rows.route import Kernels, results
from occsweep.sources.profiles.columns import Floats
from occsweep.sources.profiles.tally import Tally
from occsweep.sources.tables import cells
from occsweep.sources.tables.records import Agent
from occsweep.sources.tables.skews import Rows

_MOST_WORKGROUPS = 2.0**62
_units_of_product = cache(facts.compute_units)


class Device(NamedTuple):
    """What the caller said of the chip: its name, which may be a product's, and its size."""

    name: str | None
    compute_units: int | None


class _Fill(NamedTuple):
    """NaN where the grid or the chip's size is not known."""

    room: Floats  # the workgroups that the chip holds at once
    grid_occupancy: Floats
    slot_share: Floats


def launch_figures(tally: Tally, device: Device) -> pa.Table:
    """For each of a profile's shapes, the columns that do not depend on its calls."""
    ((table, kernels, doubts),) = tally.reader.chunks()
    kernels, doubts = in_better_wave_size(kernels, doubts)
    rows = len(table)
    named = [cells.texts(table.column(index)) for index in tally.reader.used.get("target", [])]
    units = _compute_units(tally, kernels, named[0] if named else None, device)
    counts = _workgroups(tally)
    grid = np.minimum(counts.prod(axis=0), _MOST_WORKGROUPS)

    figures = bounded_results(kernels, doubts, ["resident_occupancy"])
    fill = _fill(kernels, grid, units)
    is_short = grid < fill.room
    others = {key: _fill(worst, grid, units) for key, worst in doubts.worst.items()}
    # An open input can move these figures and leave residency alone: a grid has half as many
    # waves of 64, and one resident wave per SIMD may be 1 to 4 workgroups.
    moved = {key: _differs(fill, other, is_short) for key, other in others.items()}
    unknown = _with_doubts(figures["unknown"], moved)
    if "wave_size" in others:
        fill = _Fill(*np.maximum(fill, others["wave_size"]))
    limited_by, advice = _advice(kernels, np.where(is_short, fill.room, 0), unknown)

    def count(key: str) -> pa.Array:
        values = np.asarray(kernels.inputs[key].values)
        return pa.array(values, pa.int32(), mask=values == NONE)

    names = np.broadcast_to(kernels.targets.each(str), rows)
    return pa.table(
        {
            "target": pa.array(names, pa.string()),
            "compute_units": _nullable(units).cast(pa.int32()),
            **{key: count(key) for key in ("wg_size", "vgprs", "agprs", "sgprs", "lds")},
            "wg_shape": _spelt(tally.workgroup),
            "grid_shape": _spelt(counts),
            "grid_workgroups": _nullable(grid).cast(pa.int64()),
            "grid_size": _nullable(np.nanprod(tally.grid, axis=0)),
            "resident_occupancy": figures["resident_occupancy"],
            "grid_occupancy": _nullable(fill.grid_occupancy),
            "slot_share": _nullable(fill.slot_share),
            "limited_by": limited_by,
            "advice": advice,
            "unknown": unknown,
        }
    )


def _compute_units(
    tally: Tally, kernels: Kernels, named: pa.ChunkedArray | None, device: Device
) -> Floats:
    agents = tally.reader.agents
    rows = len(tally.agent_ids)
    processors = np.broadcast_to(kernels.targets.each(lambda target: target.processor), rows)
    names = [device.name] * rows if device.name or named is None else named.to_pylist()

    @cache
    def units(agent_id: str | None, processor: str, name: str | None) -> float:
        own = _units_of_agent(agents, agent_id or "", processor)
        return own or _units_of_product(name or "") or device.compute_units or np.nan

    return np.fromiter(map(units, tally.agent_ids.to_pylist(), processors.tolist(), names), float)


def _units_of_agent(agents: Mapping[str, Agent], agent_id: str, processor: str) -> int | None:
    """None too where the figures are for another processor than the profile's."""
    own = agents.get(agent_id.lower())
    counts = {
        agent.compute_units or _units_of_product(agent.product or "")
        for agent in ([own] if own else agents.values())
        if spells_a_processor(agent.processor)
        and facts.target(agent.processor).processor == processor
    }
    return counts.pop() if len(counts) == 1 else None


def _workgroups(tally: Tally) -> Floats:
    """In each dimension. A partial workgroup counts as one."""
    grid, size = tally.grid.copy(), tally.workgroup.copy()
    for threads in (grid, size):
        threads[1:][np.isnan(threads[1:])] = 1
    if len(grid) != len(size):
        grid, size = grid.prod(axis=0, keepdims=True), size.prod(axis=0, keepdims=True)
    # rocprofv3 multiplies a counter table's grid in 32 bits, so a very large one can show as 0.
    return np.where((grid > 0).all(axis=0), np.ceil(grid / size), np.nan)


def _simds_per_compute_unit(target: Target) -> int:
    """RDNA pairs its CUs into WGPs of 4 SIMDs, whichever mode a kernel runs in."""
    return 2 if facts.has_wgp_mode(target) else target.hardware.simds


def _fill(kernels: Kernels, grid: Floats, compute_units: Floats) -> _Fill:
    each = kernels.targets.each
    figures = results(kernels, ["workgroups", "resident_occupancy"])
    workgroups, resident = (column.to_numpy() for column in figures.columns)
    simds = compute_units * each(_simds_per_compute_unit)
    room = workgroups * np.ceil(simds / each(lambda target: target.hardware.simds))
    waves = np.ceil(kernels.inputs["wg_size"].values / each(lambda target: target.wave_size))
    slots = simds * each(lambda target: target.hardware.max_waves)
    share = np.minimum(grid, room) * waves / slots
    return _Fill(room, np.minimum(grid * waves / simds, resident), np.minimum(share, 1))


def _advice(kernels: Kernels, wanted: Floats, unknown: pa.ChunkedArray) -> list[pa.Array]:
    """`wanted` has the workgroups that would fill the chip, or 0 where the grid has them."""
    limits: list[str] = []
    texts: list[str | None] = []
    for advice, count, doubt in zip(advise(kernels), wanted, unknown.to_pylist(), strict=True):
        limits.append("grid" if count else advice.limited_by)
        if count:
            texts.append(f"{'at most ' if doubt else ''}{count:.0f} workgroups would fill the chip")
        else:
            texts.append(advice.text)
    return [pa.array(limits, pa.string()), pa.array(texts, pa.string())]


def _differs(first: _Fill, second: _Fill, is_short: Rows) -> Rows:
    room, occupancy, share = ~np.isclose(first, second, rtol=1e-12, atol=0, equal_nan=True)
    differs: Rows = occupancy | share | (room & is_short)
    return differs


def _with_doubts(unknown: pa.ChunkedArray, more: Mapping[str, Rows]) -> pa.ChunkedArray:
    """`unknown`, with each of `more` in its rows."""
    text, parts = unknown.cast(pa.string()).fill_null(""), []
    for name in DOUBTFUL:
        is_open = pc.or_(pc.match_substring(text, name), more.get(name, False))
        parts.append(pc.if_else(is_open, f"{name}+", ""))
    joined = pc.utf8_rtrim(pc.binary_join_element_wise(*parts, ""), "+")
    return pc.if_else(pc.equal(joined, ""), None, joined)


def _nullable(values: Floats) -> pa.Array:
    return pa.array(values, pa.float64(), mask=np.isnan(values))


def _spelt(dimensions: Floats) -> pa.Array:
    """As 64x4, without the ones at the end."""
    first, *others = (_nullable(each).cast(pa.int64()).cast(pa.string()) for each in dimensions)
    text = pc.binary_join_element_wise(first, *(each.fill_null("1") for each in others), "x")
    return pc.replace_substring_regex(text, "(x1)+$", "")
