"""A table in any format, as a stream of chunks. The content tells the format, not the name."""

import os
import re
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from occsweep.errors import BadType
from occsweep.rows.files import PathLike
from occsweep.sources.profiles.rocpd import open_rocpd
from occsweep.sources.profiles.rocprofv3_json import read_json
from occsweep.sources.tables.delimited import read_delimited
from occsweep.sources.tables.records import Chunk, OtherContent, Source, numbered

GZIP, PARQUET, SQLITE = b"\x1f\x8b", b"PAR1", b"SQLite format 3\0"
_JSON = re.compile(rb'\s*(?:\[\s*)?\{\s*"')
_CELLS_PER_BATCH = 1 << 20
_BYTES_PER_BATCH = 16 << 20
_FEWEST_ROWS = 1024


class _ArrowStream(Protocol):
    """Arrow, pandas and Polars tables all have this."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableLike = PathLike | bytes | _ArrowStream


def is_in_memory(table: object) -> bool:
    """Whether it is an Arrow, pandas or Polars table."""
    return hasattr(table, "__arrow_c_stream__") or hasattr(table, "iloc")


def path_of(table: TableLike) -> Path | None:
    return Path(table) if isinstance(table, str | os.PathLike) else None


@contextmanager
def open_table(table: TableLike, known: Set[str]) -> Iterator[Source]:
    """`known` holds column names by which to find the header of a text file."""
    content = table if isinstance(table, bytes) else path_of(table)
    if content is None:
        yield _in_memory(table)
        return
    if isinstance(content, Path):
        with content.open("rb") as file:  # whose errors, unlike pyarrow's, name the file plainly
            if not file.seekable():
                raise ValueError("a table must be a regular file, not a pipe")
    with pa.OSFile(str(content)) if isinstance(content, Path) else pa.BufferReader(content) as file:
        is_gzip = file.read_at(2, 0) == GZIP

        def from_start() -> pa.NativeFile:
            stream = file.get_stream(0, file.size())
            return pa.CompressedInputStream(stream, "gzip") if is_gzip else stream

        head = from_start().read(1024)
        if is_gzip and head.startswith((PARQUET, SQLITE, GZIP)):
            raise ValueError("only CSV, TSV and JSON are read gzipped; unpack it first")
        if head.startswith(PARQUET):
            yield _parquet(file)
        elif head.startswith(SQLITE):
            with open_rocpd(content) as source:
                yield source
        elif _JSON.match(head):
            if b'"rocprofiler-sdk-tool"' not in head:  # its only key
                raise OtherContent(
                    "this JSON is not rocprofv3's; other tables must be CSV or Parquet"
                )
            yield read_json(from_start)
        else:
            yield read_delimited(from_start, known)


def _in_memory(given: Any) -> Source:
    if not is_in_memory(given):
        raise BadType(f"expected a path, bytes, or a table in memory, not {type(given).__name__}")
    table = pa.table(given)

    def read(indices: Sequence[int] | None) -> Iterator[Chunk]:
        yield Chunk(table if indices is None else table.select(indices), np.arange(len(table)))

    return Source(table.schema, read)


def _parquet(file: pa.NativeFile) -> Source:
    reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
    schema = reader.schema_arrow
    size = min(max(_CELLS_PER_BATCH // max(len(schema), 1), _FEWEST_ROWS), 1 << 17)
    # A template's name can take kilobytes in every row, which the file's own sizes do not show.
    if sample := next(reader.iter_batches(_FEWEST_ROWS, use_threads=False), None):
        size = min(size, max(_BYTES_PER_BATCH * len(sample) // (sample.nbytes + 1), _FEWEST_ROWS))

    def read(indices: Sequence[int] | None) -> Iterator[Chunk]:
        names = None if indices is None else [schema.field(index).name for index in indices]
        batches = reader.iter_batches(size, columns=names, use_threads=False)
        tables = (pa.Table.from_batches([batch]) for batch in batches)
        return numbered(table.select(names) if names else table for table in tables)

    return Source(schema, read)
