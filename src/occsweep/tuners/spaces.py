"""`prune_space`, for search spaces too large to list."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep import facts
from occsweep.arrow.bulk import from_numpy
from occsweep.arrow.product import MAX_POINTS, pooled, product_column
from occsweep.facts import TargetLike
from occsweep.kernel.values import BadValue
from occsweep.tuners.verdict import Columns, as_arrow, best_residency, check_inputs, gather, wanted

MAX_AXIS = 1 << 24


def prune_space(
    target: TargetLike,
    axes: Mapping[str, Iterable[Any]],
    min_occupancy: int = 1,
    *,
    chunk_rows: int = 1 << 17,
    llvm: int | None = None,
    **inputs: Any,
) -> Iterator[pa.Table]:
    """The survivors of `prune` on the product of `axes`, as tables of at most `chunk_rows` rows.

    They come in the order of `itertools.product`. No table is empty.
    """
    chip, least, specs = (
        facts.target(target, llvm=llvm),
        wanted(min_occupancy),
        check_inputs(inputs),
    )
    if chunk_rows < 1:
        raise ValueError(f"chunk_rows must be at least 1, not {chunk_rows}")
    if not axes:
        raise ValueError("the space has no axes")
    space = _Space({name: _axis(name, values) for name, values in axes.items()})
    if space.points > MAX_POINTS:
        raise ValueError(f"the space has {space.points:,} points, over the limit of {MAX_POINTS:,}")

    def survivors() -> Iterator[pa.Table]:
        for start, rows, columns in space.chunks(chunk_rows):
            try:
                given = gather(Columns(list(axes), columns.__getitem__, rows), specs)
                kept = np.flatnonzero(best_residency(chip, given, rows) >= least)
            except BadValue as error:
                raise BadValue(error.column, start + (error.row or 0), error.problem) from None
            if len(kept):
                yield pa.table([_take(column, kept) for column in columns.values()], list(axes))

    return survivors()


def _take(column: Any, rows: NDArray[np.intp]) -> Any:
    if isinstance(column, np.ndarray):
        return from_numpy(column.take(rows, out=pooled(rows.shape, column.dtype), mode="clip"))
    return column.take(rows)


def _axis(name: str, values: Any) -> Any:
    """Plain numbers as a NumPy array, which is quicker to expand; anything else as Arrow."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [values]
    values = values if isinstance(values, Sized) else list(values)
    if len(values) > MAX_AXIS:
        raise ValueError(f"the axis {name!r} has over {MAX_AXIS:,} values")
    try:
        array = as_arrow(values)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"the axis {name!r} must hold values of one type: {error}") from None
    is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
    return array.to_numpy() if is_number and not array.null_count else array


class _Space:
    def __init__(self, axes: Mapping[str, Any]) -> None:
        self._axes = axes
        lengths = [len(values) for values in axes.values()]
        self.points = prod(lengths)
        self._strides = {name: prod(lengths[index + 1 :]) for index, name in enumerate(axes)}

    def chunks(self, most_rows: int) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Each chunk's first row, length and columns."""
        # With a whole number of their periods in a chunk, the fast axes are built only once.
        periods = {name: len(values) * self._strides[name] for name, values in self._axes.items()}
        whole = max([1, *(period for period in periods.values() if period <= most_rows)])
        step = max(min(most_rows // whole * whole, self.points), 1)
        columns: dict[str, Any] = {}
        for start in range(0, self.points, step):
            rows = min(step, self.points - start)
            columns = {
                name: columns[name][:rows]
                if start and period <= whole
                else self._column(name, start, rows)
                for name, period in periods.items()
            }
            yield start, rows, columns

    def _column(self, name: str, start: int, rows: int) -> Any:
        values = self._axes[name]
        place = len(values), self._strides[name], start, start + rows
        if isinstance(values, np.ndarray):
            return product_column(values.take, *place)
        return values.take(product_column(np.asarray, *place))
