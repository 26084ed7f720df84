"""rocpd's SQLite database, which rocprofv3 writes by default since ROCm 7.

The schema is version 3, from rocprofiler-sdk's rocpd_tables.sql. Each table has a view without
the run's suffix, and an ID holds only within its run's `guid`.
"""

import sqlite3
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from occsweep.sources.profiles.dispatches import Symbol, dispatch_source
from occsweep.sources.tables.records import Agent, OpenTable, OtherContent

_IS_ROCPD = "SELECT 1 FROM sqlite_master WHERE name LIKE 'rocpd%'"
_AGENTS = """
    SELECT guid || '/' || id, logical_index, name, product_name,
        CASE WHEN json_valid(extdata) THEN json_extract(extdata, '$.cu_count') END
    FROM rocpd_info_agent WHERE type = 'GPU'
"""
_SYMBOLS = """
    SELECT guid || '/' || id, COALESCE(NULLIF(display_name, ''), kernel_name),
        arch_vgpr_count, accum_vgpr_count, sgpr_count
    FROM rocpd_info_kernel_symbol
"""
_VALUES = "rocpd_pmc_event V JOIN rocpd_info_pmc C ON C.id = V.pmc_id AND C.guid = V.guid"
# Samples of other things, such as a GPU's temperature, share the table of values.
_COUNTERS = f"""
    SELECT DISTINCT C.name FROM {_VALUES}
    WHERE (V.guid, V.event_id) IN (SELECT guid, event_id FROM rocpd_kernel_dispatch) ORDER BY 1
"""
_DISPATCH = """
    K.guid || '/' || agent_id, K.guid || '/' || kernel_id,
    dispatch_id, start, "end", private_segment_size, group_segment_size,
    workgroup_size_x, workgroup_size_y, workgroup_size_z, grid_size_x, grid_size_y, grid_size_z
"""


@contextmanager
def open_rocpd(content: str | bytes) -> Iterator[OpenTable]:
    uri = f"{Path(content).absolute().as_uri()}?mode=ro" if isinstance(content, str) else ":memory:"
    with _explained(), closing(sqlite3.connect(uri, uri=True)) as database:
        if isinstance(content, bytes):
            database.deserialize(content)
        if not database.execute(_IS_ROCPD).fetchone():
            raise OtherContent("this SQLite database is not rocpd's")
        yield _source(database)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise ValueError(f"not a whole rocpd database of schema 3: {error}") from None


def _source(database: sqlite3.Connection) -> OpenTable:
    agents: dict[Hashable, tuple[int, Agent]] = {
        key: (node, Agent.of(*described)) for key, node, *described in database.execute(_AGENTS)
    }
    symbols: dict[Hashable, Symbol] = {
        key: Symbol(*fields) for key, *fields in database.execute(_SYMBOLS)
    }
    counters = [str(name) for (name,) in database.execute(_COUNTERS)]

    def batches(size: int) -> Iterator[Sequence[tuple[Any, ...]]]:
        with _explained():
            cursor = database.execute(_dispatch_query(len(counters)), counters)
            while rows := cursor.fetchmany(size):
                yield rows

    return dispatch_source(agents, symbols, counters, batches, pa.string())


def _dispatch_query(counters: int) -> str:
    if not counters:
        return f"SELECT {_DISPATCH} FROM rocpd_kernel_dispatch K"
    # A counter has a value for each of its instances, and rocprofv3 reports their sum.
    sums = (f"SUM(CASE WHEN C.name = ? THEN V.value END) AS c{n}" for n in range(counters))
    return f"""
        SELECT {_DISPATCH}, {", ".join(f"c{n}" for n in range(counters))}
        FROM rocpd_kernel_dispatch K LEFT JOIN (
            SELECT V.guid AS guid, V.event_id AS event_id, {", ".join(sums)}
            FROM {_VALUES} GROUP BY V.guid, V.event_id
        ) S ON S.guid = K.guid AND S.event_id = K.event_id
    """
