"""The table that rocpd's database and rocprofv3's JSON both become: a row for each dispatch."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from occsweep.sources.tables.records import Agent, Chunk, OpenTable, numbered, unambiguous

_ROWS_PER_CHUNK = 1 << 14
# Each row repeats its kernel's name, and a template's name can be very long.
_NAME_BYTES_PER_CHUNK = 32 << 20
# The names are those of rocprofv3's CSV, where Group_Segment_Size is static plus dynamic LDS.
_NUMBERS = (
    "Dispatch_Id",
    "Start_Timestamp",
    "End_Timestamp",
    "Private_Segment_Size",
    "Group_Segment_Size",
    *(f"{name}_Size_{axis}" for name in ("Workgroup", "Grid") for axis in "XYZ"),
)
_AGENT = pa.schema({"Agent_Id": pa.string(), "target": pa.string()})
_SYMBOL = pa.schema(
    [("Kernel_Name", pa.string())]
    + [(name, pa.int64()) for name in ("VGPR_Count", "Accum_VGPR_Count", "SGPR_Count")]
)
_MOST_VGPRS = 1024


class Symbol(NamedTuple):
    name: str
    vgprs: int | None
    accum_vgprs: int | None
    sgprs: int | None


def dispatch_source(
    agents: Mapping[Hashable, tuple[int, Agent]],
    symbols: Mapping[Hashable, Symbol],
    counters: Sequence[str],
    batches: Callable[[int], Iterator[Sequence[tuple[Any, ...]]]],
    key_type: pa.DataType,
) -> OpenTable:
    """`agents` holds each GPU's logical node and facts.

    `batches` takes the most rows for one batch. A row is its keys into `agents` and `symbols`,
    then `_NUMBERS`, then `counters`.
    """
    named = [(f"Agent {node}", agent) for node, agent in agents.values()]
    agent_table = _table([(name, agent.processor) for name, agent in named], _AGENT)
    symbol_table = _table(_without_bad_accum(list(symbols.values())), _SYMBOL)
    agent_rows = _array(list(agents), "GPU", key_type)
    symbol_rows = _array(list(symbols), "kernel", key_type)
    numbers = [(name, pa.int64()) for name in _NUMBERS] + [(c, pa.float64()) for c in counters]
    schema = pa.schema([*_AGENT, *_SYMBOL, *pa.schema(numbers)])

    row_type = pa.struct([("agent", key_type), ("symbol", key_type), *numbers])

    def table(rows: Sequence[tuple[Any, ...]]) -> pa.Table:
        agent_keys, symbol_keys, *values = _array(rows, "dispatch", row_type).flatten()
        columns = [
            *_look_up("GPU", agent_table, agent_rows, agent_keys).columns,
            *_look_up("kernel", symbol_table, symbol_rows, symbol_keys).columns,
        ]
        return pa.Table.from_arrays([*columns, *values], schema=schema)

    def read(indices: Sequence[int] | None) -> Iterator[Chunk]:
        longest = max((len(symbol.name or "") for symbol in symbols.values()), default=0)
        size = min(_ROWS_PER_CHUNK, _NAME_BYTES_PER_CHUNK // (longest + 1) + 1)
        tables = map(table, batches(size))
        return numbered(each if indices is None else each.select(indices) for each in tables)

    loaded = None
    if len(processors := {agent.processor for _, agent in named}) == 1:
        loaded = symbol_table.append_column("target", pa.repeat(*processors, len(symbol_table)))
    return OpenTable(schema, read, unambiguous(named), loaded)


def _without_bad_accum(symbols: list[Symbol]) -> list[Symbol]:
    """Early rocprofiler-sdk misplaces a bracket in this count, which mostly wraps below zero."""
    counts = (symbol.accum_vgprs for symbol in symbols)
    if any(isinstance(count, int) and not 0 <= count <= _MOST_VGPRS for count in counts):
        return [symbol._replace(accum_vgprs=None) for symbol in symbols]
    return symbols


def _table(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    columns = ([row[index] for row in rows] for index in range(len(schema)))
    arrays = [_array(each, f.name, f.type) for each, f in zip(columns, schema, strict=True)]
    return pa.Table.from_arrays(arrays, schema=schema)


def _array(values: Sequence[Any], name: str, kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"the profile has a bad {name}: {error}") from None


def _look_up(what: str, table: pa.Table, known: pa.Array, keys: pa.Array) -> pa.Table:
    rows = pc.index_in(keys, known)
    if rows.null_count:
        raise ValueError(
            f"a dispatch names a {what} that is not listed: {keys.filter(rows.is_null())[0]}"
        )
    return table.take(rows)
