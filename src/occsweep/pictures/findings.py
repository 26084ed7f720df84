"""A study's mean occupancy: a line for one varied fact, and a labelled map for two."""

from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from occsweep.pictures import canvas
from occsweep.rows.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MEAN = "mean_resident_occupancy"
_MEAN_TITLE = "Mean resident waves per SIMD"
_MOST_LABELS = 12  # along one axis


def plot_study(findings: pa.Table, *, out: PathLike | None = None) -> "Figure":
    """A study as a figure: a line chart for one varied fact, and a heat map for two.

    Parameters
    ----------
    findings
        The table that `study` returned, with a row for each variant.
    out
        A .png or .svg file to save it to.

    Examples
    --------
    >>> findings = occsweep.study("gfx942.hsaco", vary={"vgpr_file": "512:1024:128"})
    >>> occsweep.plot_study(findings, out="study.png").axes[0].get_xlabel()
    'vgpr_file'
    """
    canvas.check_picture_name(out)
    names = findings.column_names
    if _MEAN not in names:
        raise ValueError("a picture needs a study's row for each variant, not `per_kernel=True`")
    varied = [
        name for name in names[1 : names.index("kernels")] if len(findings[name].unique()) > 1
    ]
    if len(varied) not in (1, 2):
        raise ValueError(f"a picture needs one or two facts in `vary=`, not {len(varied)}")
    targets = findings["target"].unique().to_pylist()
    canvas.check_panels(len(targets))
    each = {name: findings.filter(pc.field("target") == name) for name in targets}
    figure = _lines(each, *varied) if len(varied) == 1 else _maps(each, *varied)
    if findings["unknown"].null_count < len(findings):
        note = "Some figures are upper bounds: see the study's unknown column."
        figure.supxlabel(note, fontsize=9)
    canvas.save(figure, out)
    return figure


def _title(name: str, table: pa.Table) -> str:
    before = table["baseline_resident_occupancy"][0].as_py()
    return f"{name}: {table['kernels'][0].as_py():,} kernels, {before:.2f} waves as built"


def _lines(each: dict[str, pa.Table], fact: str) -> "Figure":
    figure = canvas.new_figure(7.5, 4.4)
    panel = figure.add_subplot()
    # Targets often tie, so their lines differ in more than colour.
    for (name, table), marker, dashes in zip(each.items(), cycle("osD^"), cycle(["-", "--", ":"])):
        values, means = table[fact].to_pylist(), table[_MEAN].to_pylist()
        is_few = len(values) <= _MOST_LABELS
        style: dict[str, Any] = {
            "marker": marker if is_few else None,
            "fillstyle": "none",
            "linestyle": dashes,
        }
        (line,) = panel.plot(values, means, label=_title(name, table), **style)
        for value, mean in zip(values, means, strict=True) if is_few else ():
            canvas.write_above(panel, value, mean, f"{mean:.2f}", line.get_color(), "center")
    if is_few:
        panel.set_xticks(values, [canvas.tick_text(fact, value) for value in values])
        panel.set_xlabel(canvas.axis_title(fact))
    else:
        canvas.label_range(panel.xaxis, fact, values[0], values[-1])
    panel.set(ylabel=_MEAN_TITLE, ylim=(0, panel.get_ylim()[1] * 1.08 or 1))
    panel.legend(frameon=False, loc="lower right")
    canvas.plain_frame(panel)
    return figure


def _maps(each: dict[str, pa.Table], x: str, y: str) -> "Figure":
    high, wide = canvas.arrangement(len(each))
    figure = canvas.new_figure(1.4 + 4.8 * max(wide, 1.2), 0.6 + 4 * high)
    panels = canvas.panels(figure, len(each))
    every = np.concatenate([table[_MEAN].to_numpy() for table in each.values()])
    for panel, (name, table) in zip(panels, each.items(), strict=True):
        mesh = _map(panel, table, x, y, every.min(), every.max())
        panel.set_title(_title(name, table), fontsize=11)
    figure.colorbar(mesh, ax=panels, label=_MEAN_TITLE, aspect=20 * high)
    return figure


def _map(panel: Any, table: pa.Table, x: str, y: str, lowest: float, highest: float) -> Any:
    (xs, columns), (ys, rows) = (
        np.unique(table[k].to_numpy(), return_inverse=True) for k in (x, y)
    )
    means = np.full((len(ys), len(xs)), np.nan)
    means[rows, columns] = table[_MEAN].to_numpy()
    mesh = panel.imshow(means, origin="lower", aspect="auto", vmin=lowest, vmax=highest)
    canvas.label_cells(panel.xaxis, x, xs.tolist())
    canvas.label_cells(panel.yaxis, y, ys.tolist())
    # Every cell has its figure where there is room, and otherwise those at the ticks do.
    for row in map(int, panel.get_yticks()):
        for column in map(int, panel.get_xticks()):
            if not np.isnan(mean := means[row, column]):
                canvas.write_on(panel, column, row, f"{mean:.2f}", mesh.to_rgba(mean))
    return mesh
