"""What a profile says of each dispatch beside its inputs: its name, grid, time and counters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep.errors import BadValue
from occsweep.sources.tables import cells
from occsweep.sources.tables import header as names

# From rocprofv3 and rocpd, rocprofv2 and rocprof-compute, and rocprof v1. The first found is used.
_NAMES = {
    "name": ("kernel_name", "kernelname", "name", "kernel"),
    "grid_size": ("grid_size", "grd"),
    "start": ("start_timestamp", "beginns", "start"),
    "end": ("end_timestamp", "endns", "end"),
    "duration": ("durationns", "duration_ns", "duration"),
    "dispatch_id": ("dispatch_id", "index"),
    "agent_id": ("agent_id", "gpu_id"),
    "process_id": ("process_id", "pid"),
    "guid": ("guid",),
    "counter_name": ("counter_name",),
    "counter_value": ("counter_value", "value"),
    "xcc_index": ("xcc_index",),
}
_GRID = ("grid_size_x", "grid_size_y", "grid_size_z")
# Each counter's value when every wave slot is in use, best first. rocprofiler-sdk's
# counter_defs.yaml has OccupancyPercent as the mean waves per CU, in percent of 32.
# MeanOccupancyPerActiveCU leaves out the idle CUs, so it says nothing of the whole chip.
COUNTERS = {"occupancypercent": 100, "meanoccupancypercu": 32}
# A spreadsheet saves a timestamp like 8.1097E+14, which has lost the dispatch's time.
_ROUNDED = r"^\s*[0-9](?:[.,][0-9]{0,7})?[eE]\+?[1-9][0-9]\s*$"
DISPATCH_ID_BITS = 36

Floats = NDArray[np.float64]


def without_launch_keys(mapping: Mapping[str, str]) -> dict[str, str]:
    return {key: name for key, name in mapping.items() if key not in _NAMES}


def is_profilers_header(header: Sequence[str]) -> bool:
    """Whether a profiler wrote it for dispatches. `annotate` ends its copies with `unknown`."""
    found = [names.normal(name) for name in header]
    has_size = any(n in names.DIMENSIONS or names.is_profilers("wg_size", n) for n in found)
    has_name = "kernel_name" in found or "kernelname" in found
    return has_size and has_name and not found[-1].endswith("unknown")


class Times(NamedTuple):
    """In nanoseconds, and NaN where a row has none."""

    starts: Floats
    durations: Floats


class LaunchColumns:
    """Finds those columns in a header, and reads them. Bad cells raise `BadValue`."""

    def __init__(self, header: Sequence[str], mapping: Mapping[str, str]) -> None:
        self._header = header
        normal = [names.normal(name) for name in header]

        def first(key: str, known: Sequence[str]) -> list[int]:
            if key in mapping:
                return names.mapped(key, mapping[key], header)
            name = next((name for name in known if name in normal), None)
            return names.single(key, header, [i for i, n in enumerate(normal) if n == name])

        wanted = _NAMES | {name: (name,) for name in (*_GRID, *COUNTERS)}
        self.index = {key: i for key, known in wanted.items() for i in first(key, known)}
        dimensions = [] if "grid_size" in mapping else self.among(*_GRID)
        self.grid = dimensions or self.among("grid_size")
        self._has_stamps = len(self.among("start", "end")) == 2 and "duration" not in mapping
        self._is_long = len(self.among("counter_name", "counter_value")) == 2
        self.may_measure = self._is_long or bool(self.among(*COUNTERS))
        # rocprofv2 writes a row for each die of an MI300.
        self.repeats_dispatches = bool(self.among("counter_name", "xcc_index"))
        if self.repeats_dispatches and "dispatch_id" not in self.index:
            raise ValueError(
                "a counter table has many rows for one dispatch, and no column tells which;"
                " name it with `column={'dispatch_id': 'NAME'}`"
            )

    def among(self, *keys: str) -> list[int]:
        return [self.index[key] for key in keys if key in self.index]

    def _amounts(self, table: pa.Table, index: int) -> pa.ChunkedArray:
        return cells.amounts(self._header[index].strip(), table.column(index))

    def whole_numbers(self, table: pa.Table, index: int, most: int = 2**53) -> Floats:
        """With NaN for empty cells."""
        name = self._header[index].strip()
        values = _floats(cells.amounts(name, table.column(index), "thousands"))
        if (bad := (values < 0) | (values > most) | (values > np.floor(values))).any():
            problem = f"{values[bad][0]:g} is not a whole number from 0 to {most:,}"
            raise BadValue(name, int(bad.argmax()), problem)
        return values

    def dispatch_ids(self, table: pa.Table) -> NDArray[np.int64]:
        index = self.index["dispatch_id"]
        ids = self.whole_numbers(table, index, 2**DISPATCH_ID_BITS - 1)
        if (empty := np.isnan(ids)).any():
            problem = "it is empty, and a counter's row needs its dispatch"
            raise BadValue(self._header[index].strip(), int(empty.argmax()), problem)
        return ids.astype(np.int64)

    def times(self, table: pa.Table) -> Times:
        starts = durations = np.full(len(table), np.nan)
        if self._has_stamps:
            start, end = (self._stamps(table, index) for index in self.among("start", "end"))
            # Whole stamps are subtracted as they are, since a float cannot hold all their digits.
            is_exact = start.type == end.type
            starts = _floats(start)
            durations = _floats(pc.subtract(end, start)) if is_exact else _floats(end) - starts
        elif "duration" in self.index:
            durations = _floats(self._amounts(table, self.index["duration"]))
        return Times(starts, np.where(durations < 0, np.nan, durations))

    def _stamps(self, table: pa.Table, index: int) -> pa.ChunkedArray:
        stamps, column = self._amounts(table, index), table.column(index)
        if pa.types.is_floating(stamps.type) and cells.is_text(column.type):
            return pc.if_else(pc.match_substring_regex(cells.texts(column), _ROUNDED), None, stamps)
        return stamps

    def measured(self, table: pa.Table, counter: str) -> Floats | None:
        """The share of wave slots by one of `COUNTERS`, with NaN in the rows that lack it."""
        if counter in self.index:
            index = self.index[counter]
            column = table.column(index)
        elif self._is_long:
            index = self.index["counter_value"]
            counters = cells.strings(table.column(self.index["counter_name"]))
            present = filter(None, counters.unique().to_pylist())
            spellings = [name for name in present if names.normal(name) == counter]
            if not spellings:
                return None
            column = table.column(index)
            column = cells.strings(column) if cells.is_text(column.type) else column
            column = pc.if_else(pc.is_in(counters, pa.array(spellings)), column, None)
        else:
            return None
        values = cells.amounts(self._header[index].strip(), column, "decimals")
        return _floats(values) / COUNTERS[counter]


def _floats(column: pa.ChunkedArray) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).fill_null(np.nan), np.float64)
