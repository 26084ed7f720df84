"""The keys that say which columns of a grid's slabs repeat."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from occsweep.spaces.blocks import Table
from occsweep.spaces.sheet import Reads, together
from occsweep.spaces.steps import FOLLOWS
from occsweep.spaces.variants import VARIANT
from occsweep.sweeps.grid import Dependence, Grid
from occsweep.sweeps.layout import StepStarts
from occsweep.sweeps.miniature import Miniature, is_worth_a_miniature

# For each slow table, the row of it that each of some slabs has.
SlowRows = Sequence[NDArray[Any]]
# Equal keys promise equal values. The first is for which rows the conditions keep, and then each
# column has one, for its values in those rows or in all.
SlabKeys = list[Hashable]


class Keys:
    def __init__(self, grid: Grid, tables: Sequence[Table], axes: Mapping[str, str]) -> None:
        """`tables` are in the order of the layout. `axes` has the columns that follow one axis."""
        self._grid, self._tables = grid, tables
        recipe, names = grid.recipe, grid.recipe.schema.names
        self._dependences = [grid.dependence(together(each.reads for each in grid.conditions))]
        self._dependences += [
            grid.dependence(Reads(), [axes[name]])
            if name in axes
            else grid.dependence(recipe.space.sheet.reads(name))
            for name in names
        ]
        self._stepwise = [name for name in recipe.outputs if name not in FOLLOWS]
        self._of_stepwise = grid.dependence_of(self._stepwise)
        self._places = [0, *(1 + names.index(name) for name in self._stepwise)]

    def each(self, numbers: range, slow: SlowRows) -> Iterator[SlabKeys]:
        grid = self._grid
        blocks = [number % grid.layout.blocks for number in numbers]
        if not slow or len(grid.variants) == 1:
            # Where the variants are the cut dimension, no two slabs share one, whatever its steps.
            yield from self._by_place(slow, blocks, grid.typical_starts)
            return
        first = self._tables[0]
        rows = Table(first.axes, grid.numbering.array(first)[slow[0]])
        stop = 0
        for variant, alike in groupby(grid.numbering.positions(rows, VARIANT).tolist()):
            start, stop = stop, stop + len(list(alike))
            yield from self._of_variant(variant, [x[start:stop] for x in slow], blocks[start:stop])

    def _of_variant(self, variant: int, slow: SlowRows, blocks: list[int]) -> Iterator[SlabKeys]:
        """Its stepwise outputs get keys that other variants share, where that is worth while."""
        starts = self._grid.starts(self._tables, range(variant, variant + 1))
        first, last = int(slow[0][0]), int(slow[0][-1])
        tables = [self._tables[0].at(slice(first, last + 1)), *self._tables[1:]]
        steps = self._of_stepwise.steps(starts)
        if not is_worth_a_miniature(tables, steps):
            yield from self._by_place(slow, blocks, starts)
            return
        miniature = Miniature(self._grid, tables, steps, self._stepwise)
        shared: dict[Hashable, Sequence[Hashable]] = {}
        on_steps = self._on_steps(slow, blocks, steps)
        for index, keys in enumerate(self._by_place(slow, blocks, starts)):
            if (own := on_steps[index]) not in shared:
                rows = [int(slow[0][index]) - first, *(int(x[index]) for x in slow[1:])]
                shared[own] = miniature.keys(rows, blocks[index])
            for place, key in zip(self._places, shared[own], strict=True):
                keys[place] = key
            yield keys

    def _by_place(
        self, slow: SlowRows, blocks: list[int], starts: StepStarts
    ) -> Iterator[SlabKeys]:
        distinct: dict[Dependence, list[Hashable]] = {
            each: self._on_steps(slow, blocks, each.steps(starts)) for each in {*self._dependences}
        }
        return map(list, zip(*(distinct[each] for each in self._dependences), strict=True))

    def _on_steps(self, slow: SlowRows, blocks: list[int], steps: StepStarts) -> list[Hashable]:
        """For each slab, the steps that its slow rows and its block lie on."""
        numbers = np.zeros(len(blocks), np.int64)
        for table, rows in zip(self._tables, slow, strict=False):
            starts = steps.get(table.axes[0])
            numbers *= table.size
            numbers += rows if starts is None else np.searchsorted(starts, rows, side="right")
        return list(zip(numbers.tolist(), self._grid.layout.patterns(blocks, steps), strict=True))
