"""A study: one output over two axes, for several targets side by side."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from occsweep.facts import Target, Targets, select
from occsweep.grids.axes import Axis, AxisLike, Numbers
from occsweep.grids.grid import Grid
from occsweep.kernel.columns import INPUTS, Policy
from occsweep.kernel.values import named_inputs
from occsweep.pictures import canvas
from occsweep.rows.evaluate import evaluate
from occsweep.rows.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CELLS = 1 << 22
VALUES = {
    "resident_occupancy": "Resident waves per SIMD",
    "occupancy": "Compiler's figure (waves per SIMD)",
    "workgroups": "Workgroups per CU",
    "final_occupancy": "Final occupancy (waves per SIMD)",
}
_FULL_AXES = {"wg_size": "32:max:32", "wg_min": "32:max:32", "lds": "0:max:256"}


def plot_heatmap(
    target: Targets,
    x: str,
    y: str,
    *,
    wg_size: AxisLike | None = None,
    wg_min: AxisLike | None = None,
    vgprs: AxisLike | None = None,
    agprs: AxisLike | None = None,
    sgprs: AxisLike | None = None,
    lds: AxisLike | None = None,
    waves_per_eu_min: AxisLike | None = None,
    waves_per_eu_max: AxisLike | None = None,
    value: str = "resident_occupancy",
    policy: Policy = "llvm",
    out: PathLike | None = None,
    llvm: int | None = None,
) -> "Figure":
    """One output over two inputs, as a figure with a panel for each target.

    Parameters
    ----------
    target, llvm
        As in `targets`.
    x, y
        The names of the two inputs that vary.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max, policy
        Those two are axes, as in `sweep`, and default to their whole range. Others are numbers.
    value
        The output to show.
    out
        A .png or .svg file to save it to.

    Examples
    --------
    >>> occsweep.plot_heatmap("gfx942", "vgprs", "lds", wg_size=256).axes[0].get_title()
    'gfx942'
    """
    inputs: dict[str, Any] = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    if policy != "llvm":
        inputs["policy"] = policy
    canvas.check_picture_name(out)
    if x == y or not {x, y} <= set(INPUTS):
        raise ValueError(f"x and y must be two of {', '.join(INPUTS)}; got {x!r} and {y!r}")
    if value not in VALUES:
        raise ValueError(f"value must be one of {', '.join(VALUES)}, not {value!r}")
    chosen = select(target, llvm)
    wide = len(chosen) if len(chosen) <= 4 else 3 if len(chosen) in (5, 6, 9) else 4
    high = -(-len(chosen) // wide)
    figure = canvas.new_figure(1.9 + 3.3 * max(wide, 1.4), 0.9 + 3.3 * high, len(chosen))
    xs, ys = (_axis(column, inputs.pop(column, None), chosen) for column in (x, y))
    if len(xs) * len(ys) > MAX_CELLS:
        raise ValueError(f"a heat map has at most {MAX_CELLS:,} cells; use coarser axes")
    if held := [key for key, each in inputs.items() if np.ndim(each)]:
        raise ValueError(f"{held[0]} must be one number, since only {x} and {y} vary")
    grid = Grid({y: ys, x: xs})
    maps = [_figures(chip, grid, inputs, value) for chip in chosen]

    panels = figure.subplots(high, wide, sharex=True, sharey=True, squeeze=False).ravel()
    top = max(int(figures.filled(1).max()) for figures in maps)
    for panel, chip, figures in zip(panels, chosen, maps, strict=False):
        mesh = _draw(panel, _edges(xs), _edges(ys), figures, top)
        panel.set_title(chip.name)
        canvas.label_axis(panel.xaxis, x, xs[-1])
        canvas.label_axis(panel.yaxis, y, ys[-1])
        if panel not in panels[::wide]:
            panel.set_ylabel("")
        panel.tick_params(labelbottom=True)
    for panel in panels[len(chosen) :]:
        panel.remove()
    ticks = range(1, top + 1) if top <= 20 else None
    figure.colorbar(
        mesh, ax=panels[: len(chosen)], label=VALUES[value], ticks=ticks
    ).minorticks_off()
    _caption(figure, canvas.stated(inputs), any(np.ma.is_masked(figures) for figures in maps))
    canvas.save(figure, out)
    return figure


def _axis(column: str, given: Any, chosen: Sequence[Target]) -> Numbers:
    # All panels share the axis, so `max` is the highest of the targets' limits.
    widest = max(chosen, key=lambda chip: INPUTS[column].limit(chip.hardware))
    given = _FULL_AXES.get(column, "0:max") if given is None else given
    return Axis(column, given).on(widest)


def _figures(chip: Target, grid: Grid, held: dict[str, Any], value: str) -> Any:
    inputs: dict[str, Any] = held | grid.whole()
    reversed_range: Any = False
    if inputs.get("wg_min") is not None and inputs.get("wg_size") is not None:
        reversed_range = inputs["wg_min"] > inputs["wg_size"]
        inputs["wg_min"] = np.minimum(inputs["wg_min"], inputs["wg_size"])
    table = evaluate(chip, **inputs, columns=[value, "launchable"])
    figures = np.ma.array(
        table[value].to_numpy(), mask=~table["launchable"].to_numpy() | reversed_range
    )
    return figures.reshape(grid.shape)


def _edges(values: Numbers) -> NDArray[Any]:
    """A value's cell reaches down to the value before, as the hardware rounds each resource up."""
    first_width = values[1] - values[0] if len(values) > 1 else 1
    return np.concatenate([[values[0] - min(first_width, max(values[0], 1))], values])


def _draw(panel: Any, xs: NDArray[Any], ys: NDArray[Any], figures: Any, top: int) -> Any:
    from matplotlib import colormaps, colors, patches

    # Cells that cannot launch are left clear, and show this.
    hatching = patches.Rectangle((0, 0), 1, 1, transform=panel.transAxes, zorder=0)
    panel.add_patch(hatching).set(**canvas.CANNOT_LAUNCH)
    norm = colors.BoundaryNorm(np.arange(0.5, top + 1), top)
    palette = colormaps["viridis"].resampled(top)
    return panel.pcolormesh(xs, ys, figures, cmap=palette, norm=norm, rasterized=True)


def _caption(figure: Any, held: str, any_unlaunchable: bool) -> None:
    from matplotlib.patches import Patch

    if held:
        figure.suptitle(f"With {held}")
    if any_unlaunchable:
        key = Patch(**canvas.CANNOT_LAUNCH)
        figure.legend([key], ["Cannot launch"], loc="outside lower right", frameon=False)
