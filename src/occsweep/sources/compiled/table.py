"""From paths to a table of compiled kernels, and to what the route needs for their figures."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep import facts
from occsweep.facts import MAX_WG_SIZE, Target, TargetLike
from occsweep.facts.releases import check_release
from occsweep.kernel.columns import NONE
from occsweep.kernel.values import check_value
from occsweep.rows.inputs import Input
from occsweep.rows.ranges import Doubts
from occsweep.rows.route import Kernels, results
from occsweep.rows.targets import RowTargets, encode, resolve_targets
from occsweep.sources.compiled.choice import features_in
from occsweep.sources.compiled.printed import explained
from occsweep.sources.opener import FULL_SCHEMA, KERNEL_INPUTS, Reader, Source

Numbers = NDArray[np.int32]


def numbers(column: pa.ChunkedArray) -> Numbers:
    """An integer column, with NONE for null."""
    values: Numbers = column.fill_null(NONE).to_numpy()
    return values


def as_input(values: NDArray[Any]) -> Input:
    return Input(values.astype(np.int32), checked=True)


@dataclass(frozen=True)
class Build:
    """Compiled kernels, each with its launch on its target."""

    table: pa.Table  # in the reader's FULL_SCHEMA
    compiled: Kernels  # the inputs of the compiler's figures
    launched: Kernels  # the inputs of residency, at their most favourable where they are open
    doubts: Doubts  # about `launched`
    forbidden: NDArray[np.bool_]  # whether the kernel was not compiled for its launch size
    files: Sequence[str]  # all that were read

    @classmethod
    def on(cls, table: pa.Table, targets: RowTargets, files: Sequence[str] = ()) -> "Build":
        """The kernels of `table` on these targets, which need not be the ones that it names."""
        stated = Kernels(targets, {key: as_input(numbers(table[key])) for key in KERNEL_INPUTS})
        size, least, most = (numbers(table[k]) for k in ("wg_size", "min_wg_size", "max_wg_size"))
        forbidden = (most != NONE) & ((size < least) | (size > most))

        # A bound is taken as the size. Where it does not fit, the size may be any smaller one.
        fit = results(stated, ["launchable", "best_wg_size"])
        best = numbers(fit["best_wg_size"])
        is_range = numbers(table["wg_min"]) < size
        shrunk = is_range & ~fit["launchable"].to_numpy() & (best != NONE)
        largest = np.select([shrunk, size == NONE], [size, MAX_WG_SIZE], NONE).astype(np.int32)
        # A log's figure is the highest of any size that is allowed, but only from LLVM 20 on.
        printed_for = numbers(table["reported_wg_size"])
        held = (printed_for != NONE) & ~table["before_llvm_20"].to_numpy()
        # The route knows only one way to forbid a size: being above the hardware's limit.
        too_large = np.maximum(size, MAX_WG_SIZE + 1)
        launch = np.select([forbidden, shrunk, held], [too_large, best, printed_for], size)
        launched = stated.with_inputs({"wg_size": as_input(launch)})

        worst = {}
        if table["most_sgprs"].null_count < len(table):
            most_sgprs = np.maximum(numbers(table["most_sgprs"]), numbers(table["sgprs"]))
            worst["sgprs"] = launched.with_inputs({"sgprs": as_input(most_sgprs)})
        if (is_open := table["has_dynamic_lds"].to_numpy()).any():
            lds, limit = numbers(table["lds"]), targets.each(lambda t: t.hardware.lds_per_workgroup)
            most_lds = np.where(is_open, np.maximum(lds, limit), lds)
            worst["lds"] = launched.with_inputs({"lds": as_input(most_lds)})

        compiled = stated.with_inputs(
            {"wg_size": as_input(np.where(printed_for == NONE, size, printed_for))}
        )
        return cls(table, compiled, launched, Doubts(worst, largest), forbidden, files)


def read_build(
    *paths: Source | Iterable[Source],
    target: TargetLike | None = None,
    wg_size: int | None = None,
    dynamic_lds: int | None = None,
    llvm: int | None = None,
    on_error: Callable[[Exception], object] | None = None,
) -> Build:
    """The kernels in `paths`. The arguments are those of `inspect`."""
    sources = [
        source
        for item in paths
        for source in ([item] if isinstance(item, str | bytes | os.PathLike) else item)
    ]
    if not sources:
        raise ValueError("no path given")
    given = None if target is None else facts.target(target, llvm=llvm)
    release = given.llvm if given else check_release(llvm)
    size = None if wg_size is None else check_value("wg_size", wg_size)

    @cache
    def target_named(name: str) -> Target:
        if given and name in (given.base, given.name):
            return given
        return facts.target(name, llvm=release)

    reader = Reader(
        target=given,
        features=features_in(target.lower()) if isinstance(target, str) else None,
        target_named=target_named,
        wg_size=size,
        dynamic_lds=None if dynamic_lds is None else check_value("dynamic_lds", dynamic_lds),
        from_log=lambda found: explained(found, release, size),
    )
    tables = [FULL_SCHEMA.empty_table()]
    for source in sources:
        problems: list[Exception] = []
        tables += reader.tables(source, problems)
        for problem in problems:
            if on_error is None:
                raise problem
            on_error(problem)
    table = pa.concat_tables(tables)
    return Build.on(table, resolve_targets(*encode(table["target"]), target_named), reader.inputs)
