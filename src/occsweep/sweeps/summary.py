"""The counts of a sweep's rows per target, occupancy and limiter, without the rows."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.grids.steps import steps_of
from occsweep.kernel.columns import OUTPUTS
from occsweep.rows.arrays import to_numpy
from occsweep.rows.files import PathLike, check_folder, check_output, write_table
from occsweep.rows.inputs import Input
from occsweep.sweeps.plan import Plan
from occsweep.sweeps.recipe import Recipe

_CHUNK = 1 << 18
_LIMITERS = OUTPUTS["limited_by"].labels
_SCHEMA = pa.schema(
    {"target": pa.string(), "occupancy": pa.int32(), "limited_by": pa.string(), "rows": pa.int64()}
)


def summarize(plan: Plan, out: PathLike | None) -> pa.Table:
    if out is not None:
        if "://" in str(out):
            raise ValueError("a summary is written to a local file, not to a URI")
        out = os.path.expanduser(out)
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
    """One value stands for all on its step, with their weight."""
    steps = steps_of(recipe.target, recipe.grid)
    grid = recipe.grid.with_axes({name: each.ends for name, each in steps.items()})
    counts = np.zeros((recipe.target.max_waves + 1, len(_LIMITERS)), np.int64)
    for given in grid.chunks(range(0, grid.rows, _CHUNK)):
        inputs = {name: Input(values, True) for name, values in given.items()}
        table = recipe.results(inputs, ("occupancy", "limited_by"))
        weights = np.ones(len(table), np.int64)
        for name, (ends, lengths) in steps.items():
            weights *= lengths[np.searchsorted(ends, given[name])]
        if recipe.min_occupancy:
            weights[~recipe.passes(inputs)] = 0
        limiters = to_numpy(table["limited_by"].chunk(0).indices)
        cells = to_numpy(table["occupancy"].chunk(0)) * len(_LIMITERS) + limiters
        np.add.at(counts.reshape(-1), cells, weights)
    return counts
