"""A table that `inspect` saved or returned, as the build that it came from."""

import json
import os
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from occsweep import facts
from occsweep.errors import BadValue
from occsweep.facts import Target
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import NONE
from occsweep.rows.route import resident_occupancy
from occsweep.rows.targets import RowTargets, encode, resolve_targets
from occsweep.sources.compiled import assembly, kernel_info
from occsweep.sources.compiled import logs as remarks
from occsweep.sources.compiled.printed import explained
from occsweep.sources.compiled.record import Found, WrongTarget
from occsweep.sources.compiled.table import Build, numbers
from occsweep.sources.opener import AS_FOUND, FULL_SCHEMA, KERNEL_INPUTS, SCHEMA
from occsweep.sources.symbols import demangle
from occsweep.sources.tables import cells
from occsweep.sources.tables.formats import (
    GZIP,
    PARQUET,
    SQLITE,
    TableLike,
    is_in_memory,
    open_table,
    path_of,
)
from occsweep.sources.tables.header import normal, vocabulary
from occsweep.sources.tables.reader import naming

_HEAD = 1 << 16
_JSON_ROWS = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[\s*(?:\{\s*"|\]\s*$)')
_JSON_PROFILE = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"')
_COMPILER_TEXT = (assembly.MARKER, remarks.MARKER, kernel_info.MARKER)

_SIGNS = {"kernel", "wg_size_source"}
# Every release saves these.
_NEEDED = {*_SIGNS, *KERNEL_INPUTS, "target", "scratch", "vgpr_spills", "sgpr_spills"}
_SAVED = pa.schema([*SCHEMA, ("resident_occupancy", pa.int32()), ("unknown", pa.string())])
_SIZE_SOURCES = ("required", "bound", "launch", "unknown")
# What rows.formats puts in a CSV's cell: a quote before a formula, and escapes for controls.
_GUARD = r"^'[ \t\r]*[=@+\-\t\r]"
_ESCAPE = r"\\x(0[0-8bcef]|[189][0-9a-f]|7f)"


def is_table(source: object) -> bool:
    """Whether a path, bytes or object is a table of any kind, and not a compiler's output."""
    if not isinstance(source, str | bytes | os.PathLike):
        return is_in_memory(source)
    path = path_of(source)
    if path and not path.is_file():
        return False
    head = _head(source)
    if head.startswith((PARQUET, SQLITE)) or _JSON_ROWS.match(head) or _JSON_PROFILE.match(head):
        return True
    if head.startswith(b"\x7fELF") or any(marker.search(head) for marker in _COMPILER_TEXT):
        return False
    if path and path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".parquet")):
        return True
    known, lines = vocabulary({}), head.decode("utf-8-sig", "replace").splitlines()[:100]
    names = ({normal(cell) for cell in re.split(r"[,;\t|]", line)} for line in lines)
    return b"\0" not in head and any(known & each for each in names)


def read_saved(
    source: TableLike, llvm: int | None = None, *, what_if: Target | None = None
) -> Build | None:
    """The build in a table of `inspect`, or None for any other table.

    `what_if` is a what-if target that the rows may name.
    """

    def target_named(name: str) -> Target:
        return what_if if what_if and name == what_if.name else facts.target(name, llvm=llvm)

    path = path_of(source)
    with naming(path):
        saved = _read(source)
        if saved is None:
            return None
        targets = resolve_targets(*encode(saved["target"]), target_named)
        names = pa.array([each.name for each in targets.distinct], pa.string()).take(targets.codes)
        saved = saved.set_column(_SAVED.get_field_index("target"), "target", names)
        return _restored(saved, targets, [str(path)] if path else [])


def unescaped(names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Names without what writing them to a CSV adds."""
    is_guarded = pc.match_substring_regex(names, _GUARD)
    names = pc.if_else(is_guarded, pc.utf8_slice_codeunits(names, 1), names)
    if not pc.any(pc.match_substring_regex(names, _ESCAPE)).as_py():
        return names
    plain = [re.sub(_ESCAPE, lambda m: chr(int(m[1], 16)), name) for name in names.to_pylist()]
    return pa.chunked_array([plain], pa.string())


def _opened(source: Any) -> pa.NativeFile:
    if isinstance(source, bytes):
        return pa.input_stream(pa.py_buffer(source), "gzip" if source[:2] == GZIP else None)
    with Path(source).open("rb") as file:
        return pa.input_stream(source, "gzip" if file.read(2) == GZIP else None)


def _head(source: Any) -> bytes:
    with _opened(source) as stream:
        try:
            return bytes(stream.read(_HEAD))
        except OSError:  # a corrupt gzip, which its reader reports by name
            return b""


def _read(source: TableLike) -> pa.Table | None:
    """The table in `_SAVED`, with nulls for the columns that it lacks."""
    head = _head(source) if isinstance(source, str | bytes | os.PathLike) else None
    if head and _JSON_PROFILE.match(head):
        return None
    if head and _JSON_ROWS.match(head):
        source = _json_rows(source)
    with open_table(source, set(_SAVED.names)) as opened:
        names = [normal(name) for name in opened.schema.names]
        if not set(names) >= _SIGNS:
            return None
        if missing := _NEEDED - set(names):
            raise ValueError(f"it lacks columns that inspect saves: {', '.join(sorted(missing))}")
        kept = [name for name in _SAVED.names if name in names]
        if twice := [name for name in kept if names.count(name) > 1]:
            raise ValueError(f"two columns are named {twice[0]}")
        is_csv = cells.is_text(opened.schema.field(names.index("vgprs")).type)
        tables = [_SAVED.empty_table()]
        for table, rows in opened.read([names.index(name) for name in kept]):
            try:
                tables.append(_typed(table.rename_columns(kept), is_csv))
            except BadValue as error:
                raise BadValue(error.column, int(rows[error.row or 0]), error.problem) from None
    return pa.concat_tables(tables).combine_chunks()


def _json_rows(source: TableLike) -> pa.Table:
    with _opened(source) as stream:
        try:
            rows = json.loads(stream.read())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the JSON is cut off or corrupt: {error}") from None
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError("the JSON is not a list of rows")
    try:
        return pa.table(pa.array(rows)) if rows else _SAVED.empty_table()
    except OverflowError:
        raise ValueError("the JSON holds a number that is too large") from None


def _typed(table: pa.Table, is_csv: bool) -> pa.Table:
    columns = {field.name: pa.nulls(len(table), field.type) for field in _SAVED}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count == len(column):
            continue
        if _SAVED.field(name).type == pa.int32():
            try:
                values = cells.numbers(name if name in KERNEL_INPUTS else "lds", column)
            except BadValue as error:
                raise BadValue(name, error.row, error.problem) from None
            columns[name] = pa.array(values, mask=values == NONE)
        elif name in ("file", "kernel", "name"):
            text = column.cast(pa.string()).fill_null("")
            columns[name] = unescaped(text) if is_csv else text
        else:
            text = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string())))
            columns[name] = pc.if_else(pc.equal(text, ""), None, text)
    for name in ("target", "vgprs", "lds"):
        if columns[name].null_count:
            raise BadValue(name, pc.index(columns[name].is_null(), True).as_py(), "it is empty")
    is_known = pc.is_in(columns["wg_size_source"], pa.array(_SIZE_SOURCES))
    if (row := pc.index(is_known, False).as_py()) >= 0:
        raise BadValue("wg_size_source", row, f"it is not one of {', '.join(_SIZE_SOURCES)}")
    return pa.table(columns).cast(_SAVED)


def _restored(saved: pa.Table, targets: RowTargets, files: list[str]) -> Build:
    """Work out again what the reader knew and `inspect` does not show."""
    columns = {field.name: pa.nulls(len(saved), field.type) for field in FULL_SCHEMA}
    columns |= {name: saved[name] for name in SCHEMA.names}
    columns |= {name: saved[name].fill_null("") for name in ("file", "kernel")}
    if saved["name"].null_count:
        columns["name"] = pa.array(map(demangle, columns["kernel"].to_pylist()), pa.string())
    # Padding tells nothing without the used counts, which the first release did not save.
    columns["padded"] = pc.if_else(saved["used_vgprs"].is_null(), None, saved["padded"])

    is_launch = pc.equal(saved["wg_size_source"], "launch")
    most = pc.coalesce(saved["max_wg_size"], pc.if_else(is_launch, None, saved["wg_size"]))
    least = pc.if_else(is_launch, pc.if_else(most.is_null(), most, 1), saved["wg_min"])
    columns["max_wg_size"], columns["min_wg_size"] = most, least
    columns["static_lds"] = pc.coalesce(saved["static_lds"], saved["lds"])
    columns["has_dynamic_lds"] = pc.match_substring(saved["unknown"].fill_null(""), "lds")
    columns["before_llvm_20"] = pa.repeat(False, len(saved))
    table = pa.table(columns).cast(FULL_SCHEMA)
    if saved["reported_occupancy"].null_count < len(saved):
        table = _with_logs_explained(table, saved, targets)
    build = Build.on(table, targets, files)

    # The saved figure settles two things that no other column does.
    then = numbers(saved["resident_occupancy"])
    now = resident_occupancy(build.launched)
    needs_its_size = (then == 0) & (now > 0) & is_launch.to_numpy()
    is_old_log = (then > now) & (numbers(table["reported_wg_size"]) != NONE)
    if not needs_its_size.any() and not is_old_log.any():
        return build
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns["min_wg_size"] = pc.if_else(needs_its_size, most, least)
    columns["before_llvm_20"] = pc.or_(table["before_llvm_20"], is_old_log)
    return Build.on(pa.table(columns).cast(FULL_SCHEMA), targets, files)


def _with_logs_explained(table: pa.Table, saved: pa.Table, targets: RowTargets) -> pa.Table:
    """The table with what each figure that a log printed tells, as when the log is read."""
    assert targets.codes is not None
    rows, doubts = table.to_pylist(), saved["unknown"].fill_null("").to_pylist()
    for row, code, doubt in zip(rows, targets.codes.tolist(), doubts, strict=True):
        if not row["reported_occupancy"]:
            continue
        target = targets.distinct[code]
        known = {name: row[name] for name in AS_FOUND} | {"target": target.base or target.name}
        if row["used_vgprs"] is None:
            total = kernel_for(target).total_vgprs(row["vgprs"], row["agprs"] or 0)
            known |= {"used_vgprs": total, "used_sgprs": row["sgprs"]}
        if "sgprs" in doubt:
            known["padded"] = None
        size, known["lds"] = row["wg_size"], row["static_lds"]
        try:
            found = explained(Found(built_for=target.processor, **known), target.llvm, size)
        except WrongTarget:  # the first release saved only the sum of static and dynamic LDS
            continue
        row |= {name: getattr(found, name) for name in AS_FOUND if name not in ("target", "lds")}
    return pa.Table.from_pylist(rows, FULL_SCHEMA)
