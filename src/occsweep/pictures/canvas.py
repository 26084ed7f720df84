"""What the pictures share: the figure, its axes' look, and saving it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from occsweep.arrow.files import PathLike, whole_file
from occsweep.extras import need

MAX_TARGETS = 12
TITLES = {
    "wg_size": "Workgroup size (threads)",
    "wg_min": "Smallest workgroup size (threads)",
    "vgprs": "VGPRs per lane",
    "agprs": "AGPRs per lane",
    "sgprs": "SGPRs per wave",
    "lds": "LDS per workgroup (KiB)",
    "waves_per_eu_min": "Requested waves per EU, minimum",
    "waves_per_eu_max": "Requested waves per EU, maximum",
}
CANNOT_LAUNCH: dict[str, Any] = {
    "facecolor": "#f1f1f1",
    "edgecolor": "#b9b9b9",
    "hatch": "////",
    "linewidth": 0,
}


def new_figure(width: float, height: float, targets: int) -> Any:
    if targets > MAX_TARGETS:
        raise ValueError(f"a picture shows at most {MAX_TARGETS} targets, not {targets}")
    # Not through pyplot, which would need a display and keep every figure alive.
    return need("matplotlib.figure", "plot").Figure((width, height), dpi=130, layout="constrained")


def label_axis(axis: Any, column: str, top: float) -> None:
    """Ticks on powers of two, which is where the hardware's steps lie."""
    from matplotlib import ticker

    axis.set_label_text(TITLES[column])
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
