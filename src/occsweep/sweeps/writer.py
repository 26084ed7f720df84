"""Compute one part and write it as Parquet. Runs on a thread or on a Dask worker."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow.fs import FileSystem

from occsweep.kernel.columns import OUTPUTS
from occsweep.rows.arrays import from_numpy
from occsweep.rows.inputs import Input
from occsweep.rows.route import Kernels, output_schema, results
from occsweep.sweeps.folder import METADATA_KEY, draft_of
from occsweep.sweeps.plan import Part, Recipe

# About 16 MB of columns for each thread. Smaller groups are slower and compress less well.
ROW_GROUP = 1 << 18


def schema_of(recipe: Recipe) -> pa.Schema:
    swept = [pa.field(key, pa.int32(), nullable=False) for key in recipe.grid.values]
    return pa.schema([*swept, *output_schema(recipe.columns)])


def _starts(start: int, stop: int) -> range:
    """The first rows of as few groups as will do, all about equally long."""
    groups = -(-(stop - start) // ROW_GROUP)
    return range(start, stop, -(-(stop - start) // groups))


def row_groups(recipe: Recipe, start: int, stop: int) -> Iterator[pa.Table]:
    """The inputs and outputs of the rows from `start` to `stop` that pass the filter."""
    needed = list(recipe.columns)
    if recipe.min_occupancy and "resident_occupancy" not in needed:
        needed.append("resident_occupancy")
    schema = schema_of(recipe)

    def rows(given: Mapping[str, NDArray[Any]]) -> pa.Table:
        inputs = {key: Input(values, True) for key, values in given.items()}
        table = results(Kernels.on(recipe.target, inputs), needed, recipe.policy)
        swept = [from_numpy(values) for values in given.values()]
        kept = pa.Table.from_arrays(swept + table.columns[: len(recipe.columns)], schema=schema)
        if not recipe.min_occupancy:
            return kept
        return kept.filter(table["resident_occupancy"].to_numpy() >= recipe.min_occupancy)

    return map(rows, recipe.grid.chunks(_starts(start, stop)))


def open_writer(sink: pa.NativeFile, schema: pa.Schema) -> pq.ParquetWriter:
    # Measured per column (docs/benchmarks.md): zstd finds the runs in plain integers at a
    # quarter of the cost of a dictionary. Statistics would cost 5% for each column.
    text = [name for name in schema.names if name in OUTPUTS and OUTPUTS[name].labels]
    return pq.ParquetWriter(
        sink,
        schema,
        use_dictionary=text,
        column_encoding={field.name: "PLAIN" for field in schema if field.name not in text},
        write_statistics=False,
        compression="zstd",
        compression_level=1,
        write_batch_size=ROW_GROUP,
        max_rows_per_page=ROW_GROUP,
        store_schema=False,  # so that every reader sees `limited_by` as plain text
    )


def write_part(
    part: Part, storage: FileSystem, root: str, on_rows: Callable[[int], object] | None = None
) -> int:
    """Returns the rows computed. `on_rows` hears of each row group, and may raise to stop."""
    paths = [f"{root}/{path}" for path in part.paths]
    drafts = [draft_of(path) for path in paths]
    try:
        _encode(part, storage, drafts[0], on_rows)
        # Copies, not links: rewriting one target's file in place must not change another's.
        for draft, path in zip(drafts[1:], paths[1:], strict=True):
            storage.copy_file(drafts[0], draft)
            storage.move(draft, path)
            if on_rows:
                on_rows(0)
        storage.move(drafts[0], paths[0])
    except BaseException:
        for draft in drafts:
            with suppress(OSError):
                storage.delete_file(draft)
        raise
    return (part.stop - part.start) * len(paths)


def _encode(
    part: Part, storage: FileSystem, path: str, on_rows: Callable[[int], object] | None
) -> None:
    schema = schema_of(part.recipe)
    with storage.open_output_stream(path) as sink, open_writer(sink, schema) as writer:
        writer.add_key_value_metadata({METADATA_KEY: part.metadata})
        starts = _starts(part.start, part.stop)
        tables = row_groups(part.recipe, part.start, part.stop)
        for start in starts:
            if len(table := next(tables)):
                writer.write_table(table)
            del table  # so that the next group gets this one's memory, which is still cached
            if on_rows:
                on_rows(min(starts.step, part.stop - start) * len(part.paths))
