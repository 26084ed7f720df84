"""Slices of a Cartesian product, without building the whole."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Lookup = Callable[[NDArray[np.int64]], NDArray[Any]]
# Row numbers, and the ends of the runs around them, must fit in int64.
MAX_POINTS = 2**61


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
    period = length * stride
    if period < stop - start:
        offset = start % period
        end = offset + stop - start
        return np.tile(product_column(lookup, length, stride, 0, period), -(-end // period))[..., offset:end]
    runs = np.arange(start // stride, (stop - 1) // stride + 2)
    counts = np.diff(np.clip(runs * stride, start, stop))
    return np.repeat(lookup(runs[:-1] % length), counts, axis=-1)
