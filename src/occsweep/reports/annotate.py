"""`annotate`: a table again, with the output columns added."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypedDict, Unpack, overload

import pyarrow as pa

from occsweep import facts
from occsweep.errors import BadType
from occsweep.facts import Target, TargetLike
from occsweep.kernel.columns import ColumnChoice, Policy, check_policy, choose_columns
from occsweep.kernel.values import check_value
from occsweep.readers.tabular.kernels import TableReader
from occsweep.readers.tabular.names import vocabulary
from occsweep.readers.tabular.sources import Chunk, TableLike, open_table, path_of
from occsweep.rows.files import PathLike, check_output, write_file
from occsweep.rows.route import plain_output_schema, results
from occsweep.text import printable


class AnnotateOptions(TypedDict, total=False):
    """The keywords that the overloads of `annotate` share."""

    target: TargetLike | None
    column: Mapping[str, str] | None
    columns: ColumnChoice
    dynamic_lds: int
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
    dynamic_lds: int = 0,
    prefix: str = "",
    policy: Policy = "llvm",
    llvm: int | None = None,
    note: Callable[[str], object] | None = None,
) -> pa.Table | None:
    """A table of kernels, with the output columns added after its own.

    Parameters
    ----------
    table
        A CSV, TSV or Parquet file, its content as bytes, or an Arrow, pandas or Polars table.
    out
        A .parquet, .csv, .tsv or .json file to stream the result to, in place of returning it.
    target
        The target of every row. By default a `target` column, or the profiler's file beside it.
    column
        The column that holds an input, where its name is not known: {"vgprs": "Regs"}.
    columns, policy, llvm
        As in `evaluate`.
    dynamic_lds
        LDS bytes to add to each row.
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
    """
    if out is not None:
        check_output(out, [table] if isinstance(table, str | os.PathLike) else [])
    with annotating(
        table,
        target=target,
        column=column,
        columns=columns,
        dynamic_lds=dynamic_lds,
        prefix=prefix,
        policy=policy,
        llvm=llvm,
        note=note,
    ) as (schema, tables):
        if out is None:
            return pa.concat_tables([schema.empty_table(), *tables])
        write_file(out, schema, tables)
    return None


@contextmanager
def _naming(table: Any) -> Iterator[None]:
    path = path_of(table)
    try:
        yield
    except (ValueError, BadType, OSError, pa.ArrowException) as error:
        if path is None or (isinstance(error, OSError) and error.filename):
            raise
        raise ValueError(printable(f"{path}: {error}")) from None


@contextmanager
def annotating(
    table: TableLike,
    *,
    target: TargetLike | None,
    column: Mapping[str, str] | None,
    columns: ColumnChoice,
    dynamic_lds: int,
    prefix: str,
    policy: Policy,
    llvm: int | None,
    note: Callable[[str], object] | None,
    what_ifs: Sequence[Target] = (),
) -> Iterator[tuple[pa.Schema, Iterator[pa.Table]]]:
    """The schema of the annotated table, and its rows in pieces."""
    given = None if target is None else facts.target(target, llvm=llvm)
    extra = check_value("dynamic_lds", dynamic_lds)
    check_policy(policy)
    with ExitStack() as stack:
        with _naming(table):
            source = stack.enter_context(open_table(table, vocabulary(column or {})))
            reader = TableReader(
                path_of(table), source.schema.names, column or {}, given, llvm, what_ifs, extra
            )
            chosen = choose_columns(columns, reader.used)
            schema = _with_outputs(source.schema, chosen, prefix)
        if note:
            note(printable(reader.description()))
        reader.warn_of_near_misses()

        def annotated(chunk: Chunk) -> pa.Table:
            with reader.placing(chunk):
                outputs = results(reader.kernels(chunk.table), chosen, policy)
            return pa.Table.from_arrays([*chunk.table.columns, *outputs.columns], schema=schema)

        def tables() -> Iterator[pa.Table]:
            with _naming(table):
                yield from map(annotated, source.chunks)

        yield schema, tables()


def _with_outputs(schema: pa.Schema, columns: tuple[str, ...], prefix: str) -> pa.Schema:
    for field in plain_output_schema(columns):
        if prefix + field.name in schema.names:
            raise ValueError(
                f"the table already has a column {prefix + field.name!r}; name the new ones apart"
                " with `prefix=`, or leave that one out with `columns=`"
            )
        schema = schema.append(field.with_name(prefix + field.name))
    return schema
