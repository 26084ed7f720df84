"""The counts of a sweep's rows per target, occupancy and limiter, without the rows."""

from bisect import bisect_right
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.arrow.files import PathLike, check_folder, check_output, write_table
from occsweep.kernel import Kernel, kernel_for_shape
from occsweep.kernel.columns import LABELS
from occsweep.sweeps import axes
from occsweep.sweeps.grid import Grid
from occsweep.sweeps.plan import Plan, Recipe
from occsweep.sweeps.writer import row_groups

_LIMITERS = LABELS["limited_by"]
_SCHEMA = pa.schema(
    {"target": pa.string(), "occupancy": pa.int32(), "limited_by": pa.string(), "rows": pa.int64()}
)


def summarize(plan: Plan, out: PathLike | None) -> pa.Table:
    if out is not None:
        if "://" in str(out):
            raise ValueError("a summary is written to a local file, not to a URI")
        if not Path(out).suffix or Path(out).is_dir():
            check_folder(out)
            out = Path(out, "summary.parquet")
        check_output(out)
    rows = []
    for recipe, group in plan.groups:
        counts = _count(recipe)
        rows += [
            (target.name, int(occupancy), _LIMITERS[limiter], int(counts[occupancy, limiter]))
            for target in group
            for occupancy, limiter in np.argwhere(counts)
        ]
    table = pa.Table.from_pylist([dict(zip(_SCHEMA.names, r, strict=True)) for r in rows], _SCHEMA)
    if out is not None:
        write_table(out, table)
    return table


def _count(recipe: Recipe) -> NDArray[np.int64]:
    """Occupancy is a step function, so one value stands for all on its step, with their weight."""
    kernel = kernel_for_shape(*recipe.shape)
    values = recipe.grid.values
    # An axis whose effect depends on another's value has no steps of its own.
    tied = {"vgprs": "agprs", "wg_size": "wg_min"}
    steps = {
        key: _one_per_step(kernel, key, values[key])
        for key in ("wg_size", "vgprs", "sgprs", "lds")
        if key in values and tied.get(key) not in values
    }
    grid = Grid(values | {key: kept for key, (kept, _) in steps.items()})
    counts = np.zeros((recipe.shape[0].max_waves + 1, len(_LIMITERS)), np.int64)
    reduced = replace(recipe, grid=grid, columns=("occupancy", "limited_by"))
    for table in row_groups(reduced, 0, grid.rows):
        weights = np.ones(len(table), np.int64)
        for key, (kept, weight) in steps.items():
            weights *= weight[np.searchsorted(kept, table[key].to_numpy())]
        limiters = table["limited_by"].combine_chunks().indices.to_numpy()
        cells = table["occupancy"].to_numpy() * len(_LIMITERS) + limiters
        np.add.at(counts.reshape(-1), cells, weights)
    return counts


def _one_per_step(
    kernel: Kernel, column: str, values: axes.Values
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    ends = np.unique(
        [0, *(bisect_right(values, step) for step in kernel.steps(column)), len(values)]
    )
    return axes.take(values, ends[:-1]), np.diff(ends)
