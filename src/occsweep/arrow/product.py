"""Slices of a Cartesian product, without building the whole."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Lookup = Callable[[NDArray[np.int64]], NDArray[Any]]
# Row numbers, and the ends of the runs around them, must fit in int64.
MAX_POINTS = 2**61


def pooled(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An empty array from Arrow's pool. malloc would fault its pages in anew for each chunk."""
    return np.frombuffer(pa.allocate_buffer(prod(shape) * dtype.itemsize), dtype).reshape(shape)


def product_slice(
    lookups: Sequence[Lookup], lengths: Sequence[int], start: int, stop: int
) -> Iterator[NDArray[Any]]:
    """Rows `start` to `stop` of each axis; the last axis varies fastest.

    A lookup turns positions on its axis into values, along the last dimension of its result.
    """
    for index, lookup in enumerate(lookups):
        yield product_column(lookup, lengths[index], prod(lengths[index + 1 :]), start, stop)


def product_column(lookup: Lookup, length: int, stride: int, start: int, stop: int) -> NDArray[Any]:
    """Those rows of one axis, which has `length` values and holds each for `stride` rows."""
    rows, period = stop - start, length * stride
    if period < rows:
        offset = start % period
        values = product_column(lookup, length, stride, 0, period)[..., None, :]
        shape = -(-(offset + rows) // period), period
    else:
        values = lookup(np.arange(start // stride, (stop - 1) // stride + 1) % length)[..., None]
        shape = values.shape[-2], min(stride, rows)
        offset = max(shape[1] - (stride - start % stride), 0)
    # Fill whole periods or runs and cut the ends off: several times quicker than numpy.repeat.
    filled = pooled((*values.shape[:-2], *shape), values.dtype)
    filled[:] = values
    return filled.reshape(*values.shape[:-2], -1)[..., offset : offset + rows]
