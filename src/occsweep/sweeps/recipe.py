"""All that decides the rows of the targets that share one shape."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from occsweep.facts import Facts, Target
from occsweep.facts.records import values_of
from occsweep.grids import axes
from occsweep.grids.grid import Grid
from occsweep.grids.steps import steps_of
from occsweep.kernel.columns import OUTPUTS, Policy
from occsweep.rows.arrays import to_numpy
from occsweep.rows.inputs import Input
from occsweep.rows.route import Kernels, results
from occsweep.sweeps.layout import Layout, lay_out

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Recipe:
    target: Target  # any one of them
    grid: Grid
    columns: tuple[str, ...]
    policy: Policy
    min_occupancy: int

    def results(self, inputs: Mapping[str, Input], columns: Sequence[str]) -> pa.Table:
        return results(Kernels.on(self.target, inputs), columns, self.policy)

    def passes(self, inputs: Mapping[str, Input]) -> NDArray[np.bool_]:
        """Which rows the filter keeps."""
        resident = self.results(inputs, ["resident_occupancy"])[0]
        return to_numpy(resident.chunk(0)) >= self.min_occupancy

    @cached_property
    def layout(self) -> Layout:
        steps = steps_of(self.target, self.grid)
        starts = {name: np.cumsum(each.lengths[:-1]).tolist() for name, each in steps.items()}
        return lay_out(self.grid, starts, sum(not OUTPUTS[name].stepwise for name in self.columns))

    @cached_property
    def described(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "llvm": self.target.llvm,
            "facts": values_of(self.target),
            "hardware": values_of(self.target.hardware),
            "axes": {key: axes.spell(values) for key, values in self.grid.values.items()},
            "columns": self.columns,
            "policy": self.policy,
            "min_occupancy": self.min_occupancy,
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
