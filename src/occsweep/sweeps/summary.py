"""The counts of a sweep's rows per target, variant, occupancy and limiter, without the rows."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa

from occsweep.facts.records import BOUNDS
from occsweep.kernel.columns import OUTPUTS
from occsweep.rows.arrays import to_numpy
from occsweep.rows.files import PathLike, check_folder, check_output, write_table
from occsweep.spaces.variants import VARIANT, fact_fields
from occsweep.sweeps.plan import Plan
from occsweep.sweeps.recipe import Recipe

_CHUNK = 1 << 18
_LIMITERS = OUTPUTS["limited_by"].labels
_LEVELS = BOUNDS["max_waves"][1] + 1
_VARIANTS_IN_A_CHUNK = 1024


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
        counts = [
            (*recipe.variants.changes(variant).values(), occupancy, _LIMITERS[limiter], count)
            for (variant, occupancy, limiter), count in sorted(_count(recipe).items())
        ]
        rows += [(target.name, *each) for target in group for each in counts]
    schema = pa.schema([
        ("target", pa.string()),
        *fact_fields(plan.groups[0][0].variants.variation),
        ("occupancy", pa.int32()),
        ("limited_by", pa.string()),
        ("rows", pa.int64()),
    ])  # fmt: skip
    table = pa.Table.from_pylist([dict(zip(schema.names, r, strict=True)) for r in rows], schema)
    if out is not None:
        write_table(out, table)
    return table


def _count(recipe: Recipe) -> Counter[tuple[int, int, int]]:
    """The rows by variant, occupancy and limiter. One value stands for all on its step."""
    grid = recipe.grid.with_axes({name: each.ends for name, each in recipe.steps.items()})
    chunk = min(_CHUNK, _VARIANTS_IN_A_CHUNK * (grid.rows // recipe.variants.total))
    starts = range(0, grid.rows, chunk)
    found: Counter[tuple[int, int, int]] = Counter()
    for start, given in zip(starts, grid.chunks(starts), strict=True):
        columns, rows = recipe.kept(given, min(chunk, grid.rows - start))
        if not rows:
            continue
        outputs = recipe.outputs(columns, rows, ("occupancy", "limited_by"))
        weights = np.ones(rows, np.int64)
        for name, (ends, lengths) in recipe.steps.items():
            weights *= lengths[np.searchsorted(ends, columns[name])]
        variants = np.broadcast_to(columns.get(VARIANT, 0), rows)
        first = int(variants[0])
        counts = np.zeros((variants[-1] - first + 1, _LEVELS, len(_LIMITERS)), np.int64)
        limiters = to_numpy(outputs["limited_by"].indices)
        cells = variants - first, to_numpy(outputs["occupancy"]), limiters
        np.add.at(counts.reshape(-1), np.ravel_multi_index(cells, counts.shape), weights)
        for variant, occupancy, limiter in np.argwhere(counts).tolist():
            found[first + variant, occupancy, limiter] += int(counts[variant, occupancy, limiter])
    return found
