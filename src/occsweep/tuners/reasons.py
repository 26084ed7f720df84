"""Why candidates are dropped, in words."""

import numpy as np
from numpy.typing import NDArray

from occsweep.kernel.advice import why_blocked
from occsweep.kernel.columns import NONE, REQUEST_INPUTS
from occsweep.spaces.buffers import spread
from occsweep.spaces.conditions import best_occupancy
from occsweep.spaces.points import Points

_SIZES = ("wg_size", "wg_min")
_RESOURCES = {
    "VGPRs": ("vgprs", "agprs"),
    "SGPRs": ("sgprs",),
    "LDS": ("lds",),
    "waves-per-eu request": REQUEST_INPUTS,
}


def shortfalls(points: Points) -> list[str]:
    """For points below their space's `min_occupancy`: what blocks each, or is too much alone."""
    space, least = points.space, points.space.min_occupancy

    def figures(keys: tuple[str, ...]) -> NDArray[np.int32]:
        return spread(best_occupancy(points, (*_SIZES, *keys)).data, points.shape)

    best = figures(tuple(key for keys in _RESOURCES.values() for key in keys))
    by_size = figures(()) < least
    by_resource = {name: figures(keys) < least for name, keys in _RESOURCES.items()}
    blocked = list(zip(spread(points.variant(), points.shape), _blocked_by(points), strict=True))
    phrases = {(n, x): why_blocked(space.variants.each[n], x) for n, x in set(blocked) if x}

    def reason(row: int) -> str:
        culprits = [name for name, is_short in by_resource.items() if is_short[row]]
        cause = "workgroup size" if by_size[row] else " and ".join(culprits) or "resources together"
        number, blocker = blocked[row]
        cause = phrases[number, blocker] if blocker else cause
        if best[row] == 0:
            return f"cannot launch: {cause}"
        return f"resident occupancy is {best[row]}, below {least}, for its {cause}"

    return [reason(row) for row in range(points.count)]


def _blocked_by(points: Points) -> list[str | None]:
    """If the smallest size cannot launch, none can."""
    inputs, smallest = points.inputs()[0], np.ones(1, np.int32)
    for key in _SIZES:
        if key in inputs:
            smallest = np.where(inputs[key] == NONE, smallest, inputs[key])
    counts = {key: inputs[key] for key in ("vgprs", "agprs", "sgprs", "lds") if key in inputs}
    table, _ = points.run(counts | {"wg_size": smallest}, ["blocked_by"], points.shape)
    blocked: list[str | None] = table["blocked_by"].to_pylist()
    return blocked
