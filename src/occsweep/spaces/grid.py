"""The product of some axes, whose rows are known by number and built in chunks."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.facts import Target
from occsweep.kernel.columns import Policy
from occsweep.rows.inputs import Input
from occsweep.rows.route import Kernels, results
from occsweep.spaces import axes
from occsweep.spaces.axes import Numbers
from occsweep.spaces.product import MAX_POINTS, Lookup, column, product_chunks


class Dimension(NamedTuple):
    """Axes that move together. `lookup` gives a row of values for each, or just the one row."""

    names: tuple[str, ...]
    length: int
    lookup: Lookup

    def at(self, positions: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        return self.named(self.lookup(positions))

    def named(self, looked_up: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return dict(zip(self.names, np.atleast_2d(looked_up), strict=True))


class Grid:
    """`values` holds the axes, slowest first: ranges, NumPy arrays or Arrow arrays.

    With `skip_reversed`, ascending `wg_size` and `wg_min` axes form one dimension, of the pairs
    in which `wg_min` is not the larger.
    """

    def __init__(self, values: Mapping[str, Any], skip_reversed: bool = False) -> None:
        self.values, self.skip_reversed = dict(values), skip_reversed
        dimensions = {name: _alone(name, axis) for name, axis in values.items()}
        if skip_reversed and "wg_size" in values and "wg_min" in values:
            dimensions["wg_size"] = _size_pairs(values["wg_size"], values["wg_min"])
            del dimensions["wg_min"]
        self.dimensions = list(dimensions.values())
        self.shape = tuple(dimension.length for dimension in self.dimensions)
        self.rows = prod(self.shape)

    def with_axes(self, changed: Mapping[str, Any]) -> "Grid":
        return Grid({**self.values, **changed}, self.skip_reversed)

    def reordered(self, names: Sequence[str]) -> "Grid":
        return Grid({name: self.values[name] for name in names}, self.skip_reversed)

    def columns_of(self, index: int, start: int, rows: int) -> dict[str, NDArray[Any]]:
        """Some rows of one dimension's axes. An Arrow axis gives positions in it."""
        dimension, stride = self.dimensions[index], prod(self.shape[index + 1 :])
        return dimension.named(column(dimension.lookup, dimension.length, stride, start, rows))

    def chunks(self, starts: range) -> Iterator[dict[str, Any]]:
        """The columns of the rows from each of `starts` to the next. They must not be changed."""
        if self.rows > MAX_POINTS:
            raise ValueError(f"{self.rows:,} points are over the limit of {MAX_POINTS:,}")
        lookups = [dimension.lookup for dimension in self.dimensions]
        return map(self._columns, product_chunks(lookups, self.shape, starts))

    def _columns(self, looked_up: Sequence[NDArray[Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for dimension, values in zip(self.dimensions, looked_up, strict=True):
            found |= dimension.named(values)
        return {
            name: axis.take(found[name]) if _is_arrow(axis) else found[name]
            for name, axis in self.values.items()
        }

    def whole(self) -> dict[str, Any]:
        return next(self.chunks(range(0, self.rows, self.rows)))


def _is_arrow(axis: Any) -> bool:
    return isinstance(axis, pa.Array | pa.ChunkedArray)


def _alone(name: str, axis: Any) -> Dimension:
    # An Arrow axis is expanded as positions, which `_columns` then looks up.
    lookup: Lookup = np.asarray if _is_arrow(axis) else partial(axes.take, axis)
    return Dimension((name,), len(axis), lookup)


def _size_pairs(sizes: Numbers, mins: Numbers) -> Dimension:
    for name, axis in ("wg_size", sizes), ("wg_min", mins):
        if len(axis) > axes.MAX_LISTED:
            raise axes.too_long(name)
    first_pair = np.concatenate([[0], np.cumsum(np.searchsorted(mins, sizes, side="right"))])
    if not first_pair[-1]:
        raise ValueError("every wg_min is above every wg_size, so there are no rows")
    lookup = partial(_take_pairs, sizes, mins, first_pair)
    return Dimension(("wg_size", "wg_min"), int(first_pair[-1]), lookup)


def _take_pairs(
    sizes: Numbers, mins: Numbers, first_pair: NDArray[np.int64], indices: NDArray[np.int64]
) -> NDArray[np.int32]:
    size = np.searchsorted(first_pair, indices, side="right") - 1
    return np.stack([axes.take(sizes, size), axes.take(mins, indices - first_pair[size])])


def figures_on(
    target: Target,
    values: Mapping[str, Numbers | Sequence[int]],
    columns: Sequence[str],
    policy: Policy = "llvm",
) -> dict[str, NDArray[Any]]:
    """Output columns as arrays with one dimension for each of some inputs' axes."""
    grid = Grid({name: np.asarray(axis, np.int32) for name, axis in values.items()})
    inputs = {name: Input(cells, checked=True) for name, cells in grid.whole().items()}
    table = results(Kernels.on(target, inputs), columns, policy)
    return {name: table[name].to_numpy().reshape(grid.shape) for name in columns}
