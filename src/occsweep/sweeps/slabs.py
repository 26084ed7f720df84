"""The rows and columns of each slab of a sweep, and the keys that say which columns repeat."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.spaces.blocks import Block, Table
from occsweep.spaces.points import Points
from occsweep.spaces.sheet import Reads, together
from occsweep.spaces.variants import VARIANT
from occsweep.sweeps.grid import Grid
from occsweep.sweeps.layout import StepStarts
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
    def _steps(self) -> tuple[list[StepStarts], list[int]]:
        """The distinct ways to change along the grid, and which each column has.

        The first is that of the conditions.
        """
        grid, sheet = self.grid, self._recipe.space.sheet
        distinct = [grid.steps(together(each.reads for each in grid.conditions))]
        kinds = []
        for name in self.schema.names:
            is_axis = name in self._axes
            steps = (
                grid.steps(Reads(), [self._axes[name]])
                if is_axis
                else grid.steps(sheet.reads(name))
            )
            if steps not in distinct:
                distinct.append(steps)
            kinds.append(distinct.index(steps))
        return distinct, kinds

    def constants(self, numbers: range) -> dict[str, list[int]]:
        """The distinct values that each column of whole numbers has, if it is slow."""
        values = self._slow_values(self._slow_rows(numbers)) if numbers else {}
        return {name: list(dict.fromkeys(column)) for name, column in values.items()}

    def each(self, numbers: range) -> Iterator[Slab]:
        if not numbers:
            return
        layout, (distinct, kinds) = self.grid.layout, self._steps
        slow = self._slow_rows(numbers)
        values = self._slow_values(slow)
        constants = [values.get(name) for name in self.schema.names]
        on_steps = [self._slow_steps(slow, steps, len(numbers)) for steps in distinct]
        for index, number in enumerate(numbers):
            block = number % layout.blocks
            keys = [
                (own[index], layout.pattern(block, steps))
                for own, steps in zip(on_steps, distinct, strict=True)
            ]
            rows = whole = len(layout.positions(block)) * layout.stride
            points = None
            if self.grid.conditions:
                if keys[0] not in self._counts:
                    if len(self._counts) >= _MAX_COUNTS:
                        self._counts.clear()
                    points = self._points(slow, index, block)
                    self._counts[keys[0]] = points.count
                rows = self._counts[keys[0]]
            own_keys: Sequence[Hashable] = keys if rows == whole else [(x, keys[0]) for x in keys]
            column_keys = [
                own_keys[kind] if constant is None else Constant(constant[index])
                for kind, constant in zip(kinds, constants, strict=True)
            ]
            yield Slab(rows, column_keys, partial(self._build, points, slow, index, block))

    def _slow_rows(self, numbers: range) -> list[NDArray[Any]]:
        """For each slow table, the row of it that each of these slabs has."""
        layout = self.grid.layout
        outer, found = np.arange(numbers.start, numbers.stop) // layout.blocks, []
        for length in reversed(layout.shape[: layout.cut]):
            outer, rows = np.divmod(outer, length)
            found.append(rows)
        return found[::-1]

    def _slow_values(self, slow: Sequence[NDArray[Any]]) -> dict[str, list[int]]:
        found = {}
        for table, rows in zip(self._tables, slow, strict=False):
            first = int(rows.min())
            block = Block(self.grid.numbering, [table.at(slice(first, int(rows.max()) + 1))])
            for name, axis in self._axes.items():
                if axis in table.axes and pa.types.is_integer(self.schema.field(name).type):
                    values = block.points(self._recipe.space).value(name).data
                    found[name] = np.broadcast_to(values, block.shape)[rows - first].tolist()
        return found

    def _slow_steps(self, slow: Sequence[NDArray[Any]], steps: StepStarts, count: int) -> list[int]:
        """For each slab, a number for the steps that its slow rows lie on."""
        numbers = np.zeros(count, np.int64)
        for table, rows in zip(self._tables, slow, strict=False):
            starts = steps.get(table.axes[0])
            on = rows if starts is None else np.searchsorted(starts, rows, side="right")
            numbers = numbers * table.size + on
        listed: list[int] = numbers.tolist()
        return listed

    def _points(self, slow: Sequence[NDArray[Any]], index: int, block: int) -> Points:
        """The rows of one slab that the conditions keep."""
        span = self.grid.layout.positions(block)
        slices = [slice(int(x[index]), int(x[index]) + 1) for x in slow]
        slices.append(slice(span.start, span.stop))
        cut = [table.at(rows) for table, rows in zip(self._tables, slices, strict=False)]
        return self.grid.passing(Block(self.grid.numbering, [*cut, *self._tables[len(cut) :]]))

    def _build(
        self,
        points: Points | None,
        slow: Sequence[NDArray[Any]],
        index: int,
        block: int,
        names: list[str],
    ) -> dict[str, pa.Array]:
        return self._recipe.arrays(points or self._points(slow, index, block), names)
