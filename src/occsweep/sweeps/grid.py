"""The rows of one target's sweep, by number."""

from collections.abc import Iterator, Mapping
from functools import partial
from math import prod

import numpy as np
from numpy.typing import NDArray

from occsweep.arrow.product import Lookup, product_chunks
from occsweep.facts import MAX_WG_SIZE, Target
from occsweep.kernel.values import reversed_range
from occsweep.sweeps import axes
from occsweep.sweeps.axes import Axis, Values

# Slowest first. Of all orders, those with LDS or SGPRs fastest encode quickest and smallest.
ORDER = (
    "wg_size",
    "wg_min",
    "waves_per_eu_min",
    "waves_per_eu_max",
    "agprs",
    "vgprs",
    "sgprs",
    "lds",
)

STANDARD = {
    "wg_size": "32:max:32",
    "vgprs": "max/64:max:max/64",
    "sgprs": "0:96:16,max",
    "lds": "0:max:max/128",
}


def fewest_rows(given: Mapping[str, Axis], target: Target) -> int:
    """A lower bound on the rows of the grid, found without building an axis."""
    paired = {"wg_size", "wg_min"} if "wg_min" in given and "wg_size" in given else set()
    return prod(axis.fewest(target) for key, axis in given.items() if key not in paired)


def grid_for(given: Mapping[str, Axis], target: Target) -> "Grid":
    return Grid({key: given[key].on(target) for key in ORDER if key in given})


class Grid:
    """A product of axes, in which `wg_size` and `wg_min` form one axis of unreversed pairs."""

    def __init__(self, values: Mapping[str, Values]) -> None:
        self.values = dict(values)
        self.paired = "wg_size" in values and "wg_min" in values
        # Each dimension is named after its first column.
        self.lengths = {key: len(axis) for key, axis in values.items()}
        if self.paired:
            self._pair_sizes()
        elif "wg_min" in values and values["wg_min"][-1] > MAX_WG_SIZE:
            raise reversed_range(values["wg_min"][-1], None)
        self.rows = prod(self.lengths.values())

    def _pair_sizes(self) -> None:
        for key in ("wg_size", "wg_min"):
            if self.lengths[key] > axes.MAX_LISTED:
                raise axes.too_long(key)
        counts = np.searchsorted(self.values["wg_min"], self.values["wg_size"], side="right")
        self._first_pair = np.concatenate([[0], np.cumsum(counts)])
        if not self._first_pair[-1]:
            raise ValueError("every wg_min is above every wg_size, so the sweep has no rows")
        self.lengths["wg_size"] = int(self._first_pair[-1])
        del self.lengths["wg_min"]

    def _pairs(self, indices: NDArray[np.int64]) -> NDArray[np.int32]:
        sizes = np.searchsorted(self._first_pair, indices, side="right") - 1
        mins = axes.take(self.values["wg_min"], indices - self._first_pair[sizes])
        return np.stack([axes.take(self.values["wg_size"], sizes), mins])

    def chunks(self, starts: range) -> Iterator[dict[str, NDArray[np.int32]]]:
        """The inputs of the rows from each of `starts` to the next."""
        lookups: list[Lookup] = [partial(axes.take, self.values[key]) for key in self.lengths]
        if self.paired:
            lookups[0] = self._pairs
        for columns in product_chunks(lookups, list(self.lengths.values()), starts):
            arrays = (row for column in columns for row in np.atleast_2d(column))
            yield dict(zip(self.values, arrays, strict=True))
