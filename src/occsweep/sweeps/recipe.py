"""All that decides the rows of the targets that share one shape."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from occsweep.facts import Facts, Target
from occsweep.facts.records import values_of
from occsweep.kernel.columns import INPUTS, OUTPUTS, Policy
from occsweep.rows.arrays import to_numpy
from occsweep.rows.route import results
from occsweep.spaces import axes
from occsweep.spaces.grid import Grid
from occsweep.spaces.sheet import WHERE, Sheet
from occsweep.spaces.space import Columns, Points, completed
from occsweep.spaces.steps import Steps, steps_of
from occsweep.spaces.variants import VARIANT, Variants
from occsweep.sweeps.grid import ORDER
from occsweep.sweeps.layout import Layout, lay_out

FORMAT_VERSION = 2
_TRIED_ROWS = 1 << 16


@dataclass(frozen=True)
class Recipe:
    variants: Variants  # of any one of those targets
    grid: Grid
    sheet: Sheet
    columns: tuple[str, ...]
    policy: Policy
    min_occupancy: int

    @property
    def target(self) -> Target:
        return self.variants.target

    @property
    def may_drop_rows(self) -> bool:
        may_be_reversed = "wg_min" in self.swept and bool(self.sheet.formulas)
        return self.min_occupancy > 0 or WHERE in self.sheet.formulas or may_be_reversed

    @cached_property
    def swept(self) -> list[str]:
        """The columns that tell the rows apart, after those of the varied facts."""
        named = [name for name in self.grid.values if name not in (*INPUTS, VARIANT)]
        given = {*self.grid.values, *self.sheet.formulas}
        return named + [key for key in ORDER if key in given]

    def kept(self, columns: Columns, length: int) -> tuple[Columns, int]:
        """Of some rows of the grid, those that pass the filters, with their formulas' columns."""
        if not (self.sheet.formulas or self.min_occupancy):
            return columns, length
        runs = [self._kept(points) for points in self.variants.runs(columns, length)]
        if len(runs) == 1:
            return runs[0].columns, runs[0].length
        joined = dict(runs[0].columns)
        for name, values in joined.items():
            if not isinstance(values, int):
                joined[name] = np.concatenate([run.columns[name] for run in runs])
        return joined, sum(run.length for run in runs)

    def _kept(self, points: Points) -> Points:
        points = completed(points, self.sheet)
        if not self.min_occupancy:
            return points
        resident = results(points.kernels, ["resident_occupancy"], self.policy)[0]
        return points.where(to_numpy(resident.chunk(0)) >= self.min_occupancy)

    def outputs(self, columns: Columns, length: int, names: Sequence[str]) -> dict[str, pa.Array]:
        runs = self.variants.runs(columns, length)
        table = pa.concat_tables(results(run.kernels, names, self.policy) for run in runs)
        whole = table.combine_chunks()
        return {name: whole[name].chunk(0) for name in names}

    def try_formulas(self) -> None:
        """On the first rows, so that most faulty formulas fail before anything is written."""
        if self.sheet.formulas:
            length = min(self.grid.rows, _TRIED_ROWS)
            self.kept(next(self.grid.chunks(range(0, length, length))), length)

    @cached_property
    def steps(self) -> dict[str, Steps]:
        return steps_of(self.variants, self.grid, self.sheet)

    @cached_property
    def layout(self) -> Layout:
        starts = {name: np.cumsum(each.lengths[:-1]).tolist() for name, each in self.steps.items()}
        return lay_out(self.grid, starts, sum(not OUTPUTS[name].stepwise for name in self.columns))

    @cached_property
    def described(self) -> dict[str, Any]:
        swept = {name: values for name, values in self.grid.values.items() if name != VARIANT}
        # These keys are there only where they are used, and so leave other sweeps' identity alone.
        optional = {
            "formulas": {key: each.normal_text for key, each in self.sheet.formulas.items()},
            "vary": [[fact, values] for fact, values in self.variants.variation.items()],
            "named_axes": [name for name in swept if name not in INPUTS],
        }
        return {
            "format_version": FORMAT_VERSION,
            "llvm": self.target.llvm,
            "facts": values_of(self.target),
            "hardware": values_of(self.target.hardware),
            "axes": {name: axes.spell(values) for name, values in swept.items()},
            "columns": self.columns,
            "policy": self.policy,
            "min_occupancy": self.min_occupancy,
            **{key: value for key, value in optional.items() if value},
        }

    @cached_property
    def essentials(self) -> dict[str, Any]:
        """The description without the facts that are at their defaults.

        A new fact has a default that means "as before", and so leaves other sweeps' identity alone.
        """
        facts = {"facts": _stated(self.target), "hardware": _stated(self.target.hardware)}
        return self.described | facts


def _stated(facts: Facts) -> dict[str, Any]:
    values = values_of(facts)
    return {f.name: values[f.name] for f in fields(Facts) if values[f.name] != f.default}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def identity(groups: Sequence[tuple[Any, Sequence[Target]]]) -> str:
    """A digest of a whole sweep, from a description for each group of targets."""
    digests = [(digest(described), group) for described, group in groups]
    return digest({target.name: each for each, group in digests for target in group})
