"""The real kernels of a study, from compiler output or from a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.facts import MAX_WG_SIZE, Target
from occsweep.kernel.columns import NONE
from occsweep.rows.ranges import Doubts
from occsweep.rows.route import Kernels
from occsweep.rows.targets import RowTargets
from occsweep.sources.compiled.table import Build, as_input, numbers, read_build
from occsweep.sources.saved import is_table, read_saved
from occsweep.sources.tables.formats import TableLike
from occsweep.sources.tables.reader import TableOptions, open_kernels


class Population(NamedTuple):
    labels: pa.Table  # the columns that say which kernel each row is
    kernels: Kernels
    doubts: Doubts
    is_unpadded: NDArray[np.bool_]  # whether a kernel's counts are below those that it allocates

    @property
    def target(self) -> Target:
        """For a piece from `read_populations`, whose kernels all have the same one."""
        return self.kernels.targets.distinct[0]

    def on(self, place: Callable[[Target], Target]) -> "Population":
        """The same kernels, with each target replaced."""

        def moved(kernels: Kernels) -> Kernels:
            distinct, codes = kernels.targets
            return Kernels(RowTargets(tuple(map(place, distinct)), codes), kernels.inputs)

        worst = {name: moved(each) for name, each in self.doubts.worst.items()}
        return self._replace(kernels=moved(self.kernels), doubts=self.doubts._replace(worst=worst))


class Reading(NamedTuple):
    options: TableOptions
    wg_size: int | None
    padded: bool  # keep the counts that are allocated, and not those that are used
    labelled: bool


def read_populations(sources: Sequence[Any], reading: Reading) -> list[Population]:
    """The kernels in `sources`, in pieces that each have one target."""
    options, found, compiled = reading.options, [], []
    for source in sources:
        if not is_table(source):
            compiled.append(source)
        elif reading.wg_size is not None:
            raise ValueError("`wg_size=` is for compiled kernels; a table has its own sizes")
        elif (saved := read_saved(source, options.llvm)) is not None:
            found.append(population_of(saved, reading.padded))
        else:
            found += _of_table(source, options, reading.labelled)
    if compiled:
        build = read_build(
            compiled,
            target=options.target,
            wg_size=reading.wg_size,
            dynamic_lds=options.dynamic_lds,
            llvm=options.llvm,
        )
        found.append(population_of(build, reading.padded))
    return [piece for each in found for piece in _by_target(each)]


def _by_target(whole: Population) -> Iterator[Population]:
    (worst, largest), codes = whole.doubts, whole.kernels.targets.codes
    codes = np.zeros(whole.kernels.rows, np.int32) if codes is None else codes
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        doubts = Doubts(
            {name: _only(each, rows) for name, each in worst.items()},
            None if largest is None or (largest[rows] == NONE).all() else largest[rows],
        )
        labels = whole.labels.take(rows) if whole.labels.num_columns else whole.labels
        yield Population(labels, _only(whole.kernels, rows), doubts, whole.is_unpadded[rows])


def _only(kernels: Kernels, rows: NDArray[np.intp]) -> Kernels:
    """Some rows, without the targets and AGPRs that none of them has."""
    (distinct, codes), inputs = kernels.take(rows)
    if codes is not None:
        used, renumbered = np.unique(codes, return_inverse=True)
        distinct = tuple(distinct[code] for code in used)
        codes = renumbered.astype(np.int32) if len(used) > 1 else None
    inputs = {k: v for k, v in inputs.items() if k != "agprs" or np.max(v.values) > 0}
    return Kernels(RowTargets(distinct, codes), inputs)


def population_of(build: Build, padded: bool) -> Population:
    table = build.table
    counts = {key: numbers(table[key]) for key in ("vgprs", "agprs", "sgprs")}
    is_padded = np.zeros(len(table), bool)
    if not padded:
        is_padded = table["padded"].fill_null(False).to_numpy()
        is_unified = build.launched.targets.each(lambda target: target.agprs == "unified")
        # The used count is a total, and padding goes to the architectural VGPRs.
        used = numbers(table["used_vgprs"]) - np.where(is_unified, counts["agprs"], 0)
        counts["vgprs"] = np.where(is_padded, np.clip(used, 0, counts["vgprs"]), counts["vgprs"])
        counts["sgprs"] = np.where(is_padded, numbers(table["used_sgprs"]), counts["sgprs"])
    changed = {key: as_input(values) for key, values in counts.items()}
    if build.doubts.largest_size is not None:
        # The most favourable size is not the same on other hardware.
        sizes = build.launched.inputs["wg_size"].values
        is_free = build.doubts.largest_size == MAX_WG_SIZE
        changed["wg_size"] = as_input(np.where(is_free, NONE, sizes))
    kernels = build.launched.with_inputs(changed)
    worst = {name: each.with_inputs(changed) for name, each in build.doubts.worst.items()}
    labels = table.select(["file", "kernel", "name"])
    for key in ("wg_size", "vgprs", "agprs", "sgprs", "lds"):
        values = np.asarray(kernels.inputs[key].values)
        labels = labels.append_column(key, pa.array(values, mask=values == NONE))
    return Population(labels, kernels, build.doubts._replace(worst=worst), is_padded)


def _of_table(source: TableLike, options: TableOptions, labelled: bool) -> list[Population]:
    found = []
    with open_kernels(source, options) as reader:
        reader.warn_of_near_misses()
        for table, kernels, doubts in reader.chunks():
            labels = table if labelled else pa.table({})
            found.append(Population(labels, kernels, doubts, np.zeros(len(table), bool)))
    return found
