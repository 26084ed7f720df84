"""From a profiler's or a user's table to chunks of kernels, with what the table leaves open."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa

from occsweep import facts
from occsweep.errors import BadType, BadValue
from occsweep.facts import MAX_VALUE, Target, TargetLike
from occsweep.kernel.columns import INPUTS, NONE
from occsweep.kernel.values import check_value
from occsweep.rows.ranges import Doubts
from occsweep.rows.route import Kernels
from occsweep.rows.targets import RowTargets
from occsweep.sources.tables import cells, skews
from occsweep.sources.tables import header as names
from occsweep.sources.tables.doubts import with_doubts
from occsweep.sources.tables.formats import TableLike, open_table, path_of
from occsweep.sources.tables.gpus import TargetFinder, changed, stated_wave_size
from occsweep.sources.tables.layouts import layout_of
from occsweep.sources.tables.records import Chunk, Source, placing
from occsweep.sources.tables.skews import Counts, Range, Rows, VgprCounts, capped
from occsweep.text import printable

_MAIN_INPUTS = ("wg_size", "vgprs", "sgprs", "lds")
Columns = Mapping[int, pa.ChunkedArray]


class TableOptions(NamedTuple):
    """What the caller knows of a table; `annotate` describes each."""

    target: Target | None = None
    column: Mapping[str, str] = {}
    dynamic_lds: int | None = None
    wave_size: int | None = None
    vgpr_counts: VgprCounts | None = None
    llvm: int | None = None
    what_ifs: Sequence[Target] = ()

    @classmethod
    def of(
        cls,
        target: TargetLike | None,
        column: Mapping[str, str] | None,
        dynamic_lds: int | None,
        wave_size: int | None,
        vgpr_counts: VgprCounts | None,
        llvm: int | None,
    ) -> "TableOptions":
        """From the keywords of a public function."""
        chosen = None if target is None else facts.target(target, llvm=llvm)
        size = stated_wave_size(target) if wave_size is None else wave_size
        return cls(chosen, column or {}, dynamic_lds, size, vgpr_counts, llvm)

    def checked(self) -> "TableOptions":
        if self.wave_size not in (None, 32, 64):
            raise ValueError(f"`wave_size=` must be 32 or 64, not {self.wave_size!r}")
        if self.vgpr_counts not in (None, *get_args(VgprCounts)):
            raise ValueError(f"`vgpr_counts=` must be 'full' or 'halved', not {self.vgpr_counts!r}")
        if self.dynamic_lds is None:
            return self
        return self._replace(dynamic_lds=check_value("dynamic_lds", self.dynamic_lds))


class KernelChunk(NamedTuple):
    table: pa.Table
    # An open count has its least value. An open wave size is 32, though 64 can be the better one.
    kernels: Kernels
    doubts: Doubts


@contextmanager
def open_kernels(table: TableLike, options: TableOptions) -> Iterator["TableReader"]:
    path, options = path_of(table), options.checked()
    with ExitStack() as stack:
        with naming(path):
            source = stack.enter_context(open_table(table, names.vocabulary(options.column)))
            reader = TableReader(path, source, options)
        yield reader


@contextmanager
def naming(path: Path | None) -> Iterator[None]:
    """Put the file's name before an error."""
    try:
        yield
    except (ValueError, BadType, OSError, pa.ArrowException) as error:
        if path is None or (isinstance(error, OSError) and error.filename):
            raise
        raise ValueError(printable(f"{path}: {error}")) from None


class TableReader:
    def __init__(self, path: Path | None, source: Source, options: TableOptions) -> None:
        self._path, self._source, self._options = path, source, options
        self.schema, self._header = source.schema, source.schema.names
        # For each input, and "target" and "wave_size", the columns whose product it is.
        self.used, self._near_misses = names.match_columns(self._header, options.column)
        self._names = {
            key: "*".join(self._header[index].strip() for index in indices)
            for key, indices in self.used.items()
        }
        self._layout = layout_of(self._header, self.used)
        self._targets = TargetFinder(
            path,
            self._header,
            self.used["target"][0] if "target" in self.used else None,
            options.target,
            options.llvm,
            options.what_ifs,
            self._layout.is_profile,
        )
        # By the `Agent_Id` cell in lower case, or under "" where the profile has one GPU.
        self.agents = source.agents or self._targets.agents
        self._evidence = skews.VgprEvidence(self._layout, options.vgpr_counts)
        if self._evidence.is_needed(self._targets.possible_gpus()):
            self._survey()

    def _survey(self) -> None:
        """A first pass, over only the columns that show how the VGPRs were counted."""
        indices = [*self.used["vgprs"], *self.used.get("agprs", [])]
        if self._targets.column is not None:
            indices.append(self._targets.column)
        wanted, loaded = [self._header[index] for index in indices], self._source.loaded_kernels
        if loaded is not None and set(wanted) <= set(loaded.column_names):
            chunks = iter([Chunk(loaded.select(wanted), np.arange(len(loaded)))])
        else:
            chunks = self._source.read(indices)
        for chunk in (chunk for chunk in chunks if len(chunk.table)):
            columns = dict(zip(indices, chunk.table.columns, strict=True))
            with placing(chunk, self._names):
                counts = (self._input(key, columns) for key in ("vgprs", "agprs"))
                self._evidence.weigh(self._gpus(columns), *counts)

    def description(self) -> str:
        """Which columns are used, and what would settle those that leave an input open."""
        keys = [key for key in (*INPUTS, "wave_size") if key in self.used]
        used = ", ".join(f"{key}={self._names[key]}" for key in keys)
        parts = [f"columns used: {used}", self._targets.origin]
        if absent := [key for key in _MAIN_INPUTS if key not in self.used]:
            parts.append(f"not found: {', '.join(absent)}")
        if finding := self._evidence.finding():
            parts.append(finding)
        is_static, dynamic = self._layout.lds_may_be_static, self._options.dynamic_lds
        if is_static and dynamic is None:
            parts.append("rocprofv3 records only static LDS, so give the rest with `dynamic_lds=`")
        if dynamic and self._layout.is_profile and "lds" in self.used and not is_static:
            parts.append("`dynamic_lds=` is added to LDS that already has the dynamic part")
        return printable("; ".join(parts))

    def warn_of_near_misses(self) -> None:
        for key, name in sorted(self._near_misses.items()):
            advice = f"if the column {name!r} holds it, add `column={{'{key}': '{name}'}}`"
            warnings.warn(printable(f"{key} is left out; {advice}"), stacklevel=1)

    def chunks(self) -> Iterator[KernelChunk]:
        """The table's rows in order. No chunk is empty, and every kernel in it is valid."""
        indices = {index for each in self.used.values() for index in each}
        if self._targets.column is not None:
            indices.add(self._targets.column)
        with naming(self._path):
            for chunk in (chunk for chunk in self._source.read(None) if len(chunk.table)):
                with placing(chunk, self._names):
                    read = self._kernels({index: chunk.table.column(index) for index in indices})
                yield KernelChunk(chunk.table, *read)

    def _gpus(self, columns: Columns) -> RowTargets:
        index = self._targets.column
        return self._targets.gpus(None if index is None else columns[index])

    def _input(self, key: str, columns: Columns) -> Counts:
        if key not in self.used:
            return np.full(len(next(iter(columns.values()))), NONE, np.int32)
        first, *others = (self._cells(key, columns, index) for index in self.used[key])
        for factor in others:
            product = first.astype(np.int64) * np.where(factor == NONE, 1, factor)
            first = np.where(first == NONE, NONE, capped(product))
        return first

    def _cells(self, key: str, columns: Columns, index: int) -> Counts:
        try:
            return cells.numbers(key, columns[index])
        except BadValue as error:
            raise BadValue(self._header[index].strip(), error.row, error.problem) from None

    def _kernels(self, columns: Columns) -> tuple[Kernels, Doubts]:
        wanted = (key for key in INPUTS if key in self.used or key in (*_MAIN_INPUTS, "agprs"))
        values = {key: self._input(key, columns) for key in wanted}
        gpus = self._gpus(columns)
        targets, open_waves = self._in_wave_size(gpus, columns, values["vgprs"])

        vgprs, values["agprs"] = self._evidence.totals(gpus, values["vgprs"], values["agprs"])
        if "agprs" in self._near_misses:  # so the count may not be the total
            has_agprs = targets.each(lambda target: target.agprs != "none")
            vgprs = vgprs._replace(most=capped(np.where(has_agprs, MAX_VALUE, vgprs.most)))
        sgprs = values["sgprs"]
        if self._layout.has_descriptor_sgprs:
            sgprs = skews.usable_sgprs(sgprs, targets)
        lds = skews.lds_range(self._layout, values["lds"], self._options.dynamic_lds, targets)
        ranges = {"vgprs": vgprs, "sgprs": Range(sgprs, sgprs), "lds": lds}
        return with_doubts(targets, values, ranges, open_waves)

    def _in_wave_size(
        self, gpus: RowTargets, columns: Columns, vgprs: Counts
    ) -> tuple[RowTargets, Rows]:
        """Each row's target in its wave size, and the rows whose wave size is not known."""
        targets, layout, told = self._targets.asked(gpus), self._layout, self._options.wave_size
        if not (layout.is_profile or told or "wave_size" in self.used):
            return targets, np.zeros(len(vgprs), bool)
        has_choice = np.broadcast_to(targets.each(facts.has_wgp_mode), len(vgprs))
        if not has_choice.any():
            return targets, has_choice
        sizes = self._input("wave_size", columns)
        if (bad := has_choice & ~np.isin(sizes, [NONE, 32, 64])).any():
            raise BadValue("wave_size", int(bad.argmax()), f"{sizes[bad][0]} is neither 32 nor 64")
        if layout.wave32_may_be_filler:
            sizes = np.where(sizes == 32, NONE, sizes)
        if told:
            sizes = np.where(sizes == NONE, told, sizes)
        elif layout.has_descriptor_vgprs and not layout.is_old_v1:
            shown = gpus.each(facts.has_wgp_mode) & skews.is_wave64(vgprs)
            sizes = np.where((sizes == NONE) & shown, 64, sizes)
        for size in (32, 64):
            in_size = partial(facts.target, wave_size=size)
            targets = changed(targets, has_choice & (sizes == size), in_size)
        # A what-if target has only the wave size that it was declared with.
        is_default = targets.each(lambda target: target.wave_size == 32 and not target.base)
        return targets, has_choice & (sizes == NONE) & is_default & layout.is_profile
