"""One target's whole launchable space, as boxes within which nothing changes."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.facts import Target
from occsweep.kernel.columns import INPUTS
from occsweep.spaces.blocks import figures_on
from occsweep.spaces.steps import step_ends

AXES = ("wg_size", "vgprs", "sgprs", "lds")
VALUES = ("occupancy", "workgroups", "resident_occupancy")
Columns = dict[str, NDArray[Any]]


def boxes(target: Target) -> pa.Table:
    ends = {axis: step_ends(target, axis, INPUTS[axis].limit(target.hardware)) for axis in AXES}
    values = figures_on(target, ends, VALUES)
    cells = np.nonzero(values["workgroups"])
    found: Columns = {}
    for axis, index in zip(AXES, cells, strict=True):
        starts = [INPUTS[axis].lowest, *(end + 1 for end in ends[axis][:-1])]
        found[f"{axis}_from"] = np.array(starts, np.int32)[index]
        found[f"{axis}_to"] = np.array(ends[axis], np.int32)[index]
    found |= {name: grid[cells] for name, grid in values.items()}
    for axis in reversed(AXES):
        found = _merge(found, axis)
    return pa.table(found).sort_by([(f"{axis}_from", "ascending") for axis in AXES])


def _merge(found: Columns, axis: str) -> Columns:
    """Join boxes that touch along `axis` and agree in everything else."""
    start, end = f"{axis}_from", f"{axis}_to"
    others = [name for name in found if name not in (start, end)]
    order = np.lexsort([found[name] for name in (start, *others)])
    found = {name: column[order] for name, column in found.items()}
    joins = found[start][1:] == found[end][:-1] + 1
    for name in others:
        joins &= found[name][1:] == found[name][:-1]
    first, last = np.append(True, ~joins), np.append(~joins, True)
    return {name: column[last if name == end else first] for name, column in found.items()}
