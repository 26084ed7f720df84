"""A Cartesian product in chunks, without building the whole."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from occsweep.rows.arrays import pooled

# Turns positions on an axis into values, along the last dimension of its result.
Lookup = Callable[[NDArray[np.int64]], NDArray[Any]]
# Row numbers must fit in int64.
MAX_POINTS = 2**62


def product_chunks(
    lookups: Sequence[Lookup], lengths: Sequence[int], starts: range
) -> Iterator[tuple[NDArray[Any], ...]]:
    """Each axis's values for the chunks of rows that `starts` marks. The last varies fastest.

    Chunks may share memory, and must not be written to.
    """
    strides = (prod(lengths[index + 1 :]) for index in range(len(lengths)))
    axes = zip(lookups, lengths, strides, strict=True)
    return zip(*(_chunks(*axis, starts) for axis in axes), strict=True)


def _chunks(lookup: Lookup, length: int, stride: int, starts: range) -> Iterator[NDArray[Any]]:
    period = length * stride
    # A fast axis is built once, long enough to hold a chunk at any phase.
    once = None
    if len(starts) > 2 and period <= 2 * starts.step:
        once = column(lookup, length, stride, 0, period + starts.step)
    for start in starts:
        rows = min(starts.step, starts.stop - start)
        if once is None:
            yield column(lookup, length, stride, start, rows)
        else:
            yield once[..., start % period :][..., :rows]


def column(lookup: Lookup, length: int, stride: int, start: int, rows: int) -> NDArray[Any]:
    """Rows of an axis that has `length` values and holds each for `stride` rows."""
    period = length * stride
    if period < rows:
        offset = start % period
        values = column(lookup, length, stride, 0, period)[..., None, :]
        shape = -(-(offset + rows) // period), period
    else:
        runs = np.arange(start // stride, (start + rows - 1) // stride + 1)
        values = lookup(runs % length)[..., None]
        shape = len(runs), min(stride, rows)
        offset = max(shape[1] - (stride - start % stride), 0)
    # Fill whole periods or runs and cut the ends off: several times quicker than numpy.repeat.
    filled = pooled((*values.shape[:-2], *shape), values.dtype)
    filled[:] = values
    return filled.reshape(*values.shape[:-2], -1)[..., offset : offset + rows]
