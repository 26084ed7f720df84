"""Conversions between NumPy, Arrow and the columns of other libraries."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def pooled(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An empty array from Arrow's pool. malloc would fault its pages in anew for each chunk."""
    return np.frombuffer(pa.allocate_buffer(prod(shape) * dtype.itemsize), dtype).reshape(shape)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Contiguous numbers, without a copy. `pyarrow.array` imports pandas, which takes 0.3 s."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """Numbers with no nulls, without a copy. `Array.to_numpy` imports pandas too."""
    return np.from_dlpack(array)


def from_ascii(texts: Sequence[str]) -> pa.Array:
    """A string array, again without importing pandas."""
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    buffers = pa.py_buffer(offsets), pa.py_buffer("".join(texts).encode("ascii"))
    return pa.StringArray.from_buffers(len(texts), *buffers)


def as_arrow(column: Any) -> Any:
    """Any library's column as an Arrow array, with pandas' NaN as a null."""
    if hasattr(column, "to_arrow"):
        return column.to_arrow()
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    return pa.array(column, from_pandas=True)


def plain(value: Any) -> Any:
    """An Arrow or NumPy scalar as a Python value; anything else as it is."""
    if isinstance(value, pa.Scalar):
        return value.as_py()
    return value.tolist() if getattr(value, "ndim", None) == 0 else value
