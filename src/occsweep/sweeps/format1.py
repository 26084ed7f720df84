"""What it takes to recognise a sweep of format version 1. Its files are never added to."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

from occsweep.sweeps.plan import Plan
from occsweep.sweeps.recipe import Recipe, identity
from occsweep.sweeps.stamps import Stored

# A part that was being written, beside the finished ones.
DRAFT = re.compile(r"\.part-\d+\.[0-9a-f]{16}\.tmp")
# It listed these two facts even at their defaults.
_ALWAYS_LISTED = {"sgpr_steps": (), "flat_vgpr_limits": False}


def _parts(recipe: Recipe) -> int:
    small = min(1 << ((recipe.grid.rows - 1) >> 21).bit_length(), 64)
    return max(small, -(-recipe.grid.rows // (1 << 24)))


def _describe(recipe: Recipe) -> dict[str, Any]:
    facts = {key: _ALWAYS_LISTED | recipe.essentials[key] for key in ("facts", "hardware")}
    return recipe.essentials | facts | {"format_version": 1, "parts": _parts(recipe)}


def identity_of(plan: Plan) -> str:
    return identity([(_describe(recipe), group) for recipe, group in plan.groups])


def is_whole(plan: Plan, parts: Sequence[tuple[str, Stored]]) -> bool:
    """Whether these, each with its target's name, are all the parts of `plan` in this format."""
    if not parts or not all(part.stamp and part.stamp["format_version"] == 1 for _, part in parts):
        return False
    wanted = {target.name: _parts(recipe) for recipe, group in plan.groups for target in group}
    return Counter(name for name, _ in parts) == wanted


def warn_if_outdated(plan: Plan, name: str) -> None:
    if any("wg_size" not in recipe.grid.values for recipe, _ in plan.groups):
        warnings.warn(
            f"{name} holds this sweep in format 1, and is left as it is. With no wg_size axis, its"
            " residency is for workgroups of 1024 threads, and today's is for the most favourable"
            " size; `overwrite=True` writes today's rows",
            stacklevel=1,
        )
