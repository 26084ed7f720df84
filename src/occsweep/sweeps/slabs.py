"""The rows and columns of each slab of a sweep, and the keys that say which columns repeat."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.kernel.columns import OUTPUTS
from occsweep.rows.arrays import from_numpy
from occsweep.rows.route import output_schema
from occsweep.spaces.space import Columns
from occsweep.spaces.variants import VARIANT, fact_fields
from occsweep.sweeps.recipe import Recipe
from occsweep.sweeps.writer import Constant, Slab

_MAX_COUNTS = 1 << 16


class Slabs:
    """One recipe's slabs, by number. It is for one thread."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._layout = recipe, recipe.layout
        variation = recipe.variants.variation
        self._facts = dict(zip(variation, fact_fields(variation, recipe.swept), strict=True))
        swept = [pa.field(name, pa.int32(), nullable=False) for name in recipe.swept]
        self.schema = pa.schema([*self._facts.values(), *swept, *output_schema(recipe.columns)])
        self._cut = self._layout.grid.dimensions[self._layout.cut]
        self._stepwise = [OUTPUTS[name].stepwise for name in recipe.columns]
        self._counts: dict[Hashable, int] = {}  # the rows that pass the filter, by steps

    def constants(self, numbers: range) -> dict[str, list[int]]:
        """The distinct values of each slow axis in these slabs."""
        values, _ = self._slow(numbers)
        values.pop(VARIANT, None)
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
        """`steps` is equal for slabs with equal formulas, filters and stepwise outputs."""
        recipe = self._recipe
        rows = whole = len(self._layout.positions(block)) * self._layout.stride
        columns = None
        if recipe.may_drop_rows:
            if steps not in self._counts:
                if len(self._counts) >= _MAX_COUNTS:
                    self._counts.clear()
                columns, self._counts[steps] = self._columns(slow, block)
            rows = self._counts[steps]
        kept = whole if rows == whole else steps
        keys = self._fact_keys(slow, (block, kept))
        for name in recipe.swept:
            if name in slow:
                keys.append(Constant(slow[name]))
            elif name in recipe.sheet.formulas:
                keys.append(steps)
            else:
                keys.append((block, kept) if name in self._cut.names else kept)
        keys += [steps if stepwise else None for stepwise in self._stepwise]
        return Slab(rows, keys, partial(self._build, slow, block, columns, rows))

    def _fact_keys(self, slow: Mapping[str, int], rows_key: Hashable) -> list[Hashable]:
        if VARIANT not in slow:
            return [rows_key] * len(self._facts)
        values = self._recipe.variants.changes(slow[VARIANT]).values()
        return [(each, rows_key) if isinstance(each, str) else Constant(each) for each in values]

    def _build(
        self,
        slow: Mapping[str, int],
        block: int,
        columns: Columns | None,
        rows: int,
        names: list[str],
    ) -> dict[str, pa.Array]:
        recipe = self._recipe
        columns = columns or self._columns(slow, block)[0]
        built = {k: from_numpy(np.asarray(columns[k])) for k in names if k in recipe.swept}
        for fact, field in self._facts.items():
            if field.name in names:
                at = recipe.variants.positions(np.broadcast_to(columns[VARIANT], rows))[fact]
                built[field.name] = pa.array(recipe.variants.variation[fact], field.type).take(at)
        if outputs := [name for name in names if name in OUTPUTS]:
            built |= recipe.outputs(columns, rows, outputs)
        return built

    def _columns(self, slow: Mapping[str, int], block: int) -> tuple[Columns, int]:
        """Those of the rows that pass the filters, and how many they are."""
        layout = self._layout
        span = layout.positions(block)
        rows = len(span) * layout.stride
        cut = layout.grid.columns_of(layout.cut, span.start * layout.stride, rows)
        fast = {name: values[:rows] for name, values in self._fast.items()}
        return self._recipe.kept({**slow, **cut, **fast}, rows)

    @cached_property
    def _fast(self) -> dict[str, NDArray[Any]]:
        layout = self._layout
        columns: dict[str, NDArray[Any]] = {}
        for dimension in range(layout.cut + 1, len(layout.grid.dimensions)):
            columns |= layout.grid.columns_of(dimension, 0, layout.block * layout.stride)
        return columns
