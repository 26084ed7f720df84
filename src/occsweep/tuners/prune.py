"""`prune` and `why_pruned` for listed candidates, and `prune_space` for the product of axes."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from occsweep import facts
from occsweep.errors import BadValue
from occsweep.facts import Target, TargetLike
from occsweep.kernel.columns import ColumnChoice, choose_columns
from occsweep.kernel.values import named_inputs
from occsweep.rows.route import Kernels, plain_output_schema, results
from occsweep.rows.targets import RowTargets
from occsweep.spaces.axes import verbatim
from occsweep.spaces.grid import Grid
from occsweep.tuners.candidates import Candidates, of_columns, open_candidates, with_columns
from occsweep.tuners.reasons import reasons
from occsweep.tuners.resources import Judged, Resources
from occsweep.tuners.verdict import Spec, wanted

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
    where: str | None = None,
    columns: ColumnChoice = None,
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
        The inputs of `occupancy`. Each is a column's name, a number, a formula like "BM * BK * 2"
        or a function of the columns; by default, the column of its own name. What is unknown
        never prunes.
    where
        A formula; also drop the candidates for which it is false.
    columns
        Outputs to add to the survivors, as in `evaluate`. Objects then come back as dicts.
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
    judged = _judge(chip, listed, specs, where, per_candidate)
    passing = np.flatnonzero(judged.best >= least)
    kept: Listed = listed.keep(judged.numbers(passing))
    if columns is not None:
        kept = with_columns(kept, _outputs(chip, judged, passing, columns), chip)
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
    where: str | None = None,
    columns: ColumnChoice = None,
    per_candidate: bool = False,
    llvm: int | None = None,
) -> pa.Table:
    """For each candidate: `kept`, its best `resident_occupancy`, and the `reason` if dropped.

    Parameters
    ----------
    target, candidates, min_occupancy, where, columns, per_candidate, llvm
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
    judged = _judge(chip, listed, specs, where, per_candidate)
    every = np.arange(len(judged.best))
    why = pa.array(reasons(chip, judged.inputs, judged.best, least), pa.string())
    found = {"kept": judged.best >= least, "resident_occupancy": judged.best, "reason": why}
    if columns is not None:
        outputs = _outputs(chip, judged, every, columns)
        found |= {name: outputs[name] for name in outputs.column_names if name not in found}
    # Those that `where` drops are not judged, and so have nulls.
    places = np.full(listed.rows, -1)
    places[judged.numbers(every)] = every
    table = pa.table(found).take(pa.array(places, mask=places < 0))
    table = table.set_column(0, "kept", table["kept"].fill_null(False))
    why = pc.if_else(places < 0, f"fails the condition {where}", table["reason"])
    return table.set_column(2, "reason", why)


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
    where: str | None = None,
    columns: ColumnChoice = None,
    per_candidate: bool = False,
    chunk_rows: int = 1 << 17,
    llvm: int | None = None,
) -> Iterator[pa.Table]:
    """The survivors of `prune` on a product of axes, as tables, none of them empty.

    They come in the order of `itertools.product`, and the whole space is never built.

    Parameters
    ----------
    target, min_occupancy, where, columns, per_candidate, llvm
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
    resources = Resources(chip, list(axes), specs, where, per_candidate)

    def survivors() -> Iterator[pa.Table]:
        for start, chunk in zip(starts, chunks, strict=True):
            listed = of_columns(chunk)
            try:
                judged = resources.judge(listed)
            except BadValue as error:
                raise BadValue(error.column, start + (error.row or 0), error.problem) from None
            passing = np.flatnonzero(judged.best >= least)
            if not len(passing):
                continue
            kept = pa.table(listed.keep(judged.numbers(passing)))
            if columns is not None:
                kept = with_columns(kept, _outputs(chip, judged, passing, columns), chip)
            yield kept

    return survivors()


def _judge(
    target: Target,
    listed: Candidates,
    specs: Mapping[str, Spec],
    where: str | None,
    per_candidate: bool,
) -> Judged:
    if not listed.rows:  # an empty list has no columns for formulas to read
        return Judged(None, {}, np.zeros(0, np.int32))
    return Resources(target, listed.names, specs, where, per_candidate).judge(listed)


def _outputs(
    target: Target, judged: Judged, rows: NDArray[np.intp], columns: ColumnChoice
) -> pa.Table:
    chosen = choose_columns(columns, judged.inputs)
    every_row = RowTargets((target,), np.zeros(len(judged.best), np.int32))
    outputs = results(Kernels(every_row, judged.inputs).take(rows), chosen)
    return outputs.cast(plain_output_schema(chosen))
