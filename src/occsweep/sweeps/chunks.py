"""Columns to Parquet column chunks. pyarrow encodes every page."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from occsweep.rows.arrays import from_numpy
from occsweep.sweeps import footer
from occsweep.sweeps.footer import EncodedChunk, Pages

# More than any row group has, so that a chunk has one data page.
_PAGE_ROWS = 1 << 20


def _open(sink: pa.NativeFile, schema: pa.Schema, **options: Any) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=1,
        write_page_checksum=True,
        write_batch_size=_PAGE_ROWS,
        max_rows_per_page=_PAGE_ROWS,
        store_schema=False,  # so that every reader sees `limited_by` as plain text
        **options,
    )


def _pages(table: pa.Table, group_rows: int, **options: Any) -> list[Pages]:
    sink = pa.BufferOutputStream()
    with _open(sink, table.schema, **options) as writer:
        writer.write_table(table, group_rows)
    return footer.split(sink.getvalue().to_pybytes())


def empty_file(schema: pa.Schema, metadata: Mapping[str, str]) -> bytes:
    sink = pa.BufferOutputStream()
    with _open(sink, schema) as writer:
        writer.add_key_value_metadata(metadata)
    return bytes(sink.getvalue())


def encode(fields: Sequence[pa.Field], arrays: Sequence[pa.Array]) -> list[EncodedChunk]:
    """A chunk for each of some arrays of one length, which is not 0."""
    table = pa.Table.from_arrays(arrays, schema=pa.schema(fields))
    # zstd finds the runs in plain integers at a quarter of the cost of a dictionary, and
    # `min_max` finds their bounds at a fifth of the encoder's cost.
    text = [field.name for field in fields if not pa.types.is_primitive(field.type)]
    others = [field.name for field in fields if not pa.types.is_signed_integer(field.type)]
    found = _pages(table, len(table), use_dictionary=text, write_statistics=others)
    for pages, array in zip(found, arrays, strict=True):
        if pa.types.is_signed_integer(array.type):
            bounds = (_plain(bound.as_py(), array.type) for bound in pc.min_max(array).values())
            pages.described.statistics = footer.statistics(array.null_count, *bounds)
    return [footer.movable(pages) for pages in found]


def _plain(number: int | None, kind: pa.DataType) -> bytes | None:
    """Parquet stores the narrower integers in 32 bits."""
    width = max(kind.byte_width, 4)
    return None if number is None else number.to_bytes(width, "little", signed=True)


def dictionaries(field: pa.Field, values: Sequence[int]) -> list[Pages]:
    """For each value, a chunk of one row: its dictionary page is the start of a `constant`."""
    return _as_dictionary(field, values, 1)


@lru_cache
def _zero_indices(field: pa.Field, rows: int) -> Pages:
    """A chunk whose data page takes a dictionary's first value `rows` times."""
    return _as_dictionary(field, np.zeros(rows, np.int32), rows)[0]


def _as_dictionary(field: pa.Field, values: Any, group_rows: int) -> list[Pages]:
    array = from_numpy(np.asarray(values, f"int{field.type.bit_width}"))
    table = pa.Table.from_arrays([array], schema=pa.schema([field]))
    # Statistics would stand in the data page's header too, and tie it to one value.
    return _pages(table, group_rows, use_dictionary=True, write_statistics=False)


def constant(field: pa.Field, value: int, rows: int, dictionary: Pages) -> EncodedChunk:
    """A chunk of one integer throughout, at no cost for each row."""
    indices = _zero_indices(field.with_name("any"), rows)
    described = copy(indices.described)
    described.path_in_schema = [field.name]
    described.total_compressed_size = len(dictionary.dictionary) + len(indices.data)
    # zstd stores one integer as it is, so two such dictionary pages differ only in their headers.
    described.total_uncompressed_size += len(dictionary.dictionary) - len(indices.dictionary)
    bound = _plain(value, field.type)
    described.statistics = footer.statistics(0, bound, bound)
    return footer.movable(Pages(dictionary.dictionary, indices.data, described))
