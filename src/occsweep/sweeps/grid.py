"""The grid of one target's sweep."""

from collections.abc import Mapping
from math import prod

from occsweep.facts import MAX_WG_SIZE, Target
from occsweep.grids.axes import Axis
from occsweep.grids.grid import Grid
from occsweep.kernel.values import reversed_range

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


def grid_for(given: Mapping[str, Axis], target: Target) -> Grid:
    values = {key: given[key].on(target) for key in ORDER if key in given}
    if "wg_min" in values and "wg_size" not in values and values["wg_min"][-1] > MAX_WG_SIZE:
        raise reversed_range(values["wg_min"][-1], None)
    return Grid(values, skip_reversed=True)
