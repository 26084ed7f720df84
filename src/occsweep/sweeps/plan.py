"""What a sweep will write: its parts, and the identity that tells it from other sweeps."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from occsweep.facts import Target, by_shape
from occsweep.kernel.columns import Policy
from occsweep.spaces.product import MAX_POINTS
from occsweep.spaces.space import Space
from occsweep.spaces.variants import Variants, Variation, variant
from occsweep.sweeps.grid import GridPlan
from occsweep.sweeps.recipe import Recipe, digest, identity
from occsweep.version import __version__

MAX_ROWS = 10**11


class Part(NamedTuple):
    """One file's worth of slabs, to be written for each of `targets`. Small enough to send."""

    recipe: Recipe
    number: int
    parts: int  # how many each of its targets has
    slabs: range
    sweep: str  # the sweep's identity
    content: str  # a digest of which rows it has, in which order
    targets: list[str]

    def rows(self, slabs: range | None = None) -> int:
        """The rows before any filter, over all its targets."""
        slabs, layout = slabs or self.slabs, self.recipe.layout
        return (layout.first_row(slabs.stop) - layout.first_row(slabs.start)) * len(self.targets)

    @property
    def stamp(self) -> str:
        own = {"parts": self.parts, "sweep": self.sweep, "content": self.content}
        return json.dumps(self.recipe.described | {"occsweep_version": __version__} | own)


class Plan:
    def __init__(
        self,
        targets: Iterable[Target],
        space: Space,
        variation: Variation,
        columns: tuple[str, ...],
        policy: Policy,
        min_occupancy: int,
        max_rows: int,
    ) -> None:
        groups = _alike(targets, variation)
        variants = [Variants(group[0], variation) for group in groups]
        grids = [GridPlan(space, each) for each in variants]
        fewest = 0
        for grid, group in zip(grids, groups, strict=True):
            fewest += grid.fewest_rows() * len(group)
        _check_size(fewest, max_rows, "at least ")
        self.groups = [
            (Recipe(each, grid.grid(), space.sheet, columns, policy, min_occupancy), group)
            for each, grid, group in zip(variants, grids, groups, strict=True)
        ]
        self.rows = sum(recipe.grid.rows * len(group) for recipe, group in self.groups)
        _check_size(self.rows, max_rows, "")
        for recipe, _ in self.groups:
            recipe.try_formulas()
        self.identity = identity([(recipe.essentials, group) for recipe, group in self.groups])

    def parts(self) -> Iterator[Part]:
        for recipe, group in self.groups:
            layout, names = recipe.layout, [target.name for target in group]
            order = digest([self.identity, min(names), list(layout.grid.values)])
            parts = layout.parts
            for number, slabs in enumerate(parts):
                rows = layout.first_row(slabs.start), layout.first_row(slabs.stop)
                content = digest([order, *rows])
                yield Part(recipe, number, len(parts), slabs, self.identity, content, names)


def _alike(targets: Iterable[Target], variation: Variation) -> list[list[Target]]:
    """Groups of targets that give the same rows, in every release that is varied."""
    groups = by_shape(targets)
    for release in variation.get("llvm", []):
        parted: dict[object, list[Target]] = {}
        for number, group in enumerate(groups):
            for target in group:
                shape = variant(target, {"llvm": release}).shape
                parted.setdefault((number, shape), []).append(target)
        groups = list(parted.values())
    return groups


def _check_size(rows: int, max_rows: int, qualifier: str) -> None:
    if rows > min(max_rows, MAX_POINTS):
        raise ValueError(
            f"the sweep has {qualifier}{rows:,} rows, over the limit of"
            f" {min(max_rows, MAX_POINTS):,}; use coarser axes, or raise `max_rows=`"
        )
