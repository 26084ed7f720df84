"""From a table's cells, as people type and spreadsheets save them, to the kernel's inputs."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep.errors import BadValue
from occsweep.kernel.columns import NONE
from occsweep.kernel.values import check_value
from occsweep.rows.inputs import checked, prepare
from occsweep.text import parse_size

_DECIMAL = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{0,30})?(?:e[+-]?[0-9]{1,2})?", re.IGNORECASE)
# Thousands set apart by one kind of mark, perhaps with decimals of zero after another.
_GROUPED = re.compile(
    r"([1-9][0-9]{0,2}([.,'\u2019\s])[0-9]{3}(?:\2[0-9]{3}){0,8})(?:(?!\2)[.,]0*)?"
)
# Only LDS goes higher, so 85.333 VGPRs is a mean and 256.000 threads is 256.
_MOST_COUNT = 4096


def is_text(kind: pa.DataType) -> bool:
    return "string" in str(kind.value_type if pa.types.is_dictionary(kind) else kind)


def numbers(key: str, column: pa.ChunkedArray) -> NDArray[np.int32]:
    """The valid values of the input `key`, with NONE for empty cells. Raises `BadValue`."""
    if is_text(column.type):
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        text = pc.if_else(pc.equal(text, ""), None, text)
        is_plain = pc.and_(pc.ascii_is_decimal(text), pc.less(pc.binary_length(text), 19))
        if pc.all(is_plain).as_py() is False:
            return _parsed(key, text.fill_null("").combine_chunks().dictionary_encode())
        column = text.cast(pa.int64())
    elif pa.types.is_floating(column.type):  # pandas may store an empty cell as NaN
        column = column.cast(pa.float64())
        column = pc.if_else(pc.is_nan(column), None, column)
    return checked(key, prepare(key, column))


def _parsed(key: str, cells: pa.DictionaryArray) -> NDArray[np.int32]:
    indices: NDArray[np.int32] = cells.indices.to_numpy()
    values = np.empty(len(cells.dictionary), np.int32)
    for index, text in enumerate(cells.dictionary.to_pylist()):
        try:
            values[index] = _parse(key, text) if text else NONE
        except BadValue as error:
            raise BadValue(key, int(np.argmax(indices == index)), error.problem) from None
    return values.take(indices)


def _parse(key: str, text: str) -> int:
    if grouped := _GROUPED.fullmatch(text):
        number, is_decimal = int(grouped[1].replace(grouped[2], "")), _DECIMAL.fullmatch(text)
        if not is_decimal or key == "lds" or number <= _MOST_COUNT:
            if is_decimal and text.endswith("000"):  # a whole number either way
                advice = "write it without a thousands separator or decimals"
                raise BadValue(key, None, f"{text!r} is ambiguous: {advice}")
            return check_value(key, number)
    if _DECIMAL.fullmatch(text):
        return check_value(key, Decimal(text.replace(",", ".")))
    try:
        size = parse_size(text, key)
    except ValueError:
        raise BadValue(key, None, f"{text[:60]!r} is not a number like 96 or 16k") from None
    return check_value(key, size)
