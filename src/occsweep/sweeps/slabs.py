"""The rows and columns of each slab of a sweep."""

from collections.abc import Hashable, Iterator
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from occsweep.spaces.blocks import Block, Table
from occsweep.spaces.points import Points
from occsweep.spaces.variants import VARIANT
from occsweep.sweeps.grid import Grid
from occsweep.sweeps.keys import Keys, SlowRows
from occsweep.sweeps.writer import Constant, Slab

_MAX_COUNTS = 1 << 16


class Slabs:
    """One grid's slabs, by number. It is for one thread."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self._recipe = grid, grid.recipe
        self.schema = grid.recipe.schema
        self._counts: dict[Hashable, int] = {}  # the rows that the conditions keep, by their key

    @cached_property
    def _tables(self) -> list[Table]:
        by_axes = {table.axes: table for table in self.grid.tables()}
        return [by_axes[each.names] for each in self.grid.layout.dimensions]

    @cached_property
    def _axes(self) -> dict[str, str]:
        """For each column that is an axis, or a fact along one: that axis."""
        columns = self._recipe.space.columns
        return {x: x for x in columns if x != VARIANT} | dict.fromkeys(self._recipe.facts, VARIANT)

    @cached_property
    def _keys(self) -> Keys:
        return Keys(self.grid, self._tables, self._axes)

    def constants(self, numbers: range) -> dict[str, list[int]]:
        """The distinct values that each column of whole numbers has, if it is slow."""
        values = self._slow_values(self._slow_rows(numbers)) if numbers else {}
        return {name: list(dict.fromkeys(column)) for name, column in values.items()}

    def each(self, numbers: range) -> Iterator[Slab]:
        if not numbers:
            return
        layout, slow = self.grid.layout, self._slow_rows(numbers)
        constants = [
            (self.schema.names.index(name), list(map(Constant, values)))
            for name, values in self._slow_values(slow).items()
        ]
        for index, (kept, *keys) in enumerate(self._keys.each(numbers, slow)):
            block = numbers[index] % layout.blocks
            rows = whole = len(layout.positions(block)) * layout.stride
            points = None
            if self.grid.conditions:
                if kept not in self._counts:
                    if len(self._counts) >= _MAX_COUNTS:
                        self._counts.clear()
                    points = self._points(slow, index, block)
                    self._counts[kept] = points.count
                rows = self._counts[kept]
            if rows < whole:
                keys = [(key, kept) for key in keys]
            for column, values in constants:
                keys[column] = values[index]
            yield Slab(rows, keys, partial(self._build, points, slow, index, block))

    def _slow_rows(self, numbers: range) -> SlowRows:
        layout = self.grid.layout
        outer, found = np.arange(numbers.start, numbers.stop) // layout.blocks, []
        for length in reversed(layout.shape[: layout.cut]):
            outer, rows = np.divmod(outer, length)
            found.append(rows)
        return found[::-1]

    def _slow_values(self, slow: SlowRows) -> dict[str, list[int]]:
        found = {}
        for table, rows in zip(self._tables, slow, strict=False):
            first = int(rows.min())
            block = Block(self.grid.numbering, [table.at(slice(first, int(rows.max()) + 1))])
            for name, axis in self._axes.items():
                if axis in table.axes and pa.types.is_integer(self.schema.field(name).type):
                    values = block.points(self._recipe.space).value(name).data
                    found[name] = np.broadcast_to(values, block.shape)[rows - first].tolist()
        return found

    def _points(self, slow: SlowRows, index: int, block: int) -> Points:
        """The rows of one slab that the conditions keep."""
        span = self.grid.layout.positions(block)
        slices = [slice(int(x[index]), int(x[index]) + 1) for x in slow]
        slices.append(slice(span.start, span.stop))
        cut = [table.at(rows) for table, rows in zip(self._tables, slices, strict=False)]
        return self.grid.passing(Block(self.grid.numbering, [*cut, *self._tables[len(cut) :]]))

    def _build(
        self,
        points: Points | None,
        slow: SlowRows,
        index: int,
        block: int,
        names: list[str],
    ) -> dict[str, pa.Array]:
        return self._recipe.arrays(points or self._points(slow, index, block), names)
