"""Keys that tell when a slab of one variant repeats a slab of another, without building either.

Variants differ in where their steps lie, so a slab's place in the grid does not tell. But a column
is fixed by its value at one point of each step, and by the lengths of those steps.
"""

from bisect import bisect_right
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from occsweep.spaces.blocks import Block, Table
from occsweep.spaces.buffers import as_numpy
from occsweep.sweeps.grid import Grid
from occsweep.sweeps.layout import StepStarts, steps_within

_MAX_POINTS = 1 << 17
_ROWS_FOR_EACH_POINT = 8  # with fewer, the slabs are about as quick to build


def is_worth_a_miniature(tables: Sequence[Table], steps: StepStarts) -> bool:
    points = prod(len(steps[x.axes[0]]) + 1 if x.axes[0] in steps else x.size for x in tables)
    return points <= min(_MAX_POINTS, prod(x.size for x in tables) // _ROWS_FOR_EACH_POINT)


class Miniature:
    """Some stepwise outputs of one variant, at the first point of each step."""

    def __init__(
        self, grid: Grid, tables: Sequence[Table], steps: StepStarts, outputs: Sequence[str]
    ) -> None:
        """`tables` are in the order of the layout."""
        self._layout = grid.layout
        self._starts = [steps.get(table.axes[0]) for table in tables]
        firsts = [grid.first_on_each_step(table, steps) for table in tables]
        shape = [table.size for table in firsts]
        points = grid.passing(Block(grid.numbering, firsts))
        kept = slice(None) if points.count == prod(shape) else points.kept_rows()
        # Whether the conditions keep each point, and then each output, with NONE for null.
        values = np.zeros((1 + len(outputs), prod(shape)), np.int32)
        values[0, kept] = 1
        if points.count and outputs:
            for row, column in enumerate(points.outputs(outputs).columns, 1):
                values[row, kept] = as_numpy(column.chunk(0))
        self._values = values.reshape(-1, *shape)

    def keys(self, slow: Sequence[int], block: int) -> list[bytes]:
        """A slab's key for the conditions, and then for each output.

        `slow` has its row in each slow table.
        """
        cut, span = self._layout.cut, self._layout.positions(block)
        if (starts := self._starts[cut]) is None:
            later, on_steps = None, slice(span.start, span.stop)
        else:
            first, _, later = steps_within(span, starts)
            on_steps = slice(first, first + len(later) + 1)
        place: Any = (slice(None), *map(self._step, range(cut), slow), on_steps)
        kept, *outputs = self._values[place]
        lengths = repr((len(span), later, self._starts[cut + 1 :])).encode()
        rows = xxh3_128_digest(lengths + kept.tobytes())
        return [rows, *(xxh3_128_digest(rows + each.tobytes()) for each in outputs)]

    def _step(self, dimension: int, row: int) -> int:
        starts = self._starts[dimension]
        return row if starts is None else bisect_right(starts, row)
