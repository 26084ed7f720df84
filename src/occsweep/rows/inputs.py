"""From users' scalars, lists and columns to arrays that the kernel can read."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.errors import BadType
from occsweep.facts import MAX_VALUE, MAX_WG_SIZE
from occsweep.kernel.columns import NONE
from occsweep.kernel.values import check_value, lowest, reversed_range
from occsweep.rows.arrays import as_arrow, plain


class Input(NamedTuple):
    values: int | NDArray[Any]
    # Checked values are valid, with NONE for null. The kernel checks the others as it reads.
    checked: bool

    def take(self, rows: NDArray[Any]) -> "Input":
        return self if isinstance(self.values, int) else Input(self.values[rows], self.checked)


def prepare(column: str, values: Any) -> Input:
    values = plain(values)
    if values is None:
        return Input(NONE, True)
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__len__"):
        return Input(check_value(column, values), True)
    if isinstance(values, np.ndarray):
        # Naming `np.ma` imports it, which takes as long as a million rows.
        is_masked = type(values) is not np.ndarray and np.ma.isMaskedArray(values)
        nulls = np.ma.getmaskarray(values) if is_masked else None
        return _from_numpy(column, np.asarray(values), nulls)
    if isinstance(values, Sequence):
        return _from_objects(column, values)
    return _from_column(column, values)


def _from_column(column: str, values: Any) -> Input:
    """An Arrow, pandas or Polars column. In pandas, NaN is how a null is stored."""
    if len(getattr(values, "shape", ())) > 1:
        raise BadType(f"{column}: expected one column, not a {type(values).__name__} of them")
    try:
        values = as_arrow(values)
    except (pa.ArrowException, OverflowError):
        return _from_objects(column, list(values))
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return _from_objects(column, values.to_pylist())
    nulls = None
    if values.null_count:
        nulls = values.is_null().to_numpy(zero_copy_only=False)
        values = (values.cast("float32") if values.type == "float16" else values).fill_null(1)
    return _from_numpy(column, values.to_numpy(zero_copy_only=False), nulls)


def _from_objects(column: str, values: Sequence[Any]) -> Input:
    if set(map(type, values)) <= {int}:
        try:
            return Input(np.array(values, np.int64), False)
        except OverflowError:
            pass  # the loop below names the row
    valid = (NONE if v is None else check_value(column, v, row) for row, v in enumerate(values))
    return Input(np.fromiter(valid, np.int32, len(values)), True)


def _from_numpy(column: str, values: NDArray[Any], nulls: NDArray[np.bool_] | None) -> Input:
    if values.ndim != 1:
        raise ValueError(f"{column}: has shape {values.shape}; flatten it with .ravel()")
    if values.dtype.kind not in "iuf":
        return _from_objects(
            column, np.ma.array(values, mask=False if nulls is None else nulls).tolist()
        )
    if nulls is None and np.can_cast(values.dtype, np.int64):
        wide = np.int32 if np.can_cast(values.dtype, np.int32) else np.int64
        return Input(np.require(values, wide, ["C_CONTIGUOUS", "ALIGNED"]), False)
    if nulls is not None:
        values = np.where(nulls, 1, values)
    _check_array(column, values)
    narrow = values.astype(np.int32, order="C")
    if nulls is not None:
        narrow[nulls] = NONE
    return Input(narrow, True)


def _check_array(column: str, values: NDArray[Any]) -> None:
    # 2**31 is exact in float32, to which NumPy 1 would round the limit itself.
    good = (values >= lowest(column)) & (values < np.float64(MAX_VALUE + 1))
    if values.dtype.kind == "f":
        good &= values == np.floor(values)
    if not good.all():
        row = int(good.argmin())
        check_value(column, values[row], row)


def checked(column: str, prepared: Input) -> NDArray[np.int32]:
    """An array input as valid values and NONE, for callers that work on it before the kernel."""
    values = np.asarray(prepared.values)
    if not prepared.checked:
        _check_array(column, values)
    return values.astype(np.int32, copy=False)


def raise_bad_input(inputs: Mapping[str, Input]) -> NoReturn:
    """The kernel only tells that some input is bad. Find which, and say why."""
    for column, prepared in inputs.items():
        checked(column, prepared)
    given = (inputs[key].values if key in inputs else NONE for key in ("wg_min", "wg_size"))
    bottom, top = np.broadcast_arrays(*map(np.atleast_1d, given))
    row = int(np.argmax(bottom > np.where(top == NONE, MAX_WG_SIZE, top)))
    raise reversed_range(bottom[row], None if top[row] == NONE else top[row], row)
