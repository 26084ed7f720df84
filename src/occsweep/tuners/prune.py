"""`prune` and `why_pruned` for listed candidates, and `prune_space` for the product of axes."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from occsweep import facts
from occsweep.errors import BadValue
from occsweep.facts import TargetLike
from occsweep.grids.axes import verbatim
from occsweep.grids.grid import Grid
from occsweep.kernel.values import named_inputs
from occsweep.tuners.candidates import of_columns, open_candidates
from occsweep.tuners.reasons import reasons
from occsweep.tuners.verdict import Spec, best_residency, gather, wanted

Listed = TypeVar("Listed")


def prune(
    target: TargetLike,
    candidates: Listed,
    min_occupancy: int = 1,
    *,
    wg_size: Spec = None,
    wg_min: Spec = None,
    vgprs: Spec = None,
    agprs: Spec = None,
    sgprs: Spec = None,
    lds: Spec = None,
    waves_per_eu_min: Spec = None,
    waves_per_eu_max: Spec = None,
    per_candidate: bool = False,
    llvm: int | None = None,
) -> Listed:
    """The candidates that can launch, unchanged and in the same kind of container.

    Parameters
    ----------
    target
        A name, such as "gfx942" or "MI300X", or a `Target`.
    candidates
        An Arrow table, a pandas or Polars frame, a dict of arrays, or a list of dicts,
        dataclasses, named tuples or `triton.Config`.
    min_occupancy
        Also drop those with a lower `resident_occupancy`.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        The inputs of `occupancy`. Each is a column's name, a number or a function of the
        columns; by default, the column of its own name. What is unknown never prunes.
    per_candidate
        The functions are written for one candidate, and not for whole NumPy columns.
    llvm
        The release whose rule for waves-per-eu requests applies; by default the newest.

    Examples
    --------
    >>> tiles = [{"tile": (128, 64), "dtype": "fp32"}, {"tile": (256, 128), "dtype": "fp32"}]
    >>> def lds(c):
    ...     return c["tile"][0] * c["tile"][1] * (4 if "fp32" in c["dtype"] else 2)
    >>> occsweep.prune("gfx942", tiles, lds=lds, per_candidate=True)
    [{'tile': (128, 64), 'dtype': 'fp32'}]
    """
    chip, least = facts.target(target, llvm=llvm), wanted(min_occupancy)
    specs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    listed = open_candidates(candidates, chip)
    inputs = gather(listed, specs, per_candidate) if listed.rows else {}
    kept: Listed = listed.keep(np.flatnonzero(best_residency(chip, inputs, listed.rows) >= least))
    return kept


def why_pruned(
    target: TargetLike,
    candidates: object,
    min_occupancy: int = 1,
    *,
    wg_size: Spec = None,
    wg_min: Spec = None,
    vgprs: Spec = None,
    agprs: Spec = None,
    sgprs: Spec = None,
    lds: Spec = None,
    waves_per_eu_min: Spec = None,
    waves_per_eu_max: Spec = None,
    per_candidate: bool = False,
    llvm: int | None = None,
) -> pa.Table:
    """For each candidate: `kept`, its best `resident_occupancy`, and the `reason` if dropped.

    Parameters
    ----------
    target, candidates, min_occupancy, per_candidate, llvm
        As in `prune`.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        As in `prune`.

    Examples
    --------
    >>> occsweep.why_pruned("gfx942", {"lds": [1024, 70000]})["reason"].to_pylist()
    [None, 'cannot launch: more than 65536 bytes of LDS']
    """
    chip, least = facts.target(target, llvm=llvm), wanted(min_occupancy)
    specs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    listed = open_candidates(candidates, chip)
    inputs = gather(listed, specs, per_candidate) if listed.rows else {}
    best = best_residency(chip, inputs, listed.rows)
    why = pa.array(reasons(chip, inputs, best, least), pa.string())
    return pa.table({"kept": best >= least, "resident_occupancy": best, "reason": why})


def prune_space(
    target: TargetLike,
    axes: Mapping[str, Any],
    min_occupancy: int = 1,
    *,
    wg_size: Spec = None,
    wg_min: Spec = None,
    vgprs: Spec = None,
    agprs: Spec = None,
    sgprs: Spec = None,
    lds: Spec = None,
    waves_per_eu_min: Spec = None,
    waves_per_eu_max: Spec = None,
    per_candidate: bool = False,
    chunk_rows: int = 1 << 17,
    llvm: int | None = None,
) -> Iterator[pa.Table]:
    """The survivors of `prune` on a product of axes, as tables, none of them empty.

    They come in the order of `itertools.product`, and the whole space is never built.

    Parameters
    ----------
    target, min_occupancy, per_candidate, llvm
        As in `prune`.
    axes
        Each axis by name: a list, a range or an array, or text like "0:max:1k".
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        As in `prune`, with the axes as the columns.
    chunk_rows
        The most rows in one table.

    Examples
    --------
    >>> space = occsweep.prune_space("gfx942", {"lds": "0:max:1k", "wg_size": [256]}, 8)
    >>> max(next(space)["lds"].to_pylist())
    8192
    """
    chip, least = facts.target(target, llvm=llvm), wanted(min_occupancy)
    specs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    if chunk_rows < 1:
        raise ValueError(f"`chunk_rows=` must be at least 1, not {chunk_rows}")
    if not axes:
        raise ValueError("the space has no axes")
    grid = Grid({name: verbatim(name, axis, chip) for name, axis in axes.items()})
    starts = range(0, grid.rows, chunk_rows)
    chunks = grid.chunks(starts)

    def survivors() -> Iterator[pa.Table]:
        for start, columns in zip(starts, chunks, strict=True):
            listed = of_columns(columns)
            try:
                inputs = gather(listed, specs, per_candidate)
                kept = np.flatnonzero(best_residency(chip, inputs, listed.rows) >= least)
            except BadValue as error:
                raise BadValue(error.column, start + (error.row or 0), error.problem) from None
            if len(kept):
                yield pa.table(listed.keep(kept))

    return survivors()
