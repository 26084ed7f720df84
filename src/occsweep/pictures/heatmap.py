"""One output over two axes, for several targets side by side."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import Target, Targets, select
from occsweep.kernel.columns import INPUTS, Policy, check_policy
from occsweep.kernel.values import named_inputs
from occsweep.pictures import canvas, levels
from occsweep.rows.files import PathLike
from occsweep.rows.route import results
from occsweep.rows.targets import RowTargets
from occsweep.spaces.axes import AxisLike, Numbers
from occsweep.spaces.grid import Grid
from occsweep.spaces.space import Points, Space, completed, space_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CELLS = 1 << 22
MapValue = Literal["resident_occupancy", "occupancy", "workgroups", "final_occupancy"]
VALUES: tuple[MapValue, ...] = get_args(MapValue)
_TITLES = {
    "resident_occupancy": "Resident waves per SIMD",
    "occupancy": "Compiler's figure (waves per SIMD)",
    "workgroups": "Workgroups per CU",
    "final_occupancy": "Final occupancy (waves per SIMD)",
}
_FULL_AXES = {"wg_size": "32:max:32", "wg_min": "32:max:32", "lds": "0:max:256"}
# An axis of at most this many values gets an equal cell and a tick for each.
_FEW = 16
_CELL = "#cell"  # no axis can have this name


class _Map(NamedTuple):
    target: Target
    xs: Numbers
    ys: Numbers
    # A row for each y: 0 where the kernel cannot launch, and -1 where there is no such point.
    figures: NDArray[np.int32]


def plot_heatmap(
    target: Targets,
    x: str,
    y: str,
    *,
    axes: Mapping[str, AxisLike] | None = None,
    wg_size: AxisLike | None = None,
    wg_min: AxisLike | None = None,
    vgprs: AxisLike | None = None,
    agprs: AxisLike | None = None,
    sgprs: AxisLike | None = None,
    lds: AxisLike | None = None,
    waves_per_eu_min: AxisLike | None = None,
    waves_per_eu_max: AxisLike | None = None,
    where: str | None = None,
    value: MapValue = "resident_occupancy",
    policy: Policy = "llvm",
    out: PathLike | None = None,
    llvm: int | None = None,
) -> "Figure":
    """One output over two axes, as a figure with a panel for each target.

    Parameters
    ----------
    target, llvm
        As in `targets`.
    x, y
        The two axes that vary: inputs, or names in `axes`. An input that is not given covers its
        whole range on each target.
    axes, where, policy
        As in `sweep`.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
        Axes or formulas, as in `sweep`. Every axis but `x` and `y` must have one value.
    value
        The output to show.
    out
        A .png or .svg file to save it to.

    Examples
    --------
    >>> tiles = {"BM": "32:256:32", "BN": "32:256:32"}
    >>> figure = occsweep.plot_heatmap("gfx942", "BM", "BN", axes=tiles, lds="128 * (BM + BN)")
    >>> figure.axes[0].get_xlabel()
    'BM'
    """
    canvas.check_picture_name(out)
    check_policy(policy)
    if value not in VALUES:
        raise ValueError(f"`value=` must be one of {', '.join(VALUES)}, not {value!r}")
    inputs = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    given = {**(axes or {}), **inputs}
    whole = {k: _FULL_AXES.get(k, "0:max") for k in (x, y) if k in INPUTS and k not in given}
    space = space_of(inputs | whole, axes, where)
    if x == y or not {x, y} <= space.axes.keys():
        known = ", ".join(
            key for key in {**space.axes, **INPUTS} if key not in space.sheet.formulas
        )
        raise ValueError(f"`x=` and `y=` must be two of the axes {known}; got {x!r} and {y!r}")
    chosen = select(target, llvm)
    canvas.check_panels(len(chosen))
    maps = [_map(chip, space, x, y, value, policy) for chip in chosen]
    held = canvas.stated({name: each for name, each in given.items() if name not in (x, y)})
    caption = "; ".join(filter(None, [held, where and f"where {where}"]))
    figure = _figure(maps, x, y, _TITLES[value], caption)
    canvas.save(figure, out)
    return figure


def _map(target: Target, space: Space, x: str, y: str, value: str, policy: Policy) -> _Map:
    values = {name: axis.on(target) for name, axis in space.axes.items()}
    xs, ys = values.pop(x), values.pop(y)
    if several := [name for name, axis in values.items() if len(axis) > 1]:
        raise ValueError(f"{several[0]} must be one number, since only {x} and {y} vary")
    grid = Grid(values | {y: ys, x: xs})
    if grid.rows > MAX_CELLS:
        raise ValueError(f"a heat map has at most {MAX_CELLS:,} cells; use coarser axes")
    numbered = grid.whole() | {_CELL: np.arange(grid.rows)}
    points = completed(Points(numbered, RowTargets((target,)), grid.rows), space.sheet)
    table = results(points.kernels, [value, "launchable"], policy)
    figures = np.full(grid.rows, -1, np.int32)
    launchable = table["launchable"].to_numpy()
    figures[points.columns[_CELL]] = np.where(launchable, table[value].to_numpy(), 0)
    return _Map(target, xs, ys, figures.reshape(len(ys), len(xs)))


def _figure(maps: list[_Map], x: str, y: str, title: str, caption: str) -> "Figure":
    high, wide = canvas.arrangement(len(maps))
    figure = canvas.new_figure(1.4 + 4.3 * max(wide, 1.25), 1 + 3.9 * high)
    panels = canvas.panels(figure, len(maps))
    found = np.concatenate([each.figures[each.figures > 0] for each in maps])
    shown = range(found.min(), found.max() + 1) if len(found) else range(1, 2)
    for panel, each in zip(panels, maps, strict=True):
        x_edges = _scale(panel.xaxis, x, each.xs, each.figures.max(axis=0))
        y_edges = _scale(panel.yaxis, y, each.ys, each.figures.max(axis=1))
        mesh = levels.draw(panel, x_edges, y_edges, each.figures, shown)
        panel.set_title(each.target.name)
    ticks = shown if len(shown) <= 20 else None
    figure.colorbar(mesh, ax=panels, label=title, ticks=ticks, aspect=20 * high).minorticks_off()
    if caption:
        canvas.set_title(figure, caption)
    if any((each.figures == 0).any() for each in maps):
        figure.legend(
            [canvas.cannot_launch_key()],
            ["Cannot launch"],
            loc="outside lower right",
            frameon=False,
        )
    return figure


def _scale(axis: Any, name: str, values: Numbers, best: NDArray[np.int32]) -> NDArray[Any]:
    """Label an axis and set its limits. Returns the edges of its cells."""
    if name not in INPUTS or len(values) <= _FEW:
        canvas.label_cells(axis, name, values)
        return np.arange(len(values) + 1) - 0.5
    # A value's cell reaches down to the value before, as the hardware rounds each resource up.
    first_width = min(values[1] - values[0], max(values[0], 1))
    edges = np.concatenate([[values[0] - first_width], values])
    # Show only a margin of what cannot launch, so that a small target still fills its panel.
    launching = np.flatnonzero(best > 0)
    end = min(edges[-1], edges[launching[-1] + 1] * 1.1 + 1) if len(launching) else edges[-1]
    canvas.label_range(axis, name, edges[0], end)
    return edges
