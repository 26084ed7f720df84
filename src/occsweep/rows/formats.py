"""Streams of tables as Parquet, JSON and CSV."""

import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from occsweep.text import printable

_CSV_ROWS = 1 << 14
_ROW_GROUP_BYTES = 16 << 20
# Every row group tries a dictionary anew. At pyarrow's 1 MiB, a column of IDs would fill one each
# time, which makes the whole write a third slower.
_DICTIONARY_BYTES = 1 << 17

# A spreadsheet runs a cell that starts like this (OWASP, "CSV Injection").
_FORMULA = r"^(?:[\t\r]| *[+\-].| *[=@])"
# These two need no guard. An option like -O3 or +xnack can call a function only with a bracket,
# and reach another program or file only with | or !.
_NUMBER = r"(?i:^ *[+\-](?:[0-9.,]+(?:e[+\-]?[0-9]+)?%?|inf|nan) *$)"
_OPTION = r"^ *(?:--?|\+)[A-Za-z][^(|!\x{ff08}]*$"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"


def write_parquet(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    options = {"compression": "zstd", "dictionary_pagesize_limit": _DICTIONARY_BYTES}
    # Encoding is most of the work, so it goes on while this thread makes the next row group.
    with pq.ParquetWriter(file, schema, **options) as writer, ThreadPoolExecutor(1) as encoder:
        writing: Future[None] | None = None
        for table in _gathered(tables):
            if writing:
                writing.result()
            writing = encoder.submit(writer.write_table, table)
        if writing:
            writing.result()


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small tables joined, since each row group has a cost for every column."""
    held, size = [], 0
    for table in tables:
        held.append(table)
        size += table.get_total_buffer_size()
        if size >= _ROW_GROUP_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)


def write_json(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    if len(set(schema.names)) < len(schema):
        raise ValueError("two columns share a name, which JSON cannot hold; write CSV or Parquet")
    separator = "\n"
    file.write(b"[")
    for table in tables:
        for batch in table.to_batches(4096):
            for row in batch.to_pylist():
                text = json.dumps(row, default=str)
                if "NaN" in text or "Infinity" in text:  # which JSON lacks; keep them as text
                    text = json.dumps(json.loads(text, parse_constant=str))
                file.write((separator + text).encode())
                separator = ",\n"
    file.write(b"\n]\n")


def write_csv(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table], comma: str) -> None:
    # pyarrow's own writer quotes every text cell, and so changes how other tools read "96".
    for field in schema:
        if pa.types.is_nested(field.type):
            raise ValueError(
                f"a column of type {field.type} does not fit in CSV; write Parquet or JSON"
            )
    names = _escaped(pa.array(schema.names, pa.string()), comma)
    file.write((comma.join(names.to_pylist()) + "\n").encode())
    for table in tables:
        for batch in table.to_batches(_CSV_ROWS):
            if len(batch):
                lines = pc.binary_join_element_wise(*_cells(batch, comma), comma)
                file.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _cells(batch: pa.RecordBatch, comma: str) -> list[pa.Array]:
    columns = [
        column if column.type == pa.string() else column.cast(pa.string())
        for column in batch.columns
    ]
    columns = [column.fill_null("") if column.null_count else column for column in columns]
    texts = [i for i, field in enumerate(batch.schema) if not pa.types.is_primitive(field.type)]
    if texts:
        # All columns in one call, since each call compiles its patterns anew.
        escaped = _escaped(pa.concat_arrays([columns[index] for index in texts]), comma)
        for place, index in enumerate(texts):
            columns[index] = escaped.slice(place * len(batch), len(batch))
    return columns


def _escaped(text: pa.Array, comma: str) -> pa.Array:
    """Cells as RFC 4180 has them, holding nothing that a spreadsheet or a terminal acts on."""
    needs_quotes = f'["\r\n;\t{comma}]'  # spreadsheets may also split at ; and tab
    is_special = _matches(text, f"{_FORMULA}|{_CONTROL}|{needs_quotes}")
    if not is_special.true_count:
        return text
    cells = text.filter(is_special)
    if _matches(cells, _CONTROL).true_count:
        cells = pa.array(re.sub(_CONTROL, lambda m: printable(m[0]), c) for c in cells.to_pylist())
    runs = pc.and_not(_matches(cells, _FORMULA), _matches(cells, f"{_NUMBER}|{_OPTION}"))
    cells = pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    cells = pc.if_else(_matches(cells, needs_quotes), quoted, cells)
    return pc.replace_with_mask(text, is_special, cells)


def _matches(text: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(text, f"(?s){pattern}")
