"""Occupancy is a step function, so one value of an input can stand for all on its step.

That holds for the outputs that are `stepwise` (kernel/columns.py).
"""

from bisect import bisect_right
from collections.abc import Container, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import Target
from occsweep.kernel import kernel_for
from occsweep.kernel.columns import INPUTS
from occsweep.spaces import axes
from occsweep.spaces.axes import Numbers
from occsweep.spaces.grid import Grid
from occsweep.spaces.sheet import Sheet
from occsweep.spaces.variants import Variants

# The inputs that have steps. Two have none of their own beside the input that they are coupled
# to: VGPRs count in one total with AGPRs, and a size is valid only from its `wg_min` up.
_COUPLED_TO = {"wg_size": "wg_min", "vgprs": "agprs", "sgprs": None, "lds": None}


class Steps(NamedTuple):
    """An ascending axis, cut wherever an output can change."""

    ends: NDArray[np.int32]  # the last value on each step
    lengths: NDArray[np.int64]  # how many values lie on it


def _has_steps(name: str, given: Container[str]) -> bool:
    """Whether the axis `name` has steps of its own, beside the other inputs that are `given`."""
    if name not in _COUPLED_TO:
        return False
    partner = _COUPLED_TO[name]
    return partner is None or partner not in given


def _steps(targets: Iterable[Target], name: str, values: Numbers) -> Steps:
    ends = {step for target in targets for step in kernel_for(target).steps(name)}
    bounds = np.unique([0, *(bisect_right(values, end) for end in ends), len(values)])
    return Steps(axes.take(values, bounds[1:] - 1), np.diff(bounds))


def steps_of(variants: Variants, grid: Grid, sheet: Sheet) -> dict[str, Steps]:
    """The steps of each axis that has some, cut wherever any variant has one.

    A formula can tell any two values apart, so an axis that one reads has no steps.
    """
    given, read = {*grid.values, *sheet.formulas}, sheet.names_read
    return {
        name: _steps(variants.each(), name, values)
        for name, values in grid.values.items()
        if _has_steps(name, given) and name not in read
    }


def step_ends(target: Target, name: str, top: int) -> list[int]:
    """The last value on each step of an input's whole range, as far as `top`."""
    ends: list[int] = _steps([target], name, range(INPUTS[name].lowest, top + 1)).ends.tolist()
    return ends
