"""`prune` and `why_pruned`, for candidates that are already listed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep import facts
from occsweep.arrow.bulk import compute
from occsweep.arrow.inputs import Input, checked
from occsweep.facts import TargetLike
from occsweep.kernel import kernel_for
from occsweep.kernel.advice import why_blocked
from occsweep.kernel.columns import NONE, REQUEST_INPUTS
from occsweep.tuners.verdict import Columns, best_residency, check_inputs, gather, wanted

Candidates = TypeVar("Candidates")
Take = Callable[[NDArray[np.intp]], Any]


def _take(values: Any, rows: NDArray[np.intp]) -> Any:
    if hasattr(values, "take"):  # Arrow, NumPy and pandas
        return values.take(rows)
    if hasattr(values, "to_arrow"):  # Polars
        return values[rows]
    kept = [values[row] for row in rows.tolist()]
    return tuple(kept) if isinstance(values, tuple) else kept


def _open(candidates: Any) -> tuple[Columns, Take]:
    """The candidates' columns, and how to make the same kind of thing from some of their rows."""
    if isinstance(candidates, Mapping):
        lengths = {}
        for name, values in candidates.items():
            if isinstance(values, str) or not hasattr(values, "__len__"):
                raise TypeError(f"the column {name!r} is {values!r}, and not an array or a list")
            lengths[name] = len(values)
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"the columns differ in length: {lengths}; for the axes of a space, use prune_space"
            )
        columns = Columns(
            list(candidates), candidates.__getitem__, max(lengths.values(), default=0)
        )
        return columns, lambda rows: {k: _take(v, rows) for k, v in candidates.items()}
    if isinstance(candidates, Sequence) and all(isinstance(row, Mapping) for row in candidates):
        names = list({name: None for row in candidates for name in row})
        columns = Columns(
            names, lambda name: [row.get(name) for row in candidates], len(candidates)
        )
    elif hasattr(candidates, "columns") and hasattr(candidates, "__len__"):
        names = list(getattr(candidates, "column_names", candidates.columns))
        columns = Columns(names, candidates.__getitem__, len(candidates))
    else:
        raise TypeError(
            "candidates must be an Arrow table, a pandas or Polars frame, a dict of arrays or a"
            f" list of dicts, not {type(candidates).__name__}"
        )
    return columns, lambda rows: _take(candidates, rows)


def prune(
    target: TargetLike,
    candidates: Candidates,
    min_occupancy: int = 1,
    *,
    llvm: int | None = None,
    **inputs: Any,
) -> Candidates:
    """The candidates that can launch with a `resident_occupancy` of at least `min_occupancy`.

    Each input (`wg_size`, `vgprs`, `lds`, ...) is a column's name, a number or a function of
    the columns; by default, the column of its own name. What is unknown never prunes.
    """
    chip, least, specs = (
        facts.target(target, llvm=llvm),
        wanted(min_occupancy),
        check_inputs(inputs),
    )
    columns, take = _open(candidates)
    best = (
        best_residency(chip, gather(columns, specs), columns.rows) if columns.rows else np.zeros(0)
    )
    kept: Candidates = take(np.flatnonzero(best >= least))
    return kept


def why_pruned(
    target: TargetLike,
    candidates: Any,
    min_occupancy: int = 1,
    *,
    llvm: int | None = None,
    **inputs: Any,
) -> pa.Table:
    """For each candidate: `kept`, its best `resident_occupancy`, and the `reason` if dropped."""
    chip, least, specs = (
        facts.target(target, llvm=llvm),
        wanted(min_occupancy),
        check_inputs(inputs),
    )
    columns, _ = _open(candidates)
    given = gather(columns, specs) if columns.rows else {}
    best = best_residency(chip, given, columns.rows)
    reasons = np.full(columns.rows, None)
    if (best < least).any():
        causes = _causes(chip, given, columns.rows, least)
        for row in np.flatnonzero(best < least):
            below = f"resident occupancy is {best[row]}, below {least}, for its {causes[row]}"
            reasons[row] = below if best[row] else f"cannot launch: {causes[row]}"
    return pa.table(
        {
            "kept": best >= least,
            "resident_occupancy": best,
            "reason": pa.array(reasons, pa.string()),
        }
    )


def _causes(chip: facts.Target, given: Mapping[str, Input], rows: int, least: int) -> list[str]:
    """Why each row cannot launch, or else which of its inputs are each too much alone."""
    sizes = {key: given[key] for key in ("wg_size", "wg_min") if key in given}
    smallest = np.full(rows, NONE, np.int32)
    for key, size in sizes.items():
        smallest = np.where(checked(key, size) == NONE, smallest, checked(key, size))
    plain = {k: v for k, v in given.items() if k not in (*sizes, *REQUEST_INPUTS)}
    # If the smallest size cannot launch, none can.
    plain["wg_size"] = Input(np.maximum(smallest, 1), True)
    blocked = compute(kernel_for(chip), plain, ["blocked_by"])["blocked_by"].to_pylist()

    def falls_short(*keys: str) -> NDArray[np.bool_]:
        return best_residency(chip, sizes | {k: given[k] for k in keys if k in given}, rows) < least

    by_size = falls_short()
    alone = {
        "VGPRs": falls_short("vgprs", "agprs"),
        "SGPRs": falls_short("sgprs"),
        "LDS": falls_short("lds"),
        "waves-per-eu request": falls_short(*REQUEST_INPUTS),
    }
    phrases = {name: why_blocked(chip, name) for name in set(blocked) if name}

    def cause(row: int) -> str:
        if blocked[row] or by_size[row]:
            return phrases.get(blocked[row], "workgroup size")
        return " and ".join(k for k, short in alone.items() if short[row]) or "resources together"

    return [cause(row) for row in range(rows)]
