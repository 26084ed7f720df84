"""A profile's dispatches, summed as they stream by for each kernel and launch shape."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from occsweep.sources.files import File
from occsweep.sources.options import Options
from occsweep.sources.profiles.columns import (
    COUNTERS,
    DISPATCH_ID_BITS,
    Floats,
    LaunchColumns,
    without_launch_keys,
)
from occsweep.sources.profiles.distinct import Numbering, Numbers, SeenKeys, rows_of
from occsweep.sources.tables import cells
from occsweep.sources.tables.reader import TableReader
from occsweep.sources.tables.records import Chunk, OpenTable, errors_with_row

_BATCH_ROWS = 1 << 17
_BATCH_BYTES = 16 << 20
# A counter's mean is its sum over its weight.
SUMS = (
    "calls",
    "timed_calls",
    "time_ns",
    *(f"{counter}_{part}" for counter in COUNTERS for part in ("sum", "weight")),
)


class Tally(NamedTuple):
    """A row for each shape, where shapes whose cells are spelt differently are still apart."""

    file: str
    reader: TableReader
    shapes: Chunk
    kernel_names: pa.DictionaryArray
    agent_ids: pa.ChunkedArray
    # Threads, in a row for each dimension or in one for their product. NaN where it is not given.
    workgroup: Floats
    grid: Floats
    sums: dict[str, Floats]
    # The start and duration of the earliest dispatch, which every file of one run shares.
    earliest: tuple[float, float] | None


def tally(file: File, source: OpenTable, options: Options) -> Tally | None:
    """None if the table has no rows."""
    columns = LaunchColumns(source.schema.names, options.column)
    options = replace(options, column=without_launch_keys(options.column))
    # A reader of no rows finds a missing target or column before the long read does.
    used = TableReader(file, source._replace(read=lambda _: iter(())), options).used
    inputs = [index for indices in used.values() for index in indices]
    counter = _Counter(columns, sorted({*inputs, *columns.grid, *columns.among("agent_id")}))
    for batch in _batches(source.read(None)):
        with errors_with_row(batch):
            counter.add(batch)
    if not counter.shapes:
        return None

    shapes = counter.first_rows(source.schema.names)
    table = shapes.table

    def read(indices: Sequence[int] | None) -> Iterator[Chunk]:
        yield shapes if indices is None else shapes._replace(table=table.select(indices))

    with errors_with_row(shapes):
        grid = [columns.whole_numbers(table, index) for index in columns.grid]
        size = [columns.whole_numbers(table, index) for index in used.get("wg_size", [])]
    absent = np.full(len(table), np.nan)
    agents = [table.column(index) for index in columns.among("agent_id")]
    return Tally(
        file.name,
        TableReader(file, source._replace(read=read), options),
        shapes,
        counter.kernel_names(),
        cells.texts(agents[0] if agents else pa.chunked_array([pa.nulls(len(table))])),
        np.stack(size or [absent]),
        np.stack(grid or [absent]),
        {name: values[: len(table)] for name, values in counter.sums.items()},
        counter.earliest,
    )


def _batches(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Large enough that each shape's cost is shared by many rows, and no larger."""
    held: list[Chunk] = []
    size = rows = 0
    for chunk in chunks:
        for start in range(0, len(chunk.table), _BATCH_ROWS):
            table = chunk.table.slice(start, _BATCH_ROWS)
            held.append(Chunk(table, chunk.numbers[start : start + _BATCH_ROWS]))
            size, rows = size + table.get_total_buffer_size(), rows + len(table)
            if size >= _BATCH_BYTES or rows >= _BATCH_ROWS:
                yield _joined(held)
                held, size, rows = [], 0, 0
    if held:
        yield _joined(held)


def _joined(chunks: Sequence[Chunk]) -> Chunk:
    tables, numbers = zip(*chunks, strict=True)
    return Chunk(pa.concat_tables(tables), np.concatenate(numbers))


class _Counter:
    """`keys` are the columns that make a shape, beside the kernel's name."""

    def __init__(self, columns: LaunchColumns, keys: Sequence[int]) -> None:
        self._columns, self._keys = columns, keys
        self._names, self._shapes, self._streams = Numbering(), Numbering(), Numbering()
        self._seen = SeenKeys()
        # Each shape's first row: its keys, then the number of its name, which can be very long.
        self.shapes: list[Chunk] = []
        self.sums = {name: np.zeros(0) for name in SUMS}
        self.earliest: tuple[float, float] | None = None

    def add(self, batch: Chunk) -> None:
        table = batch.table
        shapes = self._shape_of_each(batch)
        starts, durations = self._columns.times(table)
        rows = self._first_of_each_dispatch(table, shapes)
        timed = rows[~np.isnan(durations[rows])]
        self._sum("calls", shapes[rows], 1.0)
        self._sum("timed_calls", shapes[timed], 1.0)
        self._sum("time_ns", shapes[timed], durations[timed])
        if len(stamped := timed[starts[timed] > 0]):
            row = stamped[starts[stamped].argmin()]
            here = float(starts[row]), float(durations[row])
            self.earliest = min(here, self.earliest or here)

        for counter in COUNTERS:
            if (values := self._columns.measured(table, counter)) is not None:
                rows = np.flatnonzero(~np.isnan(values))
                weights = np.fmax(durations[rows], 1)  # so dispatches without times count alike
                self._sum(f"{counter}_sum", shapes[rows], values[rows] * weights)
                self._sum(f"{counter}_weight", shapes[rows], weights)

    def _sum(self, name: str, shapes: Numbers, values: Floats | float) -> None:
        np.add.at(self.sums[name], shapes, values)

    def _shape_of_each(self, batch: Chunk) -> Numbers:
        table, index = batch.table, self._columns.index.get("name")
        named = pa.chunked_array([pa.nulls(len(table))]) if index is None else table.column(index)
        keys = table.select(self._keys).append_column("name", [self._names.of_cells(named)])
        shapes, firsts = self._shapes.of_rows(keys.columns)
        if len(firsts):
            rows = pa.table([rows_of(column, firsts) for column in keys.columns], keys.column_names)
            self.shapes.append(Chunk(rows, batch.numbers[firsts]))
        if (count := len(self._shapes.known)) > len(self.sums["calls"]):
            self.sums = {k: np.pad(v, (0, 2 * count - len(v))) for k, v in self.sums.items()}
        return shapes

    def _first_of_each_dispatch(self, table: pa.Table, shapes: Numbers) -> Numbers:
        """An ID holds within one process. Each pass repeats it, with other times."""
        if not self._columns.repeats_dispatches:
            return np.arange(len(table))
        process = table.select(self._columns.among("guid", "process_id")).columns
        streams, _ = self._streams.of_rows([pa.chunked_array([shapes]), *process])
        return self._seen.add(streams << DISPATCH_ID_BITS | self._columns.dispatch_ids(table))

    def first_rows(self, header: Sequence[str]) -> Chunk:
        """Under the whole header, which tells the profiler. Only the keys have cells."""
        table, numbers = _joined(self.shapes)
        kept, empty = dict(zip(self._keys, table.columns[:-1], strict=True)), pa.nulls(len(table))
        columns = [kept.get(index, empty) for index in range(len(header))]
        return Chunk(pa.table(columns, list(header)), numbers)

    def kernel_names(self) -> pa.DictionaryArray:
        names = ["" if name is None else str(name).strip() for name in self._names.known]
        numbers = _joined(self.shapes).table.columns[-1].combine_chunks()
        return pa.DictionaryArray.from_arrays(numbers, pa.array(names, pa.large_string()))
