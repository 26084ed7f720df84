"""rocprofv3's JSON, which can be gigabytes, so each of its lists is parsed as a stream."""

import re
from array import array
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from math import isnan, nan
from typing import Any

import ijson  # type: ignore[import-untyped]
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.sources.profiles.dispatches import Symbol, dispatch_source
from occsweep.sources.tables.records import Agent, OpenTable
from occsweep.sources.window import Window

_GPU = 2  # ROCPROFILER_AGENT_TYPE_GPU
_TRACED = "buffer_records.kernel_dispatch.item"
_COUNTED = "callback_records.counter_collection.item"
# To parse the file takes 50 times as long as to search it, so no list is parsed to find it empty.
_PROCESS = re.compile(rb'"kernel_symbols"\s*:')
_HAS_ITEMS = {
    _TRACED: re.compile(rb'"kernel_dispatch"\s*:\s*\[\s*\{'),
    _COUNTED: re.compile(rb'"dispatch_data"\s*:'),
}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ijson.JSONError as error:
        problem = str(error).splitlines()[0]
        raise ValueError(f"the JSON is cut off or corrupt: {problem}") from None
    except KeyError as error:
        raise ValueError(f"not as rocprofv3 writes JSON: {error} is missing") from None
    except (TypeError, AttributeError, OverflowError) as error:  # a value of another kind
        raise ValueError(f"not as rocprofv3 writes JSON: {error}") from None


def read_json(file: pa.NativeFile, window: Window) -> OpenTable:
    def items(path: str) -> Iterator[Any]:
        if path not in _HAS_ITEMS or window.find(_HAS_ITEMS[path]) is not None:
            stream = file.get_stream(0, file.size())
            yield from ijson.items(stream, f"rocprofiler-sdk-tool.item.{path}")

    with _explained():
        if (first := window.find(_PROCESS)) and window.find(_PROCESS, first + 1):
            raise ValueError("this JSON joins several processes; give the file of each")
        if (listed := next(items("agents"), None)) is None:
            raise KeyError("agents")
        agents = _agents(listed)
        symbols: dict[Hashable, Symbol] = {
            each["kernel_id"]: _symbol(
                each.get("formatted_kernel_name") or each["kernel_name"], each
            )
            for each in next(items("kernel_symbols"), [])
        }
        has_counters = window.find(_HAS_ITEMS[_COUNTED]) is not None
        described: Any = next(items("counters"), []) if has_counters else []
        names = {each["id"]["handle"]: each["name"] for each in described}
        counters = _Counters(names)
        for record in items(_COUNTED) if names else ():
            info = record["dispatch_data"]["dispatch_info"]
            counters.add(info["dispatch_id"], record["records"])
            if "arch_vgpr_count" in record:  # where ROCm 6.2 keeps the counts
                symbols[info["kernel_id"]] = _symbol(symbols[info["kernel_id"]].name, record)

    def batches(size: int) -> Iterator[Sequence[tuple[Any, ...]]]:
        with _explained():
            # A run that only collects counters traces no dispatches.
            for records in (items(_TRACED), (each["dispatch_data"] for each in items(_COUNTED))):
                rows, found = map(_row, records), False
                while batch := list(islice(rows, size)):
                    found = True
                    yield counters.added_to(batch)
                if found:
                    return
            next(items("(the end)"), None)  # a file that is cut off may have lost them all

    return dispatch_source(agents, symbols, list(counters.values), batches, pa.uint64())


def _agents(listed: Sequence[Any]) -> dict[Hashable, tuple[int, Agent]]:
    return {
        each["id"]["handle"]: (
            each.get("logical_node_id", each.get("node_id")),
            Agent.of(each["name"], each.get("product_name"), each.get("cu_count")),
        )
        for each in listed
        if each["type"] == _GPU
    }


def _symbol(name: str, record: Any) -> Symbol:
    return Symbol(name, *map(record.get, ("arch_vgpr_count", "accum_vgpr_count", "sgpr_count")))


def _row(record: Any) -> tuple[Any, ...]:
    info = record["dispatch_info"]
    size, grid = info["workgroup_size"], info["grid_size"]
    return (
        info["agent_id"]["handle"],
        info["kernel_id"],
        info["dispatch_id"],
        record.get("start_timestamp"),
        record.get("end_timestamp"),
        info.get("private_segment_size"),
        info["group_segment_size"],
        *(size["x"], size["y"], size["z"]),
        *(grid["x"], grid["y"], grid["z"]),
    )


class _Counters:
    """Each counter's sum over its instances, for each dispatch that has any, in compact arrays."""

    def __init__(self, names: Mapping[int, str]) -> None:
        self._names, self._ids = names, array("q")
        self.values: dict[str, array[float]] = {}

    def add(self, dispatch: int, instances: Sequence[Any]) -> None:
        sums: dict[str, float] = {}
        for each in instances:
            name = str(self._names[each["counter_id"]["handle"]])
            sums[name] = sums.get(name, 0) + float(each["value"])
            if name not in self.values:
                self.values[name] = array("d", [nan]) * len(self._ids)
        for name, column in self.values.items():
            column.append(sums.get(name, nan))
        self._ids.append(dispatch)

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(self._ids)

    def added_to(self, rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        if not self.values:
            return rows
        known, ids = np.asarray(self._ids), np.array([row[2] for row in rows], np.int64)
        places = self._order.take(np.searchsorted(known, ids, sorter=self._order), mode="clip")
        columns = [np.asarray(column)[places] for column in self.values.values()]
        found = np.where(known[places] == ids, columns, nan).T.tolist()
        return [
            (*row, *(None if isnan(value) else value for value in values))
            for row, values in zip(rows, found, strict=True)
        ]
