"""From the rows of a profiler's or a user's table to a table of kernels."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.errors import BadValue
from occsweep.facts import MAX_VALUE, Target
from occsweep.kernel.columns import INPUTS, NONE
from occsweep.readers.tabular import cells, names, profilers
from occsweep.readers.tabular.sources import Chunk
from occsweep.readers.tabular.targets import TargetFinder
from occsweep.rows.inputs import Input
from occsweep.rows.route import Kernels
from occsweep.rows.targets import RowTargets
from occsweep.text import printable

_MAIN_INPUTS = ("wg_size", "vgprs", "agprs", "sgprs", "lds")


class TableReader:
    def __init__(
        self,
        path: Path | None,
        header: Sequence[str],
        column: Mapping[str, str],
        target: Target | None,
        llvm: int | None,
        what_ifs: Sequence[Target],
        dynamic_lds: int,
    ) -> None:
        self._header, self._dynamic_lds = header, dynamic_lds
        self.used, self._near_misses = names.match_columns(header, column)
        target_column = self.used.pop("target", None)
        self._targets = TargetFinder(path, header, target_column, target, llvm, what_ifs)
        self._halved_vgprs: bool | None = None

    def _name(self, key: str) -> str:
        return "*".join(self._header[index].strip() for index in self.used[key])

    def description(self) -> str:
        used = ", ".join(f"{key}={self._name(key)}" for key in INPUTS if key in self.used)
        text = f"columns used: {used}; {self._targets.origin}"
        if absent := [key for key in _MAIN_INPUTS if key not in self.used]:
            text += f"; not found, so no limit: {', '.join(absent)}"
        static = "lds" in self.used and names.normal(self._name("lds")) == "lds_block_size"
        if static and not self._dynamic_lds:
            text += "; rocprofv3 records only static LDS, so add the rest with `dynamic_lds=`"
        return text

    def warn_of_near_misses(self) -> None:
        for key, name in sorted(self._near_misses.items()):
            advice = f"if the column {name!r} holds it, add `column={{'{key}': '{name}'}}`"
            warnings.warn(printable(f"{key} is left out; {advice}"), stacklevel=1)

    @contextmanager
    def placing(self, chunk: Chunk) -> Iterator[None]:
        """Tell a bad value's place in the table's own terms."""
        try:
            yield
        except BadValue as error:
            name = self._name(error.column) if error.column in self.used else error.column
            row = chunk.numbers[error.row or 0]
            raise ValueError(f"row {row}, column {name!r}: {error.problem}") from None

    def kernels(self, table: pa.Table) -> Kernels:
        inputs = {key: self._input(key, table) for key in self.used}
        targets = self._targets.of(table)
        if self._dynamic_lds:
            static = np.maximum(inputs.get("lds", np.zeros(len(table), np.int32)), 0)
            inputs["lds"] = _capped(static.astype(np.int64) + self._dynamic_lds)
        if len(table) and "sgprs" in inputs and names.is_profilers("sgprs", self._name("sgprs")):
            most = targets.each(lambda target: target.hardware.max_sgprs)
            inputs["sgprs"] = profilers.usable_sgprs(inputs["sgprs"], most)
        if len(table) and "vgprs" in inputs:
            inputs["vgprs"] = self._unhalved(inputs["vgprs"], targets)
        return Kernels(targets, {k: Input(values, checked=True) for k, values in inputs.items()})

    def _input(self, key: str, table: pa.Table) -> NDArray[np.int32]:
        first, *others = (self._cells(key, table, index) for index in self.used[key])
        for factor in others:
            product = first.astype(np.int64) * np.where(factor == NONE, 1, factor)
            first = np.where(first == NONE, NONE, _capped(product))
        return first

    def _cells(self, key: str, table: pa.Table, index: int) -> NDArray[np.int32]:
        try:
            return cells.numbers(key, table.column(index))
        except BadValue as error:
            raise BadValue(self._header[index].strip(), error.row, error.problem) from None

    def _unhalved(self, vgprs: NDArray[np.int32], targets: RowTargets) -> NDArray[np.int32]:
        applies = targets.each(lambda target: target.agprs == "unified")
        if self._halved_vgprs is None:
            self._halved_vgprs = profilers.has_halved_vgprs(self._header, vgprs)
            if self._halved_vgprs and np.any(applies):
                message = "this rocprof version shows half the VGPRs; they are doubled here"
                warnings.warn(message, stacklevel=1)
        if not self._halved_vgprs:
            return vgprs
        return np.where(applies & (vgprs != NONE), _capped(vgprs.astype(np.int64) * 2), vgprs)


def _capped(values: NDArray[np.int64]) -> NDArray[np.int32]:
    """Anything so large is beyond the hardware, and gives the same result."""
    return np.minimum(values, MAX_VALUE).astype(np.int32)
