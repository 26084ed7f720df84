"""Calling users' functions of the candidates, on whole columns or on one candidate at a time.

A function that was written for one candidate can run on columns and give a wrong answer, which
would drop valid candidates. So the columns count bools as Python does, and refuse the rest.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.errors import BadType
from occsweep.facts import MAX_VALUE
from occsweep.rows.arrays import as_arrow, plain, pooled
from occsweep.tuners.candidates import Candidates

Function = Callable[[Any], Any]


def _refuse(cause: str) -> NoReturn:
    raise BadType(
        f"{cause}. A function gets whole columns; if it is written for one candidate, say so with"
        " `per_candidate=True`"
    )


class Column(np.ndarray[Any, Any]):
    """An array in which True + True is 2, and which has no single truth value."""

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        operands = [_unwrapped(each) for each in inputs]
        if ufunc in (np.add, np.subtract, np.negative):
            operands = [_counted(each) for each in operands]
        if "out" in options:
            options["out"] = tuple(map(_unwrapped, options["out"]))
        elif method == "__call__" and ufunc.nout == 1 and not options:
            options["out"] = _room_for(ufunc, operands, self.shape)
        result = getattr(ufunc, method)(*operands, **options)
        return result.view(Column) if type(result) is np.ndarray else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return super().__array_function__(function, types, tuple(map(_unwrapped, args)), kwargs)

    def __bool__(self) -> NoReturn:
        _refuse("`if`, `and`, `or`, `not`, `min` and `max` need one value, not a column")


class TextColumn(Column):
    """Also refuses what means something else for one string than for an array of them."""

    def __contains__(self, value: object) -> NoReturn:
        _refuse(f"`{value!r} in` a column of text would search its rows")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | slice):
            _refuse("indexing a column of text would pick rows")
        return np.asarray(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(np.asarray(self))

    def __str__(self) -> NoReturn:
        _refuse("`str` of a column would hold all its rows")

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _unwrapped(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Column) else value


def _room_for(ufunc: np.ufunc, operands: list[Any], shape: tuple[int, ...]) -> Any:
    """Pooled memory for a result of plain numbers; otherwise None, which leaves it to NumPy."""
    arrays = [each for each in operands if not np.isscalar(each)]
    if not shape or any(type(each) is not np.ndarray or each.shape != shape for each in arrays):
        return None
    dtype = ufunc(*(each if np.isscalar(each) else each[:0] for each in operands)).dtype
    return pooled(shape, dtype) if dtype.kind in "iuf" else None


def _counted(value: Any) -> Any:
    return value.astype(np.int64) if getattr(value, "dtype", None) == np.bool_ else value


class _Named(Mapping[str, Any]):
    """What a function gets: each column's values as `c["name"]` or `c.name`."""

    def __init__(self, names: list[str], fetch: Callable[[str], Any]) -> None:
        self._names, self._fetch = names, fetch

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(_no_column(name, self._names))
        return self._fetch(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(name if name.startswith("_") else _no_column(name, self._names))
        return self._fetch(name)


def _no_column(name: str, names: list[str]) -> str:
    return f"no column {name!r}; there are {', '.join(map(str, names))}"


def is_unknown(value: Any) -> bool:
    """Among candidates, NaN is the usual way to say "not known"."""
    return value is None or (isinstance(value, float | np.floating) and bool(value != value))


def capped(value: Any) -> Any:
    """A result for one candidate. One that is too large for an input still cannot launch."""
    value = plain(value)
    if is_unknown(value):
        return None
    return min(value, MAX_VALUE) if isinstance(value, Real) else value


class _Unknown(BaseException):
    """Ends a function that reads an unknown value, whatever errors that function catches."""


class OneAtATime:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._lists: dict[str, list[Any]] = {}
        self._row = 0

    def call(self, function: Function) -> list[Any]:
        view = _Named(self._candidates.names, self._value)
        found: list[Any] = [None] * self._candidates.rows
        for row in range(self._candidates.rows):
            self._row = row
            with suppress(_Unknown):
                found[row] = capped(function(view))
        return found

    def _value(self, name: str) -> Any:
        if name not in self._lists:
            self._lists[name] = _python_values(self._candidates.column(name))
        value = self._lists[name][self._row]
        if is_unknown(value):
            raise _Unknown
        return value


def _python_values(column: Any) -> list[Any]:
    """As Python's own numbers, whose products do not wrap."""
    if hasattr(column, "isna"):  # pandas, which has several kinds of null
        column = column.astype(object).where(column.notna(), None)
    elif hasattr(column, "to_arrow") or isinstance(column, pa.Array | pa.ChunkedArray):
        column = as_arrow(column).to_pylist()
    values = column.tolist() if hasattr(column, "tolist") else column
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


class WholeColumns:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._arrays: dict[str, tuple[Column, NDArray[np.bool_] | None]] = {}
        self._read: set[str] = set()

    def call(self, function: Function) -> Any:
        self._read.clear()
        result = function(_Named(self._candidates.names, self._column))
        if result is None:
            return None
        values, rows = np.asarray(result), self._candidates.rows
        if values.shape != (rows,) and (self._read or values.ndim):
            got = f"an array of shape {values.shape}" if values.ndim else "one value"
            _refuse(f"a function gave {got} for {rows:,} candidates")
        values = np.broadcast_to(values, rows)
        # What is computed from an unknown is unknown.
        unknown = [nulls for name in self._read if (nulls := self._arrays[name][1]) is not None]
        if np.ma.is_masked(result):
            unknown.append(np.ma.getmaskarray(result))
        if values.dtype.kind == "f":
            unknown.append(np.isnan(values))
        if values.dtype.kind in "iuf" and not values.max().item() <= MAX_VALUE:
            values = np.minimum(values.astype(np.float64), MAX_VALUE)  # it still cannot launch
        return np.ma.array(values, mask=np.any(unknown, axis=0)) if unknown else values

    def _column(self, name: str) -> Column:
        if name not in self._arrays:
            values, nulls = filled(name, self._candidates.column(name))
            # 64 bits wide, so that products do not wrap.
            wide = {"i": np.int64, "u": np.int64, "f": np.float64}.get(values.dtype.kind)
            kind = Column if values.dtype.kind in "iufb" else TextColumn
            array = values.astype(wide or values.dtype, copy=False).view(kind)
            array.flags.writeable = False
            self._arrays[name] = array, nulls
        self._read.add(name)
        return self._arrays[name][0]


def filled(name: str, column: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """A column with no gaps, and where the gaps were."""
    values, nulls = _values_and_nulls(column)
    if values.ndim != 1 or (values.dtype == object and any(map(_is_compound, values))):
        _refuse(f"the column {name!r} holds several values for each candidate")
    if nulls is None or not nulls.any():
        return values, None
    # Any real value will do as a stand-in: those rows' results are discarded.
    known = values[~nulls]
    if not len(known):
        return np.ones(len(values), np.int64), nulls
    values = values.copy()
    values[nulls] = known[:1]
    return values, nulls


def _is_compound(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _values_and_nulls(column: Any) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    if isinstance(column, np.ndarray) and column.dtype != object:
        nulls = np.ma.getmaskarray(column) if np.ma.isMaskedArray(column) else None
        values = np.asarray(column)
    else:
        try:
            array = as_arrow(column)
        except (pa.ArrowException, OverflowError):  # objects, such as enums or torch's dtypes
            listed = _python_values(column)
            return np.fromiter(listed, object), np.fromiter(map(is_unknown, listed), bool)
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        nulls = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
        if 0 < array.null_count < len(array):  # or NumPy would turn integers into floats
            array = array.fill_null(array.drop_null()[0])
        values = array.to_numpy(zero_copy_only=False)
    if values.dtype.kind == "f":
        nulls = np.isnan(values) if nulls is None else nulls | np.isnan(values)
    return values, nulls


def known_values(column: Any) -> Any:
    """A column that is an input as it stands, with NaN as a null."""
    if isinstance(column, list | tuple):
        return [None if is_unknown(value) else value for value in column]
    if getattr(column, "ndim", 1) != 1:
        return column  # `prepare` refuses it
    values, nulls = _values_and_nulls(column)
    return values if nulls is None or not nulls.any() else np.ma.array(values, mask=nulls)
