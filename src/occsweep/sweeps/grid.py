"""The grid of one target's sweep."""

from math import prod

from occsweep.facts import MAX_WG_SIZE, Target
from occsweep.kernel.columns import INPUTS
from occsweep.kernel.values import reversed_range
from occsweep.spaces.grid import Grid
from occsweep.spaces.space import Space
from occsweep.spaces.variants import VARIANT, Variants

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


def _widest_for(variants: Variants) -> dict[str, Target]:
    """For each input, the variant that decides its `max`. Raises if any variant is impossible."""
    widest = dict.fromkeys(INPUTS, next(variants.each()))
    for each in variants.each():
        for name, column in INPUTS.items():
            if column.limit(each.hardware) > column.limit(widest[name].hardware):
                widest[name] = each
    return widest


class GridPlan:
    """A grid that is not yet built, so that one too large can be refused first."""

    def __init__(self, space: Space, variants: Variants) -> None:
        self._variants, widest = variants, _widest_for(variants)
        names = [*(name for name in space.axes if name not in INPUTS), *ORDER]
        self._axes = {
            name: (space.axes[name], widest.get(name, variants.target))
            for name in names
            if name in space.axes
        }
        self._has_size = "wg_size" in space.inputs

    def fewest_rows(self) -> int:
        """A lower bound, found without building an axis."""
        sizes = {"wg_size", "wg_min"}
        paired = sizes if sizes <= self._axes.keys() else set()
        lengths = (axis.fewest(on) for key, (axis, on) in self._axes.items() if key not in paired)
        return prod(lengths) * self._variants.total

    def grid(self) -> Grid:
        values = {name: axis.on(target) for name, (axis, target) in self._axes.items()}
        if "wg_min" in values and not self._has_size and values["wg_min"][-1] > MAX_WG_SIZE:
            raise reversed_range(values["wg_min"][-1], None)
        if self._variants.variation or not values:
            values = {VARIANT: range(self._variants.total), **values}
        return Grid(values, skip_reversed=True)
