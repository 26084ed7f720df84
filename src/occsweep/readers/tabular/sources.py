"""A CSV, TSV or Parquet file as a stream of tables, with the number of each row."""

import csv
import io
import os
from collections.abc import Iterator, Set
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from numpy.typing import NDArray

from occsweep.errors import BadType
from occsweep.readers.tabular.names import normal
from occsweep.rows.files import PathLike

MAX_TITLE_LINES = 100
MAX_ROW_BYTES = 1 << 20
_SEPARATORS = ",;\t|"
_CELLS_PER_BATCH = 1 << 20


class Chunk(NamedTuple):
    table: pa.Table
    # As a spreadsheet numbers them for a text file, from 1 for Parquet, and from 0 in memory.
    numbers: NDArray[np.int64]


class Source(NamedTuple):
    schema: pa.Schema
    chunks: Iterator[Chunk]


class _ArrowStream(Protocol):
    """Arrow, pandas and Polars tables all have this."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableLike = PathLike | bytes | _ArrowStream


def path_of(table: TableLike) -> Path | None:
    return Path(table) if isinstance(table, str | os.PathLike) else None


@contextmanager
def open_table(table: TableLike, known: Set[str]) -> Iterator[Source]:
    """`known` holds column names by which to find the header of a text file."""
    path = path_of(table)
    if path is None and not isinstance(table, bytes):
        yield _in_memory(table)
        return
    if path is not None:
        with path.open("rb") as file:  # whose errors, unlike pyarrow's, name the file plainly
            if not file.seekable():
                raise ValueError("a table must be a regular file, not a pipe")
    with pa.BufferReader(table) if path is None else pa.OSFile(str(path)) as file:
        yield _parquet(file) if file.read_at(4, 0) == b"PAR1" else _delimited(file, known)


def _in_memory(given: Any) -> Source:
    if not hasattr(given, "__arrow_c_stream__") and not hasattr(given, "iloc"):
        raise BadType(f"expected a path, bytes, or a table in memory, not {type(given).__name__}")
    table = pa.table(given)
    return Source(table.schema, iter([Chunk(table, np.arange(len(table)))]))


def _parquet(file: pa.NativeFile) -> Source:
    reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
    schema = reader.schema_arrow

    def chunks() -> Iterator[Chunk]:
        first = 1
        size = min(max(_CELLS_PER_BATCH // max(len(schema), 1), 1024), 1 << 17)
        for batch in reader.iter_batches(size, use_threads=False):
            yield Chunk(pa.Table.from_batches([batch]), np.arange(first, first + len(batch)))
            first += len(batch)

    return Source(schema, chunks())


def _header(file: pa.NativeFile, known: Set[str]) -> tuple[list[str], str, int, int]:
    """The header's names, separator and line number, and the offset of the line after it.

    It is the early line with the most known names, which passes over titles and blank lines.
    """
    stream = file.get_stream(0, file.size())
    text = io.TextIOWrapper(stream, encoding="utf-8", errors="surrogateescape", newline="")
    lines = list(islice(iter(lambda: text.readline(MAX_ROW_BYTES), ""), MAX_TITLE_LINES + 1))
    if any("\0" in line for line in lines[:2]):
        raise ValueError("not Parquet, nor text in UTF-8; save it as CSV UTF-8")
    best: tuple[tuple[int, int], list[str], str, int] | None = None
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            try:
                names = next(csv.reader([line.lstrip("\ufeff")], delimiter=separator), [])
            except csv.Error:
                continue
            hits = len(known & set(map(normal, names)))
            filled = sum(bool(name.strip()) for name in names)
            # With no known name anywhere, the first line of several cells serves the error.
            score = hits, filled if hits else min(filled, 2)
            if filled and (best is None or score > best[0]):
                best = score, names, separator, number
    if best is None:
        raise ValueError("the file is empty")
    _, names, separator, number = best
    if any("\udc80" <= char <= "\udcff" for name in names for char in name):
        raise ValueError(f"the header on line {number} is not in UTF-8; save the file as CSV UTF-8")
    return names, separator, number, len("".join(lines[:number]).encode(errors="surrogateescape"))


def _delimited(file: pa.NativeFile, known: Set[str]) -> Source:
    names, separator, header_line, offset = _header(file, known)
    positions = [str(index) for index in range(len(names))]
    skipped: list[int] = []
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f' \t"{separator}'):
            ragged.append(row)
            return "error"
        skipped.append(row.number - len(skipped))
        return "skip"

    def batches() -> Iterator[pa.RecordBatch]:
        if offset >= file.size():
            return
        file.seek(offset)
        try:
            # All text, so that every cell is kept as it was written.
            yield from pyarrow.csv.open_csv(
                file,
                pyarrow.csv.ReadOptions(
                    column_names=positions, block_size=MAX_ROW_BYTES, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
            )
        except pa.ArrowInvalid as error:
            if ragged:
                raise ValueError(
                    f"row {ragged[0].number + header_line} has {ragged[0].actual_columns} cells,"
                    f" but the header has {len(names)}"
                ) from None
            if "straddl" in str(error):
                raise ValueError("a quote is not closed, or a row is over 1 MiB") from None
            advice = "; save the file as CSV UTF-8" if "UTF8" in str(error) else ""
            raise ValueError(f"{error}{advice}") from None

    def chunks() -> Iterator[Chunk]:
        first, last_cell = 1, ""
        for batch in batches():
            last_cell = batch.columns[-1][-1].as_py() if len(batch) else last_cell
            parsed = np.arange(first, first + len(batch))
            first += len(batch)
            numbers = parsed + np.searchsorted(skipped, parsed, side="right") + header_line
            table = pa.Table.from_batches([batch]).rename_columns(names)
            filled = _filled_rows(table)
            yield (
                Chunk(table, numbers)
                if filled.all()
                else Chunk(table.filter(filled), numbers[filled])
            )
        # pyarrow takes all that follows an unclosed quote for one last cell.
        tail = file.read_at(64, max(file.size() - 64, 0)).rstrip()
        if len(last_cell.strip().splitlines()) > 1 and not tail.endswith(b'"'):
            raise ValueError(f"row {numbers[-1]}: a quote is not closed")

    return Source(pa.schema([(name, pa.string()) for name in names]), chunks())


def _filled_rows(table: pa.Table) -> NDArray[np.bool_]:
    filled = np.zeros(len(table), bool)
    for column in table.columns:
        filled |= pc.not_equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if filled.all():
            break
    return filled
