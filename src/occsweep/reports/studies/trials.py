"""Kernels tried on each variant of the hardware, and the tables that come of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep import facts
from occsweep.facts import Target
from occsweep.kernel import tally
from occsweep.kernel.columns import INPUTS
from occsweep.reports.studies.population import target_of
from occsweep.rows.arrays import to_numpy
from occsweep.rows.ranges import KernelTable, any_unknown
from occsweep.rows.route import plain_output_schema, results
from occsweep.spaces.variants import Variation, every_change, fact_fields, variant
from occsweep.threads import run_all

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
    schema = pa.schema(
        [
            *stated,
            *plain_output_schema(_PER_KERNEL),
            ("unknown", pa.string()),
            (_BASELINE, pa.int32()),
        ]
    )
    tables = []
    for target, pieces in groups.items():
        for changes in every_change(variation):
            for piece in _varied(pieces, changes):
                figures = piece.population.figures(_PER_KERNEL)
                same = [
                    pa.repeat(value, len(figures)) for value in (target.name, *changes.values())
                ]
                table = pa.table([*same, *figures.columns, piece.baseline], schema.names).cast(
                    schema
                )
                tables.append(_after(piece.population.columns, table))
    return pa.concat_tables(tables, promote_options="permissive")


def _after(labels: pa.Table, table: pa.Table) -> pa.Table:
    """A source's own `target` column, and the like, give way to the study's."""
    own = labels.select(
        [i for i, name in enumerate(labels.column_names) if name not in table.column_names]
    )
    return pa.table([*own.columns, *table.columns], [*own.column_names, *table.column_names])
