"""A table that `inspect` saved or returned, as the kernels that it came from.

Its column `recorded` holds what the other columns do not show. For a table from before that column,
this is inferred.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa

from occsweep.errors import BadValue
from occsweep.facts import Target
from occsweep.facts.names import spells_a_processor
from occsweep.kernel import kernel_for
from occsweep.rows.arrays import from_counts
from occsweep.sources.compiled.choice import Choice, target_in_mode
from occsweep.sources.compiled.printed import occupancy_of, reconcile_with_log
from occsweep.sources.compiled.record import Compiled, WrongTarget
from occsweep.sources.compiled.table import KERNEL_INPUTS, RECORDED, SCHEMA, SIZE_SOURCES, TYPES
from occsweep.sources.options import Options
from occsweep.sources.tables import cells
from occsweep.sources.tables.header import normal
from occsweep.sources.tables.records import Chunk, errors_with_row

_SIGNS = {"kernel", "wg_size_source"}
# Every release saves these.
_NEEDED = {*_SIGNS, *KERNEL_INPUTS, "target", "scratch", "vgpr_spills", "sgpr_spills"}
_SAVED = pa.schema([*SCHEMA, ("resident_occupancy", pa.int32()), ("unknown", pa.string())])
_TEXT_FIELDS = tuple(name for name in RECORDED if TYPES[name] == pa.string())


def is_saved_build(header: Sequence[str]) -> bool:
    names = [normal(name) for name in header]
    if not set(names) >= _SIGNS:
        return False
    if missing := _NEEDED - set(names):
        raise ValueError(f"it lacks columns that inspect saves: {', '.join(sorted(missing))}")
    if twice := [name for name in _SAVED.names if names.count(name) > 1]:
        raise ValueError(f"two columns are named {twice[0]}")
    return True


def saved_kernels(chunk: Chunk, options: Options) -> list[Compiled]:
    """A kernel for each row, with the launch that it was saved with."""
    target_named = cache(options.target_named)
    found = []
    with errors_with_row(chunk):
        columns = _columns(chunk.table)
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            row = dict(zip(columns, values, strict=True))
            try:
                found.append(_kernel(row, target_named))
            except BadValue as error:
                raise BadValue(error.column, index, error.problem) from None
    return found


def for_choice(kernels: Sequence[Compiled], choice: Choice) -> Iterator[Compiled]:
    """The kernels of one file, as its reader gives them for this choice of GPU."""
    for each in kernels:
        if choice.takes(f"{each.built_for}:{each.features or ''}"):
            if choice.gpu and each.built_for.endswith("generic"):
                modes = "-w64" not in each.target, "-cu" not in each.target
                each = each._replace(target=target_in_mode(each.built_for, *modes, choice.gpu).name)
            yield each


def _columns(table: pa.Table) -> dict[str, list[Any]]:
    found = {normal(name): table.column(at) for at, name in enumerate(table.column_names)}
    is_csv = cells.is_text(found["vgprs"].type)
    columns: dict[str, list[Any]] = {name: [None] * len(table) for name in _SAVED.names}
    for name, column in found.items():
        if name not in columns or column.null_count == len(column):
            continue
        if _SAVED.field(name).type == pa.int32():
            columns[name] = from_counts(cells.named_numbers(name, name, column)).to_pylist()
        elif name in ("file", "kernel", "name"):
            text = cells.strings(column).fill_null("")
            columns[name] = (cells.unescaped(text) if is_csv else text).to_pylist()
        else:
            columns[name] = cells.words(column).to_pylist()
    return columns


def _kernel(row: dict[str, Any], target_named: Any) -> Compiled:
    for name in ("target", "lds"):
        if row[name] is None:
            raise BadValue(name, None, "it is empty")
    if row["wg_size_source"] not in SIZE_SOURCES:
        raise BadValue("wg_size_source", None, f"it is not one of {', '.join(SIZE_SOURCES)}")
    try:
        target: Target = target_named(row["target"])
    except ValueError as error:
        is_real = spells_a_processor(row["target"]) or row["target"].startswith("gfx")
        problem = f"{row['target']!r} is no real target, and a what-if target needs `what_if=`"
        raise BadValue("target", None, str(error) if is_real else problem) from None
    static = row["lds"] if row["static_lds"] is None else row["static_lds"]
    fields = {name: value for name, value in row.items() if name in Compiled._fields}
    fields |= {"static_lds": static, "dynamic_lds": row["lds"] - static, "target": target.name}
    fields |= {"file": row["file"] or "", "kernel": row["kernel"] or ""}
    # Padding tells nothing without the used counts, which the first release did not save.
    is_known = row["padded"] and row["used_vgprs"] is not None
    fields["padded"] = row["padded"] in ("true", "1") if is_known else None
    fields |= {
        "built_for": target.processor,
        **cells.recorded(row["recorded"], RECORDED, _TEXT_FIELDS),
    }
    if row["wg_size_source"] == "launch":
        fields["launch_size"] = row["wg_size"]
    else:
        least = row["wg_size"] and min(row["wg_min"] or 1, row["wg_size"])
        fields |= {"min_wg_size": least, "max_wg_size": row["wg_size"]}
    found = Compiled(**fields)
    if found.vgprs is None and not found.open_registers:
        raise BadValue("vgprs", None, "it is empty")
    return found if row["recorded"] else _inferred(found, row, target)


def _inferred(found: Compiled, row: dict[str, Any], target: Target) -> Compiled:
    """What an older table's own figure and `unknown` show."""
    doubts, figure = row["unknown"] or "", row["resident_occupancy"]
    found = found._replace(open_lds="lds" in doubts)
    if found.launch_size and found.max_wg_size:
        with_all_lds = found._replace(static_lds=row["lds"])
        is_required = (
            figure == 0 and occupancy_of(with_all_lds, target, found.launch_size).launchable
        )
        found = found._replace(min_wg_size=found.max_wg_size if is_required else 1)
    if not found.reported_occupancy:
        return found
    if found.used_vgprs is None:
        total = kernel_for(target).total_vgprs(found.vgprs or 0, found.agprs or 0)
        found = found._replace(used_vgprs=total, used_sgprs=found.sgprs)
    if found.padded is None or "sgprs" in doubts:
        found = found._replace(reported_vgprs=found.vgprs, reported_agprs=found.agprs)
    with suppress(WrongTarget):
        logged = reconcile_with_log(found._replace(target=target.base or target.name), target.llvm)
        if (size := logged.best_allowed_size) and figure:
            is_older = figure > occupancy_of(logged, target, size).resident_occupancy
            return found._replace(before_llvm_20=is_older)
    return found
