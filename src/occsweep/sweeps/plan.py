"""What a sweep will write: its parts, and the identity that tells it from other sweeps."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from occsweep.facts import Target, by_shape
from occsweep.facts.records import values_of
from occsweep.grids import axes
from occsweep.grids.grid import Grid
from occsweep.grids.product import MAX_POINTS
from occsweep.kernel.columns import Policy
from occsweep.sweeps.grid import fewest_rows, grid_for
from occsweep.version import __version__

FORMAT_VERSION = 1
MAX_ROWS = 10**11
MAX_PART_ROWS = 1 << 24


@dataclass(frozen=True)
class Recipe:
    """All that decides the rows of the targets that share one shape."""

    target: Target  # any one of them
    grid: Grid
    columns: tuple[str, ...]
    policy: Policy
    min_occupancy: int

    @property
    def parts(self) -> int:
        # The count must not depend on the machine, or a sweep could not resume on another.
        # Up to 64 parts are kept small, and their number even, to share well among threads.
        small = min(1 << ((self.grid.rows - 1) >> 21).bit_length(), 64)
        return max(small, -(-self.grid.rows // MAX_PART_ROWS))

    def describe(self) -> dict[str, Any]:
        # Sweeps without this key gave the residency of 1024 threads, and must not be resumed.
        unknown_size = {} if "wg_size" in self.grid.values else {"unknown_wg_size": "best"}
        return unknown_size | {
            "format_version": FORMAT_VERSION,
            "llvm": self.target.llvm,
            "facts": values_of(self.target),
            "hardware": values_of(self.target.hardware),
            "axes": {key: axes.spell(values) for key, values in self.grid.values.items()},
            "columns": self.columns,
            "policy": self.policy,
            "min_occupancy": self.min_occupancy,
            "parts": self.parts,
        }


class Part(NamedTuple):
    """One file's worth of rows, to be written for each of `paths`. Small enough to send."""

    recipe: Recipe
    start: int
    stop: int
    metadata: str
    paths: list[str]


class Plan:
    def __init__(
        self,
        targets: Iterable[Target],
        given: Mapping[str, Any],
        columns: tuple[str, ...],
        policy: Policy,
        min_occupancy: int,
        max_rows: int,
    ) -> None:
        parsed = {key: axes.Axis(key, axis) for key, axis in given.items()}
        groups = by_shape(targets)
        _check_size(sum(fewest_rows(parsed, g[0]) * len(g) for g in groups), max_rows, "at least ")

        def recipe_for(t: Target) -> Recipe:
            return Recipe(t, grid_for(parsed, t), columns, policy, min_occupancy)

        self.groups = [(recipe_for(group[0]), group) for group in groups]
        self.rows = sum(recipe.grid.rows * len(group) for recipe, group in self.groups)
        _check_size(self.rows, max_rows, "")
        self._described = [recipe.describe() for recipe, _ in self.groups]
        digests = {
            target.name: digest
            for (_, group), digest in zip(self.groups, map(_digest, self._described), strict=True)
            for target in group
        }
        self.identity = _digest(digests)

    def parts(self) -> Iterator[Part]:
        for (recipe, group), described in zip(self.groups, self._described, strict=True):
            stamp = {"occsweep_version": __version__, "sweep": self.identity}
            metadata = json.dumps(described | stamp)
            rows, count = recipe.grid.rows, recipe.parts
            digits = max(len(str(count)), 5)
            for index in range(count):
                paths = [f"target={target.name}/part-{index:0{digits}}.parquet" for target in group]
                yield Part(
                    recipe, rows * index // count, rows * (index + 1) // count, metadata, paths
                )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _check_size(rows: int, max_rows: int, qualifier: str) -> None:
    if rows > min(max_rows, MAX_POINTS):
        raise ValueError(
            f"the sweep has {qualifier}{rows:,} rows, over the limit of"
            f" {min(max_rows, MAX_POINTS):,}; use coarser axes, or raise `max_rows=`"
        )
