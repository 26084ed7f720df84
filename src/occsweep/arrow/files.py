"""Results into a Parquet, CSV, TSV or JSON file that appears only when it is whole."""

import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from occsweep.text import printable

PathLike = str | os.PathLike[str]
SUFFIXES = (".parquet", ".csv", ".tsv", ".json")

# A spreadsheet runs a cell that starts like this (OWASP, "CSV Injection"), unless it is a number.
_FORMULA = r"^(?:[\t\r]| *[=@+\-].| *=)"
_NUMBER = r"(?i)^ *[+\-](?:[0-9.,]+(?:e[+\-]?[0-9]+)?%?|inf|nan) *$"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: the suffix picks the format; use {', '.join(SUFFIXES)}")
    if os.path.exists(path) and any(os.path.exists(p) and os.path.samefile(p, path) for p in inputs):
        raise ValueError(f"{path} is also an input, and inputs are never overwritten")


@contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the name `path` only if the block ends without an error."""
    final = Path(path)
    if final.is_dir():
        raise IsADirectoryError(f"{path} is a folder, and a file name is needed here")
    final.parent.mkdir(parents=True, exist_ok=True)
    draft = final.with_name(f".{final.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: PathLike, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
    """Stream `tables` to `path`, in the format that its suffix names."""
    check_output(path)
    suffix = Path(path).suffix.lower()
    with whole_file(path) as file:
        if suffix == ".parquet":
            with pq.ParquetWriter(file, schema, compression="zstd") as writer:
                for table in tables:
                    writer.write_table(table)
        elif suffix == ".json":
            _write_json(file, schema, tables)
        else:
            _write_csv(file, schema, tables, "\t" if suffix == ".tsv" else ",")


def write_table(path: PathLike, table: pa.Table) -> None:
    write_file(path, table.schema, [table])


def as_text(table: pa.Table, columns: Iterable[str]) -> pa.Table:
    """`table` with those of `columns` that are dictionaries as plain strings."""
    for name in columns:
        if pa.types.is_dictionary(table[name].type):
            index = table.schema.get_field_index(name)
            table = table.set_column(index, name, table[name].cast(pa.string()))
    return table


def _write_json(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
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


def _write_csv(file: BinaryIO, schema: pa.Schema, tables: Iterable[pa.Table], comma: str) -> None:
    names = _inert(pa.chunked_array([schema.names], pa.string())).to_pylist()

    def inert(table: pa.Table) -> pa.Table:
        return pa.table([_inert(column) for column in table.columns], names=names)

    options = pyarrow.csv.WriteOptions(delimiter=comma)
    with pyarrow.csv.CSVWriter(file, inert(schema.empty_table()).schema, write_options=options) as out:
        for table in tables:
            out.write_table(inert(table))


def _inert(column: pa.ChunkedArray) -> Any:
    """Text that neither a spreadsheet nor a terminal will act on."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_nested(kind):
        raise ValueError(f"a column of type {kind} does not fit in CSV; write Parquet or JSON")
    if not any(word in str(kind) for word in ("string", "binary")):
        return column
    text = column.cast(pa.string())
    if not pc.any(pc.match_substring_regex(text, f"(?s){_FORMULA}|{_CONTROL}")).as_py():
        return text
    if pc.any(pc.match_substring_regex(text, _CONTROL)).as_py():
        cells = [c and re.sub(_CONTROL, lambda m: printable(m[0]), c) for c in text.to_pylist()]
        text = pa.array(cells, pa.string())
    runs = pc.and_not(
        pc.match_substring_regex(text, f"(?s){_FORMULA}"), pc.match_substring_regex(text, _NUMBER)
    )
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
