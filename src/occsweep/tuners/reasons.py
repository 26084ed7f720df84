"""Why candidates are dropped, in words."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import Target
from occsweep.kernel.advice import why_blocked
from occsweep.kernel.columns import NONE, REQUEST_INPUTS
from occsweep.rows.inputs import Input, checked
from occsweep.rows.route import Kernels, results
from occsweep.tuners.verdict import best_residency

_RESOURCES = {
    "VGPRs": ("vgprs", "agprs"),
    "SGPRs": ("sgprs",),
    "LDS": ("lds",),
    "waves-per-eu request": REQUEST_INPUTS,
}


def reasons(
    target: Target, inputs: Mapping[str, Input], best: NDArray[np.int32], least: int
) -> list[str | None]:
    """For each candidate whose `best` is below `least`: what blocks it, or is too much alone."""
    rows = len(best)
    sizes = {key: inputs[key] for key in ("wg_size", "wg_min") if key in inputs}
    blocked = _blocked_by(target, inputs, rows)

    def falls_short(keys: tuple[str, ...]) -> NDArray[np.bool_]:
        alone = sizes | {key: inputs[key] for key in keys if key in inputs}
        return best_residency(target, alone, rows) < least

    by_size = falls_short(())
    by_resource = {name: falls_short(keys) for name, keys in _RESOURCES.items()}
    phrases = {name: why_blocked(target, name) for name in set(blocked) if name}

    def reason(row: int) -> str:
        if blocker := blocked[row]:
            cause = phrases[blocker]
        elif by_size[row]:
            cause = "workgroup size"
        else:
            culprits = [name for name, short in by_resource.items() if short[row]]
            cause = " and ".join(culprits) or "resources together"
        if best[row] == 0:
            return f"cannot launch: {cause}"
        return f"resident occupancy is {best[row]}, below {least}, for its {cause}"

    return [reason(row) if short else None for row, short in enumerate(best < least)]


def _blocked_by(target: Target, inputs: Mapping[str, Input], rows: int) -> list[str | None]:
    """If the smallest size cannot launch, none can."""
    smallest = np.ones(rows, np.int32)
    for key in ("wg_size", "wg_min"):
        if key in inputs:
            size = checked(key, inputs[key])
            smallest = np.where(size == NONE, smallest, size)
    counts = {key: inputs[key] for key in ("vgprs", "agprs", "sgprs", "lds") if key in inputs}
    kernels = Kernels.on(target, counts | {"wg_size": Input(smallest, checked=True)})
    blocked: list[str | None] = results(kernels, ["blocked_by"])["blocked_by"].to_pylist()
    return blocked
