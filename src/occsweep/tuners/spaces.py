"""`prune_space`, for search spaces too large to list."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from occsweep import facts
from occsweep.arrow.product import MAX_POINTS, product_chunks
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
    values = {name: _axis(name, axis) for name, axis in axes.items()}
    points = prod(map(len, values.values()))
    if points > MAX_POINTS:
        raise ValueError(f"the space has {points:,} points, over the limit of {MAX_POINTS:,}")
    starts = range(0, points, chunk_rows)

    def survivors() -> Iterator[pa.Table]:
        # Once a large block has been freed, glibc keeps smaller ones for reuse (mallopt(3),
        # M_MMAP_THRESHOLD). Otherwise each chunk's NumPy temporaries fault their pages in anew.
        np.empty(1 << 24, np.uint8)
        for start, columns in zip(starts, _chunks(values, starts), strict=True):
            rows = min(chunk_rows, points - start)
            try:
                given = gather(Columns(list(axes), columns.__getitem__, rows), specs)
                kept = np.flatnonzero(best_residency(chip, given, rows) >= least)
            except BadValue as error:
                raise BadValue(error.column, start + (error.row or 0), error.problem) from None
            if len(kept):
                yield pa.table([column.take(kept) for column in columns.values()], list(axes))

    return survivors()


def _chunks(axes: Mapping[str, Any], starts: range) -> Iterator[dict[str, Any]]:
    # An Arrow axis is expanded as positions, and then looked up.
    lookups = [axis.take if isinstance(axis, np.ndarray) else np.asarray for axis in axes.values()]
    for chunk in product_chunks(lookups, [len(axis) for axis in axes.values()], starts):
        yield {
            name: column if isinstance(axis, np.ndarray) else axis.take(column)
            for (name, axis), column in zip(axes.items(), chunk, strict=True)
        }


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
