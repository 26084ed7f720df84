"""One kernel: its occupancy as each resource varies, with the others held."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from occsweep.facts import MAX_REGISTER_CLASS, MAX_VALUE, Target, Targets, select
from occsweep.kernel.columns import INPUTS, Policy
from occsweep.kernel.single import occupancy
from occsweep.kernel.values import named_inputs
from occsweep.pictures import canvas
from occsweep.rows.evaluate import evaluate
from occsweep.rows.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PANELS = ("wg_size", "vgprs", "sgprs", "lds")
_COMPILER: dict[str, Any] = {"color": "#e08a1e", "linewidth": 3.6, "alpha": 0.75}
_RESIDENT: dict[str, Any] = {"color": "#1f5fa8", "linewidth": 1.8}
_MARK: dict[str, Any] = {
    "color": "#c1272d",
    "marker": "o",
    "markersize": 7,
    "linestyle": "none",
    "zorder": 5,
}


def plot_kernel(
    target: Targets,
    *,
    wg_size: int | None = None,
    wg_min: int | None = None,
    vgprs: int | None = None,
    agprs: int | None = None,
    sgprs: int | None = None,
    lds: int | None = None,
    waves_per_eu_min: int | None = None,
    waves_per_eu_max: int | None = None,
    policy: Policy = "llvm",
    out: PathLike | None = None,
    llvm: int | None = None,
) -> "Figure":
    """One kernel's occupancy against workgroup size, VGPRs, SGPRs and LDS, as a figure.

    Parameters
    ----------
    target, llvm
        As in `targets`. Each target gets a row of four panels.
    wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max, policy
        As in `occupancy`.
    out
        A .png or .svg file to save it to.

    Examples
    --------
    >>> len(occsweep.plot_kernel("gfx942", wg_size=512, vgprs=96, out="kernel.png").axes)
    4
    """
    inputs: dict[str, Any] = named_inputs(
        wg_size, wg_min, vgprs, agprs, sgprs, lds, waves_per_eu_min, waves_per_eu_max
    )
    if policy != "llvm":
        inputs["policy"] = policy
    canvas.check_picture_name(out)
    chosen = select(target, llvm)
    figure = canvas.new_figure(12.5, 0.7 + 2.8 * len(chosen), len(chosen))
    for row, chip in zip(figure.subfigures(len(chosen), squeeze=False)[:, 0], chosen, strict=True):
        here = occupancy(chip, **inputs)
        verdict = f"resident {here.resident_occupancy}" if here.launchable else "cannot launch"
        given = canvas.stated(inputs) or "no limits given"
        row.suptitle(f"{chip} with {given}: compiler's figure {here.occupancy}, {verdict}")
        panels = row.subplots(1, len(_PANELS), sharey=True)
        for panel, column in zip(panels, _PANELS, strict=True):
            _draw(panel, chip, column, inputs)
        panels[0].set_ylabel("Waves per SIMD")
    _legend(figure)
    canvas.save(figure, out)
    return figure


def _draw(panel: Any, chip: Target, column: str, inputs: Mapping[str, Any]) -> None:
    top = INPUTS[column].limit(chip.hardware)
    if column == "vgprs" and inputs.get("agprs"):
        top = min(top, MAX_REGISTER_CLASS)
    if_left_out = {"wg_size": occupancy(chip, **inputs).best_wg_size, "lds": 0}
    own = int(inputs[column]) if column in inputs else if_left_out.get(column)
    values = np.arange(INPUTS[column].lowest, top + 1)
    end = top if own is None or own <= top else own * 1.04
    if end > top:
        values = np.unique([*values, *np.linspace(top + 1, min(end, MAX_VALUE), 400, dtype=int)])
    varied = {**inputs, column: values}
    if column == "wg_size":
        varied.pop("wg_min", None)
    table = evaluate(chip, **varied, columns=["occupancy", "resident_occupancy"])
    compiler, resident = (figures.to_numpy() for figures in table.columns)
    # Only the ends of each step are needed to draw it.
    changes = np.flatnonzero(np.diff(compiler) | np.diff(resident))
    ends = np.unique([0, *changes, *changes + 1, len(values) - 1])
    x, compiler, resident = values[ends], compiler[ends], resident[ends]

    height = chip.max_waves * 1.08
    panel.fill_between(x, height, where=resident == 0, **canvas.CANNOT_LAUNCH)
    panel.fill_between(x, resident, step="pre", color=_RESIDENT["color"], alpha=0.12, linewidth=0)
    panel.step(x, compiler, where="pre", **_COMPILER)
    panel.step(x, resident, where="pre", **_RESIDENT)
    if own is not None:
        panel.axvline(own, color=_MARK["color"], linewidth=0.8, linestyle=":")
        panel.plot(own, occupancy(chip, **inputs).resident_occupancy, clip_on=False, **_MARK)
    panel.set(xlim=(0, end), ylim=(0, height))
    panel.set_yticks(range(0, chip.max_waves + 1, -(-chip.max_waves // 10)))
    canvas.label_axis(panel.xaxis, column, end)
    panel.grid(axis="y", color="#e4e4e4", linewidth=0.7)
    panel.set_axisbelow(True)
    panel.spines[["top", "right"]].set_visible(False)


def _legend(figure: Any) -> None:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    handles = {
        "Compiler's figure": Line2D([], [], **_COMPILER),
        "Resident (whole workgroups)": Line2D([], [], **_RESIDENT),
        "This kernel": Line2D([], [], **_MARK),
        "Cannot launch": Patch(**canvas.CANNOT_LAUNCH),
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
