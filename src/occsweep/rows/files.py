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
    if os.path.exists(path) and any(
        os.path.exists(p) and os.path.samefile(p, path) for p in inputs
    ):
        raise ValueError(f"{path} is also an input, and inputs are never overwritten")


def check_folder(path: PathLike) -> None:
    """Refuse a folder in which loose files cannot or must not be written."""
    if Path(path).is_file():
        raise NotADirectoryError(f"{path} is a file, and a folder is needed here")
    if any(Path(path).glob("target=*")):
        raise FileExistsError(f"{path} holds a sweep, which other files would spoil")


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
    # pyarrow's own writer quotes every text cell, and so changes how other tools read "96".
    names = _cells(pa.chunked_array([schema.names], pa.string()), comma)
    file.write((comma.join(names.to_pylist()) + "\n").encode())
    for table in tables:
        lines = pc.binary_join_element_wise(*(_cells(c, comma) for c in table.columns), comma)
        if len(lines):
            file.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _cells(column: pa.ChunkedArray, comma: str) -> Any:
    """Cells as RFC 4180 has them, holding nothing that a spreadsheet or a terminal acts on."""
    if pa.types.is_nested(column.type):
        raise ValueError(
            f"a column of type {column.type} does not fit in CSV; write Parquet or JSON"
        )
    text = column.cast(pa.string()).fill_null("")
    needs_quotes = f'["\r\n;\t{comma}]'  # spreadsheets may also split at ; and tab
    if pa.types.is_primitive(column.type) or not _any(
        text, f"{_FORMULA}|{_CONTROL}|{needs_quotes}"
    ):
        return text
    if _any(text, _CONTROL):
        text = pa.array([re.sub(_CONTROL, lambda m: printable(m[0]), c) for c in text.to_pylist()])
    runs = pc.and_not(_matches(text, _FORMULA), _matches(text, _NUMBER))
    text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(_matches(text, needs_quotes), quoted, text)


def _matches(text: Any, pattern: str) -> Any:
    return pc.match_substring_regex(text, f"(?s){pattern}")


def _any(text: Any, pattern: str) -> bool:
    return bool(pc.any(_matches(text, pattern)).as_py())
