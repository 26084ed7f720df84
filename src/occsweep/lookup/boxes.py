"""One target's whole launchable space, as boxes within which nothing changes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.arrow.bulk import evaluate
from occsweep.facts import Target
from occsweep.kernel import kernel_for

AXES = ("wg_size", "vgprs", "sgprs", "lds")
VALUES = ("occupancy", "workgroups", "resident_occupancy")
Columns = dict[str, NDArray[Any]]


def step_ends(target: Target, column: str, top: int) -> list[int]:
    """The last value of each step of an input, as far as `top`."""
    return [step for step in kernel_for(target).steps(column) if step < top] + [top]


def on_grid(target: Target, axes: Mapping[str, Sequence[int]], columns: Sequence[str]) -> Columns:
    """Output columns as arrays with one dimension for each axis."""
    grids = np.meshgrid(*axes.values(), indexing="ij")
    inputs: dict[str, Any] = {key: grid.ravel() for key, grid in zip(axes, grids, strict=True)}
    table = evaluate(target, **inputs, columns=columns, threads=1)
    return {name: table[name].to_numpy().reshape(grids[0].shape) for name in columns}


def boxes(target: Target) -> pa.Table:
    ends = {axis: step_ends(target, axis, target.limit(axis)) for axis in AXES}
    values = on_grid(target, ends, VALUES)
    cells = np.nonzero(values["workgroups"])
    found: Columns = {}
    for axis, index in zip(AXES, cells, strict=True):
        starts = [int(axis == "wg_size"), *(end + 1 for end in ends[axis][:-1])]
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
