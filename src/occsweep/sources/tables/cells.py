"""From a table's cells, as people type and spreadsheets save them, to the kernel's inputs."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from math import inf
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep.errors import BadValue
from occsweep.facts import MAX_VALUE
from occsweep.kernel.columns import INPUTS, NONE
from occsweep.kernel.values import check_value
from occsweep.rows.inputs import checked, prepare
from occsweep.text import parse_size

_DECIMAL = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{0,30})?(?:e[+-]?[0-9]{1,2})?", re.IGNORECASE)
# Thousands set apart by one kind of mark, perhaps with decimals of zero after another.
_GROUPED = re.compile(
    r"([1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(?:\2[0-9]{3}){0,8})(?:(?!\2)[.,]0*)?"
)
_NOT_FINITE = r"(?i)^[+-]?(?:nan|inf|infinity)$"  # as a counter is after a division by 0
# Only LDS goes higher, so 85.333 VGPRs is a mean and 256.000 threads is 256.
_MOST_COUNT = 4096
# What rows.writers puts in a CSV's cell: a quote before a formula, and escapes for controls.
_GUARD = r"^'[ \t\r]*[=@+\-\t\r]"
_ESCAPE = r"\\x(0[0-8bcef]|[189][0-9a-f]|7f)"
Marks = Literal["thousands", "decimals"]


def is_text(kind: pa.DataType) -> bool:
    return "string" in str(kind.value_type if pa.types.is_dictionary(kind) else kind)


def strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):  # Arrow cannot decode Polars' string views in one step
        column = column.cast(pa.dictionary(column.type.index_type, pa.string()))
    return column.cast(pa.string())


def texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells without their padding, and null where they are empty."""
    text = pc.utf8_trim_whitespace(strings(column))
    return pc.if_else(pc.equal(text, ""), None, text)


def words(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_lower(texts(column))


def unescaped(names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Names without what writing them to a CSV adds."""
    is_guarded = pc.match_substring_regex(names, _GUARD)
    names = pc.if_else(is_guarded, pc.utf8_slice_codeunits(names, 1), names)
    if not pc.any(pc.match_substring_regex(names, _ESCAPE)).as_py():
        return names
    plain = [re.sub(_ESCAPE, lambda m: chr(int(m[1], 16)), name) for name in names.to_pylist()]
    return pa.chunked_array([plain], pa.string())


@lru_cache(maxsize=4096)
def recorded(cell: str | None, keys: Sequence[str], text: Sequence[str] = ()) -> dict[str, Any]:
    """A cell of a saved table's `recorded`, like "a=1 b=2". Those not in `text` are counts."""
    found: dict[str, Any] = {}
    for key, _, value in (pair.partition("=") for pair in (cell or "").split()):
        is_count = value.isdecimal() and len(value) < 11 and int(value) <= MAX_VALUE
        if key not in keys or not (is_count or key in text):
            problem = f"{key[:60]!r} is damaged, or from a later release; save the table again"
            raise BadValue("recorded", None, problem)
        found[key] = value if key in text else int(value)
    return found


def named_numbers(key: str, name: str, column: pa.ChunkedArray) -> NDArray[np.int32]:
    """`numbers`, for a column of this name. A key that is no input may be as large as LDS."""
    try:
        return numbers(key if key in (*INPUTS, "wave_size") else "lds", column)
    except BadValue as error:
        raise BadValue(name.strip(), error.row, error.problem) from None


def _is_plain(text: pa.ChunkedArray) -> bool:
    fits = pc.less(pc.binary_length(text), 19)
    return pc.all(pc.and_(pc.ascii_is_decimal(text), fits)).as_py() is not False


def numbers(key: str, column: pa.ChunkedArray) -> NDArray[np.int32]:
    """The valid values of the input `key`, with NONE for empty cells. Raises `BadValue`."""
    if column.null_count == len(column):
        return np.full(len(column), NONE, np.int32)
    if is_text(column.type):
        text = texts(column)
        if not _is_plain(text):
            most = MAX_VALUE if key == "lds" else _MOST_COUNT
            values = _parsed(key, text, lambda cell: check_value(key, _number(key, cell, most)))
            return np.asarray(values.fill_null(NONE), np.int32)
        column = text.cast(pa.int64())
    elif pa.types.is_floating(column.type):  # pandas may store an empty cell as NaN
        column = column.cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)
    return checked(key, prepare(key, column))


def amounts(name: str, column: pa.ChunkedArray, marks: Marks | None = None) -> pa.ChunkedArray:
    """Times, grids and counters, as int64 or float64 with nulls. Raises `BadValue`.

    `marks` says what the mark in 24,333 sets apart. Without it, such a cell is refused.
    """
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("ns")).cast(pa.int64())
    if not pa.types.is_floating(column.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.int64())
        column = _from_text(name, texts(column), marks)
    if pa.types.is_integer(column.type):
        return column
    column = column.cast(pa.float64())
    return pc.if_else(pc.is_finite(column), column, None)


def _from_text(name: str, text: pa.ChunkedArray, marks: Marks | None) -> pa.ChunkedArray:
    text = pc.if_else(pc.match_substring_regex(text, _NOT_FINITE), None, text)
    for kind in [pa.int64()] if marks == "thousands" else [pa.int64(), pa.float64()]:
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)

    def parse(cell: str) -> float:
        if not marks and _GROUPED.fullmatch(cell) and _DECIMAL.fullmatch(cell):
            raise _ambiguous(name, cell)
        return float(_number(name, cell, inf if marks == "thousands" else 0))

    return _parsed(name, text, parse)


def _ambiguous(key: str, text: str) -> BadValue:
    advice = "write it without a thousands separator or decimals"
    return BadValue(key, None, f"{text!r} is ambiguous: {advice}")


def _parsed(key: str, text: pa.ChunkedArray, parse: Callable[[str], float]) -> pa.ChunkedArray:
    cells = text.combine_chunks().dictionary_encode()
    values = np.empty(len(cells.dictionary))
    for index, cell in enumerate(cells.dictionary.to_pylist()):
        try:
            values[index] = parse(cell)
        except BadValue as error:
            raise BadValue(key, cells.indices.index(index).as_py(), error.problem) from None
    return pa.chunked_array([pa.array(values).take(cells.indices)])


def _number(key: str, text: str, most: float) -> int | Decimal:
    """24,333 is taken as thousands if it is then no more than `most`."""
    if grouped := _GROUPED.fullmatch(text):
        number, is_decimal = int(grouped[1].replace(grouped[2], "")), _DECIMAL.fullmatch(text)
        if not is_decimal or number <= most:
            if is_decimal and text.endswith("000"):  # a whole number either way
                raise _ambiguous(key, text)
            return number
    if _DECIMAL.fullmatch(text):
        return Decimal(text.replace(",", "."))
    try:
        return parse_size(text, key)
    except ValueError:
        raise BadValue(key, None, f"{text[:60]!r} is not a number like 96 or 16k") from None
