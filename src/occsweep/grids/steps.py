"""Occupancy is a step function, so one value of an input can stand for all on its step.

That holds for the outputs that are `stepwise` (kernel/columns.py).
"""

from bisect import bisect_right
from collections.abc import Container
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import Target
from occsweep.grids import axes
from occsweep.grids.axes import Numbers
from occsweep.grids.grid import Grid
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import INPUTS

# The inputs that have steps. Two have none of their own beside the input that they are coupled
# to: VGPRs count in one total with AGPRs, and a size is valid only from its `wg_min` up.
_COUPLED_TO = {"wg_size": "wg_min", "vgprs": "agprs", "sgprs": None, "lds": None}


class Steps(NamedTuple):
    """An ascending axis, cut wherever an output can change."""

    ends: NDArray[np.int32]  # the last value on each step
    lengths: NDArray[np.int64]  # how many values lie on it


def has_steps(name: str, given: Container[str]) -> bool:
    """Whether the axis `name` has steps of its own, beside the other inputs that are `given`."""
    if name not in _COUPLED_TO:
        return False
    partner = _COUPLED_TO[name]
    return partner is None or partner not in given


def steps_along(target: Target, name: str, values: Numbers) -> Steps:
    cuts = [bisect_right(values, step) for step in kernel_for(target).steps(name)]
    bounds = np.array(sorted({0, *cuts, len(values)}))
    return Steps(axes.take(values, bounds[1:] - 1), np.diff(bounds))


def steps_of(target: Target, grid: Grid) -> dict[str, Steps]:
    """The steps of each axis that has some."""
    return {
        name: steps_along(target, name, values)
        for name, values in grid.values.items()
        if has_steps(name, grid.values)
    }


def step_ends(target: Target, name: str, top: int) -> list[int]:
    """The last value on each step of an input's whole range, as far as `top`."""
    ends: list[int] = steps_along(target, name, range(INPUTS[name].lowest, top + 1)).ends.tolist()
    return ends
