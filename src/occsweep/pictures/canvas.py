"""What the pictures share: the figure, its axes' look, and saving it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from occsweep.extras import need
from occsweep.kernel.columns import INPUTS
from occsweep.rows.files import PathLike, whole_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_TARGETS = 12
CANNOT_LAUNCH: dict[str, Any] = {
    "facecolor": "#f1f1f1",
    "edgecolor": "#b9b9b9",
    "hatch": "////",
    "linewidth": 0,
}


def new_figure(width: float, height: float, targets: int) -> "Figure":
    if targets > MAX_TARGETS:
        raise ValueError(f"a picture shows at most {MAX_TARGETS} targets, not {targets}")
    # Not through pyplot, which would need a display and keep every figure alive.
    module = need("matplotlib.figure", "plot")
    figure: Figure = module.Figure((width, height), dpi=130, layout="constrained")
    return figure


def label_axis(axis: Any, column: str, top: float) -> None:
    """Ticks on powers of two, which is where the hardware's steps lie."""
    from matplotlib import ticker

    axis.set_label_text(INPUTS[column].title)
    axis.set_major_locator(ticker.MultipleLocator(1 << (int(top) // 7).bit_length()))
    if column == "lds":
        axis.set_major_formatter(lambda value, _: f"{value / 1024:g}")


def stated(inputs: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in inputs.items() if value is not None)


def check_picture_name(out: PathLike | None) -> None:
    if out is not None and Path(out).suffix.lower() not in (".png", ".svg"):
        raise ValueError(f"{out}: the suffix picks the format; use .png or .svg")


def save(figure: Any, out: PathLike | None) -> None:
    if out is not None:
        with whole_file(out) as file:
            figure.savefig(file, format=Path(out).suffix[1:].lower())
