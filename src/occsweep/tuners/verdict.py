"""The most resident occupancy that a candidate can have, given what is known of it."""

from collections.abc import Callable, Mapping, Sized
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import Target
from occsweep.kernel.columns import NONE, REQUEST_INPUTS
from occsweep.kernel.values import check_value
from occsweep.rows.inputs import Input, checked
from occsweep.rows.route import Kernels, results
from occsweep.tuners import functions

# A column's name, a formula, a number, a function of the candidates, or a value for each.
Spec = str | SupportsFloat | Callable[[Any], Any] | Sized | None


def wanted(min_occupancy: int) -> int:
    """What cannot launch is always dropped."""
    return max(check_value("min_occupancy", min_occupancy), 1)


def best_residency(target: Target, inputs: Mapping[str, Input], rows: int) -> NDArray[np.int32]:
    """A candidate with a range of sizes may be launched at any of them, so the best counts."""
    column = "resident_occupancy_max" if "wg_min" in inputs else "resident_occupancy"
    inputs = dict(inputs)
    # Whether a request is honored depends on the size, so it counts only where there is one size.
    for key in inputs.keys() & REQUEST_INPUTS:
        request = np.where(_has_one_size(inputs), checked(key, inputs[key]), NONE)
        inputs[key] = Input(np.broadcast_to(request, rows).astype(np.int32), checked=True)
    figures = results(Kernels.on(target, inputs), [column])[column].to_numpy()
    return np.broadcast_to(figures, rows)


def _has_one_size(inputs: Mapping[str, Input]) -> Any:
    top, bottom = (checked(k, inputs[k]) if k in inputs else NONE for k in ("wg_size", "wg_min"))
    return (top != NONE) & ((bottom == NONE) | (bottom == top))


def value_for(spec: Spec, params: Mapping[str, Any]) -> Any:
    """An input for one configuration, from a parameter's name, a function or a number."""
    if isinstance(spec, str):
        return functions.capped(params[spec])
    return functions.capped(spec(params) if callable(spec) else spec)
