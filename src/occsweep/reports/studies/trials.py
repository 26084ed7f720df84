"""Real kernels tried on each variant of the hardware, and the tables that come of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep import facts
from occsweep.facts import MAX_WG_SIZE, Target
from occsweep.kernel import tally
from occsweep.kernel.columns import INPUTS, NONE
from occsweep.rows.arrays import from_counts, to_numpy
from occsweep.rows.ranges import KernelTable, any_unknown, with_counts
from occsweep.rows.route import plain_output_schema, results
from occsweep.sources.compiled.table import is_compiled
from occsweep.sources.tables.cells import named_numbers
from occsweep.sources.tables.header import is_saved_profile
from occsweep.spaces.variants import Variation, every_change, fact_fields, variant
from occsweep.threads import run_all


def target_of(piece: KernelTable) -> Target:
    return piece.kernels.targets.distinct[0]


def pieces_of(table: KernelTable, padded: bool, per_kernel: bool) -> Iterator[KernelTable]:
    """The kernels to study, in pieces that each have one target."""
    rows, names = np.arange(len(table)), table.columns.column_names
    if is_compiled(table):
        table = portable(table, padded)
    elif is_saved_profile(names) and "calls" in names and not per_kernel:  # as its dispatches would
        rows = rows.repeat(np.maximum(named_numbers("calls", "calls", table.columns["calls"]), 1))
    if not per_kernel:
        table = replace(table, columns=pa.table({}))
    codes = table.kernels.targets.codes
    for code in [0] if codes is None else np.unique(codes):
        piece = table.take(rows if codes is None else rows[codes[rows] == code])
        if not np.any(piece.input("agprs") > 0):  # the kernel is faster without them
            inputs = {key: each for key, each in piece.kernels.inputs.items() if key != "agprs"}
            piece = replace(piece, kernels=piece.kernels._replace(inputs=inputs))
        yield piece


def portable(build: KernelTable, padded: bool) -> KernelTable:
    """Compiled kernels, without what holds only for their own GPU. `padded` keeps the padding."""
    counts = {key: build.input(key) for key in ("wg_size", "vgprs", "agprs", "sgprs", "lds")}
    most = dict(build.most)
    if not padded:
        is_padded, used = build.counts("padded") > 0, build.counts("used_vgprs")
        for key in most.keys() & {"vgprs", "sgprs"}:  # only the padding was in doubt
            most[key] = np.where(used == NONE, most[key], NONE)
        is_unified = build.kernels.targets.each(lambda target: target.agprs == "unified")
        # The used count is a total, and padding goes to the architectural VGPRs.
        used = used - np.where(is_unified, counts["agprs"], 0)
        counts["vgprs"] = np.where(is_padded, np.clip(used, 0, counts["vgprs"]), counts["vgprs"])
        counts["sgprs"] = np.where(is_padded, build.counts("used_sgprs"), counts["sgprs"])
    if "wg_size" in most:  # the most favourable size is not the same on other hardware
        counts["wg_size"] = np.where(most["wg_size"] == MAX_WG_SIZE, NONE, counts["wg_size"])
    labels = build.columns.select(["file", "kernel", "name"])
    for key, values in counts.items():
        labels = labels.append_column(key, from_counts(values))
    return KernelTable(labels, with_counts(build.kernels, **counts), most)


MAX_PER_KERNEL_ROWS = 1 << 27
_RESIDENT = "resident_occupancy"
_BASELINE = "baseline_resident_occupancy"
_PER_KERNEL = ("occupancy", "limited_by", "workgroups", _RESIDENT, "launchable")


class Piece(NamedTuple):
    population: KernelTable
    baseline: NDArray[np.int32]  # the resident occupancy on the target that they were built for


Groups = Mapping[Target, list[Piece]]


def groups_of(populations: Sequence[KernelTable], targets: Sequence[Target]) -> Groups:
    """The kernels on each of `targets`, or with none on their own."""
    pieces = [Piece(each, _resident(each.figures([_RESIDENT]))) for each in populations]
    if targets:
        pieces = [
            Piece(population.on(partial(_in_its_modes, target)), baseline)
            for target in targets
            for population, baseline in pieces
        ]
    groups: dict[Target, list[Piece]] = {}
    for piece in pieces:
        groups.setdefault(target_of(piece.population), []).append(piece)
    return groups


def _in_its_modes(target: Target, own: Target) -> Target:
    """A kernel keeps its wave size and CU mode, unless `target` states modes or has no choice."""
    if target.name != target.processor or not all(map(facts.has_wgp_mode, (target, own))):
        return target
    return facts.target(target, wave_size=own.wave_size, cu_mode=own.cu_mode)


def _resident(figures: pa.Table) -> NDArray[np.int32]:
    return to_numpy(figures[_RESIDENT].chunk(0))


def _varied(pieces: list[Piece], changes: Mapping[str, Any]) -> Iterator[Piece]:
    place = cache(lambda target: variant(target, changes))
    return (Piece(population.on(place), baseline) for population, baseline in pieces)


def _summary(pieces: Iterable[Piece], means: Sequence[str]) -> tuple[list[float], str | None]:
    """The kernels, each mean and those gained, lost and unlaunchable; then what is unknown."""
    sums, unknown = [], []
    for population, baseline in pieces:
        if population.most or population.other_modes:
            figures = population.figures(means)
            unknown += figures["unknown"].chunks
        else:
            figures = results(population.kernels, means)
        total, *changed = tally(baseline, _resident(figures))
        others = [pc.sum(figures[name]).as_py() for name in means[1:]]
        sums.append([len(baseline), total, *others, *changed])
    kernels, *totals, gained, lost, unlaunchable = map(sum, zip(*sums, strict=True))
    averages = [total / kernels for total in totals]
    return [kernels, *averages, gained, lost, unlaunchable], any_unknown(unknown)


def summaries(groups: Groups, variation: Variation, threads: int) -> pa.Table:
    """A row for each target and variant."""
    # A release changes only the compiler's figure, so where it varies that is shown too.
    means = [_RESIDENT, "occupancy"] if "llvm" in variation else [_RESIDENT]
    schema = pa.schema([
        ("target", pa.string()),
        *fact_fields(variation),
        ("kernels", pa.int64()),
        *((f"mean_{name}", pa.float64()) for name in means),
        *((name, pa.int64()) for name in ("gained", "lost", "unlaunchable")),
        (_BASELINE, pa.float64()),
        ("unknown", pa.string()),
    ])  # fmt: skip
    jobs = [(target, changes) for target in groups for changes in every_change(variation)]
    rows: list[Sequence[Any]] = [() for _ in jobs]
    baselines = {
        target: float(np.concatenate([piece.baseline for piece in pieces]).mean())
        for target, pieces in groups.items()
    }

    def summarize(index: int) -> None:
        target, changes = jobs[index]
        figures, unknown = _summary(_varied(groups[target], changes), means)
        rows[index] = (target.name, *changes.values(), *figures, baselines[target], unknown)

    run_all(summarize, range(len(jobs)), threads)
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=schema)


def each_kernel(groups: Groups, variation: Variation) -> pa.Table:
    """A row for each target, variant and kernel."""
    kernels = sum(len(piece.baseline) for pieces in groups.values() for piece in pieces)
    if (rows := kernels * prod(map(len, variation.values()))) > MAX_PER_KERNEL_ROWS:
        raise ValueError(
            f"`per_kernel=True` would give {rows:,} rows, over the limit of {MAX_PER_KERNEL_ROWS:,}"
        )
    stated = [("target", pa.string()), *fact_fields(variation, INPUTS)]
    outputs = [*plain_output_schema(_PER_KERNEL), ("unknown", pa.string())]
    schema = pa.schema([*stated, *outputs, (_BASELINE, pa.int32())])
    tables = []
    for target, pieces in groups.items():
        for changes in every_change(variation):
            for piece in _varied(pieces, changes):
                figures = piece.population.figures(_PER_KERNEL)
                same = [pa.repeat(each, len(figures)) for each in (target.name, *changes.values())]
                table = pa.table([*same, *figures.columns, piece.baseline], schema.names)
                tables.append(_after(piece.population.columns, table.cast(schema)))
    return pa.concat_tables(tables, promote_options="permissive")


def _after(labels: pa.Table, table: pa.Table) -> pa.Table:
    """A source's own `target` column, and the like, give way to the study's."""
    kept = [at for at, name in enumerate(labels.column_names) if name not in table.column_names]
    own = labels.select(kept)
    return pa.table([*own.columns, *table.columns], [*own.column_names, *table.column_names])
