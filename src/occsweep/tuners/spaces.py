"""`prune_space`, for search spaces too large to list."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import cache
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from occsweep import facts
from occsweep.arrow.product import MAX_POINTS, product_column
from occsweep.facts import TargetLike
from occsweep.kernel.values import BadValue
from occsweep.tuners.verdict import Columns, as_arrow, best_residency, check_inputs, gather, wanted

MAX_AXIS = 1 << 24


def prune_space(
    target: TargetLike,
    axes: Mapping[str, Iterable[Any]],
    min_occupancy: int = 1,
    *,
    chunk_rows: int = 1 << 16,
    llvm: int | None = None,
    **inputs: Any,
) -> Iterator[pa.Table]:
    """The survivors of `prune` on the product of `axes`, as tables of at most `chunk_rows` rows.

    They come in the order of `itertools.product`. No table is empty.
    """
    chip, least, specs = facts.target(target, llvm=llvm), wanted(min_occupancy), check_inputs(inputs)
    if chunk_rows < 1:
        raise ValueError(f"chunk_rows must be at least 1, not {chunk_rows}")
    if not axes:
        raise ValueError("the space has no axes")
    space = _Space({name: _axis(name, values) for name, values in axes.items()})
    if space.points > MAX_POINTS:
        raise ValueError(f"the space has {space.points:,} points, over the limit of {MAX_POINTS:,}")

    def survivors() -> Iterator[pa.Table]:
        for start in range(0, space.points, chunk_rows):
            stop = min(start + chunk_rows, space.points)
            column = cache(lambda name, start=start, stop=stop: space.column(name, start, stop))
            try:
                given = gather(Columns(list(axes), column, stop - start), specs)
                kept = np.flatnonzero(best_residency(chip, given, stop - start) >= least)
            except BadValue as error:
                raise BadValue(error.column, start + (error.row or 0), error.problem) from None
            if len(kept):
                yield pa.table({name: column(name).take(kept) for name in axes})

    return survivors()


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

    def column(self, name: str, start: int, stop: int) -> Any:
        values, stride = self._axes[name], self._strides[name]
        if isinstance(values, np.ndarray):
            return product_column(values.take, len(values), stride, start, stop)
        return values.take(product_column(np.asarray, len(values), stride, start, stop))
