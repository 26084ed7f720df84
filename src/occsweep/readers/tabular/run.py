"""`annotate`: a table again, with the output columns added."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep import facts
from occsweep.arrow.bulk import compute, output_schema
from occsweep.arrow.files import PathLike, check_output, write_file
from occsweep.arrow.inputs import Input
from occsweep.facts import MAX_VALUE, Target, TargetLike
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import INPUTS, LABELS, NONE, choose_columns, is_relaxed
from occsweep.kernel.values import BadValue, check_value
from occsweep.readers.tabular import cells, names, profilers
from occsweep.readers.tabular.sources import Chunk, Source, open_table
from occsweep.readers.tabular.targets import RowTargets
from occsweep.text import printable

Arrays = dict[str, NDArray[np.int32]]
_MAIN_INPUTS = ("wg_size", "vgprs", "agprs", "sgprs", "lds")


def annotate(table: PathLike, *, out: PathLike | None = None, **options: Any) -> pa.Table | None:
    """A CSV, TSV or Parquet table with the output columns added; streamed to `out` if given.

    The options are `target`, `column` (a dict like {"vgprs": "Regs"}), `columns`, `dynamic_lds`,
    `prefix`, `policy`, `llvm`, and `note`, a function that is told which columns were used.
    """
    if out is not None:
        check_output(out, [table])
    with annotating(table, **options) as (schema, tables):
        if out is None:
            return pa.concat_tables([schema.empty_table(), *tables])
        write_file(out, schema, tables)
    return None


@contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(printable(f"{path}: {error}")) from None


@contextmanager
def annotating(
    table: PathLike,
    *,
    target: TargetLike | None = None,
    column: Mapping[str, str] | None = None,
    columns: str | Iterable[str] | None = None,
    dynamic_lds: int = 0,
    prefix: str = "",
    policy: str = "llvm",
    llvm: int | None = None,
    what_ifs: Sequence[Target] = (),
    note: Callable[[str], object] = lambda message: None,
) -> Iterator[tuple[pa.Schema, Iterator[pa.Table]]]:
    """The schema of the annotated table, and its rows in pieces."""
    given = None if target is None else facts.target(target, llvm=llvm)
    extra = check_value("dynamic_lds", dynamic_lds)
    relaxed = is_relaxed(policy)
    with ExitStack() as stack:
        with _naming(table):
            source = stack.enter_context(
                open_table(os.fspath(table), names.vocabulary(column or {}))
            )
            header = source.schema.names
            used, near_misses = names.match_columns(header, column or {})
            targets = RowTargets(
                Path(table), header, used.pop("target", None), given, llvm, what_ifs
            )
            job = _Job(source, used, targets, choose_columns(columns, used), extra, relaxed, prefix)
        note(printable(job.description()))
        for key, name in sorted(near_misses.items()):
            message = (
                f"{key} is left out; if the column {name!r} holds it, add --column {key}={name}"
            )
            warnings.warn(printable(message), stacklevel=1)

        def tables() -> Iterator[pa.Table]:
            with _naming(table):
                yield from map(job.annotated, source.chunks)

        yield job.schema, tables()


class _Job:
    def __init__(
        self,
        source: Source,
        used: Mapping[str, list[int]],
        targets: RowTargets,
        columns: tuple[str, ...],
        dynamic_lds: int,
        relaxed: bool,
        prefix: str,
    ) -> None:
        self.header, self.used, self.targets = source.schema.names, used, targets
        self.columns, self.dynamic_lds, self.relaxed = columns, dynamic_lds, relaxed
        self.halved_vgprs: bool | None = None
        self.said_doubled = False
        self.schema = source.schema
        for field in output_schema(columns):
            if prefix + field.name in self.header:
                raise ValueError(
                    f"it already has a column {prefix + field.name!r}; name the new ones apart"
                    " with --prefix new_, or leave that one out with --columns"
                )
            kind = pa.string() if field.name in LABELS else field.type
            self.schema = self.schema.append(pa.field(prefix + field.name, kind))

    def _name(self, key: str) -> str:
        return "*".join(self.header[index].strip() for index in self.used[key])

    def description(self) -> str:
        used = ", ".join(f"{key}={self._name(key)}" for key in INPUTS if key in self.used)
        text = f"columns used: {used}; {self.targets.origin}"
        if absent := [key for key in _MAIN_INPUTS if key not in self.used]:
            text += f"; not found, so no limit: {', '.join(absent)}"
        static = "lds" in self.used and names.normal(self._name("lds")) == "lds_block_size"
        if static and not self.dynamic_lds:
            text += "; rocprofv3 records only static LDS, so add the rest with --dynamic-lds"
        return text

    def annotated(self, chunk: Chunk) -> pa.Table:
        try:
            results = self._results(chunk.table)
        except BadValue as error:
            name = self._name(error.column) if error.column in self.used else error.column
            row = chunk.numbers[error.row or 0]
            raise ValueError(f"row {row}, column {name!r}: {error.problem}") from None
        return pa.Table.from_arrays([*chunk.table.columns, *results.columns], schema=self.schema)

    def _results(self, table: pa.Table) -> pa.Table:
        inputs = {key: self._input(key, table) for key in self.used}
        if self.dynamic_lds:
            static = np.maximum(inputs.get("lds", np.zeros(len(table), np.int32)), 0)
            inputs["lds"] = _capped(static.astype(np.int64) + self.dynamic_lds)
        if self.halved_vgprs is None and len(table):
            self.halved_vgprs = "vgprs" in inputs and profilers.has_halved_vgprs(
                self.header, inputs["vgprs"]
            )
        pieces, places = [output_schema(self.columns).empty_table()], [np.arange(0)]
        for target, rows in self.targets.split(table):
            try:
                pieces.append(self._evaluate(target, {k: v[rows] for k, v in inputs.items()}))
            except BadValue as error:
                raise BadValue(error.column, int(rows[error.row or 0]), error.problem) from None
            places.append(rows)
        results = pa.concat_tables(pieces)
        return results if len(pieces) <= 2 else results.take(np.argsort(np.concatenate(places)))

    def _input(self, key: str, table: pa.Table) -> NDArray[np.int32]:
        first, *others = (self._cells(key, table, index) for index in self.used[key])
        for factor in others:  # an empty Y or Z is 1
            first = np.where(first == NONE, NONE, _capped(first.astype(np.int64) * abs(factor)))
        return first

    def _cells(self, key: str, table: pa.Table, index: int) -> NDArray[np.int32]:
        try:
            return cells.numbers(key, table.column(index))
        except BadValue as error:
            raise BadValue(self.header[index].strip(), error.row, error.problem) from None

    def _evaluate(self, target: Target, inputs: Arrays) -> pa.Table:
        if "sgprs" in inputs and names.is_profilers("sgprs", self._name("sgprs")):
            inputs["sgprs"] = profilers.usable_sgprs(inputs["sgprs"], target)
        if self.halved_vgprs and target.agprs == "unified":
            if not self.said_doubled:
                self.said_doubled = True
                warnings.warn(
                    f"this rocprof version shows half the VGPRs on {target}; they are doubled here",
                    stacklevel=1,
                )
            inputs["vgprs"] = np.maximum(_capped(inputs["vgprs"].astype(np.int64) * 2), NONE)
        ready = {key: Input(values, True) for key, values in inputs.items()}
        return compute(kernel_for(target), ready, self.columns, self.relaxed)


def _capped(values: NDArray[np.int64]) -> NDArray[np.int32]:
    """Anything so large is beyond the hardware, and gives the same result."""
    return np.minimum(values, MAX_VALUE).astype(np.int32)
