"""`annotate`: a table again, with the output columns added."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypedDict, Unpack, overload

import pyarrow as pa

from occsweep.facts import TargetLike
from occsweep.kernel.columns import ColumnChoice, Policy, check_policy
from occsweep.reports.figures import beside_unknown, bounded_results
from occsweep.rows.files import PathLike, check_output, write_file
from occsweep.rows.route import plain_output_schema
from occsweep.sources.tables.formats import TableLike, path_of
from occsweep.sources.tables.reader import KernelChunk, TableOptions, naming, open_kernels
from occsweep.sources.tables.sidecars import sidecar_files
from occsweep.sources.tables.skews import VgprCounts


class AnnotateOptions(TypedDict, total=False):
    """The keywords that the overloads of `annotate` share."""

    target: TargetLike | None
    column: Mapping[str, str] | None
    columns: ColumnChoice
    dynamic_lds: int | None
    wave_size: int | None
    vgpr_counts: VgprCounts | None
    prefix: str
    policy: Policy
    llvm: int | None
    note: Callable[[str], object] | None


@overload
def annotate(
    table: TableLike, *, out: None = None, **options: Unpack[AnnotateOptions]
) -> pa.Table: ...
@overload
def annotate(table: TableLike, *, out: PathLike, **options: Unpack[AnnotateOptions]) -> None: ...
def annotate(
    table: TableLike,
    *,
    out: PathLike | None = None,
    target: TargetLike | None = None,
    column: Mapping[str, str] | None = None,
    columns: ColumnChoice = None,
    dynamic_lds: int | None = None,
    wave_size: int | None = None,
    vgpr_counts: VgprCounts | None = None,
    prefix: str = "",
    policy: Policy = "llvm",
    llvm: int | None = None,
    note: Callable[[str], object] | None = None,
) -> pa.Table | None:
    """A table of kernels, with the output columns added after its own.

    The last column, `unknown`, is null where a row's figures are exact. Otherwise they are upper
    bounds, and it names the inputs that the table leaves open.

    Parameters
    ----------
    table
        A CSV, TSV or Parquet file, rocpd's database or rocprofv3's JSON; its content as bytes; or
        an Arrow, pandas or Polars table. Text may be gzipped.
    out
        A .parquet, .csv, .tsv or .json file to stream the result to, in place of returning it.
    target
        The target of every row. By default a `target` column, or the profiler's file beside it.
    column
        The column that holds an input, where its name is not known: {"vgprs": "Regs"}.
    columns, policy, llvm
        As in `evaluate`. `unknown` is added to any choice of columns.
    dynamic_lds
        LDS bytes to add to each row. 0 says that a profile's static LDS is all there is.
    wave_size
        32 or 64, for the rows of an RDNA target that do not record theirs.
    vgpr_counts
        "full" or "halved": how the profiler counted VGPRs. By default the table's evidence tells.
    prefix
        Text to put before each new column's name.
    note
        A function that is told which columns were used.

    Examples
    --------
    >>> import pyarrow
    >>> kernels = pyarrow.table({"target": ["MI300X", "gfx1100"], "vgprs": [96, 96]})
    >>> occsweep.annotate(kernels)["occupancy"].to_pylist()
    [5, 16]
    >>> occsweep.annotate(kernels)["unknown"].to_pylist()
    ['wg_size+lds', 'wg_size']
    """
    if out is not None:
        check_spares_inputs(out, table)
    options = TableOptions.of(target, column, dynamic_lds, wave_size, vgpr_counts, llvm)
    with annotating(table, options, columns, prefix, policy, note) as result:
        if out is None:
            return pa.concat_tables([result.schema.empty_table(), *result.tables])
        write_file(out, result.schema, result.tables)
    return None


def check_spares_inputs(out: PathLike, table: TableLike) -> None:
    path = path_of(table)
    check_output(out, [path, *sidecar_files(path)] if path else [])


class Annotated(NamedTuple):
    schema: pa.Schema
    tables: Iterator[pa.Table]
    # How many of the columns are the table's own, and which of those the figures come from.
    own: int
    used: set[int]


@contextmanager
def annotating(
    table: TableLike,
    options: TableOptions,
    columns: ColumnChoice,
    prefix: str,
    policy: Policy,
    note: Callable[[str], object] | None,
) -> Iterator[Annotated]:
    """The annotated table, in pieces."""
    check_policy(policy)
    with open_kernels(table, options) as reader:
        with naming(path_of(table)):
            chosen = beside_unknown(columns, reader.used)
            schema = _with_outputs(reader.schema, chosen, prefix)
        if note:
            note(reader.description())
        reader.warn_of_near_misses()

        def annotated(chunk: KernelChunk) -> pa.Table:
            outputs = bounded_results(chunk.kernels, chunk.doubts, chosen, policy)
            return pa.Table.from_arrays([*chunk.table.columns, *outputs.columns], schema=schema)

        used = {index for indices in reader.used.values() for index in indices}
        yield Annotated(schema, map(annotated, reader.chunks()), len(reader.schema), used)


def _with_outputs(schema: pa.Schema, columns: tuple[str, ...], prefix: str) -> pa.Schema:
    fields = [*plain_output_schema(columns), pa.field("unknown", pa.string())]
    fields = [field.with_name(prefix + field.name) for field in fields]
    taken = set(schema.names)
    for field in fields:
        if field.name in taken:
            advice = "name the new ones apart with `prefix=`"
            if field is not fields[-1]:
                advice += ", or leave that one out with `columns=`"
            raise ValueError(f"the table already has a column {field.name!r}; {advice}")
    return pa.schema([*schema, *fields], schema.metadata)
