"""Hardware facts and LLVM releases as axes."""

from collections.abc import Container, Iterator, Mapping
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from occsweep.errors import BadType
from occsweep.facts import Target
from occsweep.facts.what_ifs import CHANGEABLE, varied
from occsweep.rows.targets import RowTargets
from occsweep.spaces.axes import Axis
from occsweep.spaces.space import Columns, Points

MAX_VARIANTS = 1 << 16
VARIABLE = (*CHANGEABLE, "llvm")
# The axis of a grid that numbers the variants. No axis of the user's can have this name.
VARIANT = "#variant"
_AT_ONCE = 32  # each variant has a table of up to a few MB in the kernel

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


def every_change(variation: Variation) -> Iterator[dict[str, Any]]:
    """Each point of the product, with the last fact fastest."""
    for values in product(*variation.values()):
        yield dict(zip(variation, values, strict=True))


def variant(target: Target, changes: Mapping[str, Any]) -> Target:
    try:
        return varied(target, changes)
    except ValueError as error:
        stated = ", ".join(f"{fact}={value}" for fact, value in changes.items())
        raise ValueError(f"{target} with {stated} is impossible: {error}") from None


def fact_fields(variation: Variation, other_columns: Container[str] = ()) -> list[pa.Field]:
    """A column for each varied fact. Only `agprs` can clash, since an input has that name too."""
    return [
        pa.field(
            f"{fact}_kind" if fact in other_columns else fact,
            pa.string() if fact == "agprs" else pa.int32(),
            nullable=False,
        )
        for fact in variation
    ]


class Variants(NamedTuple):
    """A target's variants, numbered as `every_change` gives them. With no facts there is one."""

    target: Target
    variation: Variation

    @property
    def total(self) -> int:
        return prod(map(len, self.variation.values()))

    def each(self) -> Iterator[Target]:
        return (variant(self.target, changes) for changes in every_change(self.variation))

    def positions(self, numbers: Any) -> dict[str, Any]:
        """For each fact, where in its axis the variants with these numbers lie."""
        if not self.variation:
            return {}
        found = np.unravel_index(numbers, tuple(map(len, self.variation.values())))
        return dict(zip(self.variation, found, strict=True))

    def changes(self, number: int) -> dict[str, Any]:
        return {fact: self.variation[fact][at] for fact, at in self.positions(number).items()}

    def runs(self, columns: Columns, length: int) -> Iterator[Points]:
        """Rows whose `VARIANT` column ascends, in runs of few enough variants to hold at once."""
        numbers = columns.get(VARIANT, 0)
        if isinstance(numbers, int) or not length:
            only = variant(self.target, self.changes(numbers if isinstance(numbers, int) else 0))
            yield Points(columns, RowTargets((only,)), length)
            return
        start = 0
        while start < length:
            first = int(numbers[start])
            stop = int(np.searchsorted(numbers, first + _AT_ONCE))
            present = range(first, int(numbers[stop - 1]) + 1)
            targets = tuple(variant(self.target, self.changes(number)) for number in present)
            run = {k: v if isinstance(v, int) else v[start:stop] for k, v in columns.items()}
            yield Points(run, RowTargets(targets, numbers[start:stop] - first), stop - start)
            start = stop
