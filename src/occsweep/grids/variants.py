"""Hardware facts and LLVM releases as axes."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np

from occsweep.errors import BadType
from occsweep.facts import Target
from occsweep.facts.what_ifs import CHANGEABLE, varied
from occsweep.grids.axes import Axis

MAX_VARIANTS = 1 << 16
VARIABLE = (*CHANGEABLE, "llvm")

Variation = dict[str, list[int] | list[str]]


def parse_vary(vary: Mapping[str, Any] | None, target: Target) -> Variation:
    """Each varied fact's distinct values, ascending."""
    if vary is not None and not isinstance(vary, Mapping):
        raise BadType(f"`vary=` must be a dict like {{'vgpr_file': [512, 768]}}, not {vary!r}")
    axes: dict[str, Any] = {}
    for fact, given in (vary or {}).items():
        if fact not in VARIABLE:
            raise ValueError(f"cannot vary {fact!r}; the facts are {', '.join(VARIABLE)}")
        axes[fact] = _words(given) if fact == "agprs" else Axis(fact, given).on(target)
    count = prod(map(len, axes.values()))
    if count > MAX_VARIANTS:
        raise ValueError(f"`vary=` makes {count:,} variants, over the limit of {MAX_VARIANTS:,}")
    return {fact: np.array(values).tolist() for fact, values in axes.items()}


def _words(given: Any) -> list[str]:
    items = given if isinstance(given, list | tuple) else [given]
    words = {word.strip() for item in items for word in str(item).split(",")}
    if not words:
        raise ValueError("agprs: the axis is empty")
    return sorted(words)


def variants_of(target: Target, variation: Variation) -> list[Target]:
    """One for each point of the product, the last fact fastest. Raises if any is impossible."""
    found = []
    for values in product(*variation.values()):
        changes = dict(zip(variation, values, strict=True))
        try:
            found.append(varied(target, changes))
        except ValueError as error:
            stated = ", ".join(f"{fact}={value}" for fact, value in changes.items())
            raise ValueError(f"{target} with {stated} is impossible: {error}") from None
    return found
