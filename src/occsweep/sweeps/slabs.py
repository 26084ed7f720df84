"""The rows and columns of each slab of a sweep, and the keys that say which columns repeat."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.kernel.columns import OUTPUTS
from occsweep.rows.arrays import from_numpy
from occsweep.rows.inputs import Input
from occsweep.rows.route import output_schema
from occsweep.sweeps.recipe import Recipe
from occsweep.sweeps.writer import Constant, Slab

_MAX_COUNTS = 1 << 16


class Slabs:
    """One recipe's slabs, by number. It is for one thread."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._layout = recipe, recipe.layout
        swept = [pa.field(name, pa.int32(), nullable=False) for name in recipe.grid.values]
        self.schema = pa.schema([*swept, *output_schema(recipe.columns)])
        self._cut = self._layout.grid.dimensions[self._layout.cut]
        self._stepwise = [OUTPUTS[name].stepwise for name in recipe.columns]
        self._counts: dict[Hashable, int] = {}  # the rows that pass the filter, by steps

    def constants(self, numbers: range) -> dict[str, list[int]]:
        """The distinct values of each slow axis in these slabs."""
        values, _ = self._slow(numbers)
        return {name: list(dict.fromkeys(column)) for name, column in values.items()}

    def each(self, numbers: range) -> Iterator[Slab]:
        layout = self._layout
        values, steps = self._slow(numbers)
        blocks = layout.blocks
        for index, number in enumerate(numbers):
            block = number % blocks
            slow = {name: column[index] for name, column in values.items()}
            yield self._slab(slow, block, (layout.pattern(block), *(s[index] for s in steps)))

    def _slow(self, numbers: range) -> tuple[dict[str, list[int]], list[list[int]]]:
        """For each of these slabs, the value of each slow axis and the step of each dimension."""
        layout = self._layout
        values: dict[str, list[int]] = {}
        steps = []
        outer = np.arange(numbers.start, numbers.stop) // layout.blocks
        for dimension in reversed(layout.grid.dimensions[: layout.cut]):
            outer, positions = np.divmod(outer, dimension.length)
            values |= {name: each.tolist() for name, each in dimension.at(positions).items()}
            if (starts := layout.steps.get(dimension.names[0])) is not None:
                positions = np.searchsorted(starts, positions, side="right")
            steps.append(positions.tolist())
        return values, steps

    def _slab(self, slow: Mapping[str, int], block: int, steps: Hashable) -> Slab:
        """`steps` is equal for slabs with equal stepwise outputs."""
        rows = whole = len(self._layout.positions(block)) * self._layout.stride
        inputs = None
        if self._recipe.min_occupancy:
            if steps not in self._counts:
                if len(self._counts) >= _MAX_COUNTS:
                    self._counts.clear()
                inputs = self._inputs(slow, block)
                self._counts[steps] = len(np.asarray(inputs[self._cut.names[0]].values))
            rows = self._counts[steps]
        # The filter is on a stepwise output, so the steps also tell which rows it keeps.
        kept = whole if rows == whole else steps
        keys: list[Hashable] = []
        for name in self._recipe.grid.values:
            if name in slow:
                keys.append(Constant(slow[name]))
            else:
                keys.append((block, kept) if name in self._cut.names else kept)
        keys += [steps if stepwise else None for stepwise in self._stepwise]
        return Slab(rows, keys, partial(self._build, slow, block, inputs))

    def _build(
        self,
        slow: Mapping[str, int],
        block: int,
        inputs: Mapping[str, Input] | None,
        names: list[str],
    ) -> dict[str, pa.Array]:
        inputs = inputs or self._inputs(slow, block)
        built = {k: from_numpy(np.asarray(inputs[k].values)) for k in names if k in inputs}
        if outputs := [name for name in names if name not in inputs]:
            table = self._recipe.results(inputs, outputs)
            built |= {name: table[name].chunk(0) for name in outputs}
        return built

    def _inputs(self, slow: Mapping[str, int], block: int) -> dict[str, Input]:
        """Those of the rows that pass the filter."""
        layout = self._layout
        span = layout.positions(block)
        rows = len(span) * layout.stride
        columns = layout.grid.columns_of(layout.cut, span.start * layout.stride, rows)
        columns |= {name: values[:rows] for name, values in self._fast.items()}
        given: dict[str, Any] = {**slow, **columns}
        inputs = {name: Input(values, True) for name, values in given.items()}
        if self._recipe.min_occupancy and not (passes := self._recipe.passes(inputs)).all():
            return {name: each.take(passes) for name, each in inputs.items()}
        return inputs

    @cached_property
    def _fast(self) -> dict[str, NDArray[Any]]:
        layout = self._layout
        columns: dict[str, NDArray[Any]] = {}
        for dimension in range(layout.cut + 1, len(layout.grid.dimensions)):
            columns |= layout.grid.columns_of(dimension, 0, layout.block * layout.stride)
        return columns
