"""occsweep plot"""

import argparse
from typing import Any

from occsweep.cli import common
from occsweep.kernel.columns import INPUTS
from occsweep.pictures.curves import plot_kernel
from occsweep.pictures.heatmap import VALUES, MapValue, plot_heatmap
from occsweep.spaces.axes import Axis, is_formula
from occsweep.text import parse_size


def _name(text: str) -> str:
    return text.replace("-", "_")


def add_arguments(parser: common.Parser) -> None:
    parser.epilog = (
        "With a file or single values, this draws one kernel. With two axes, or --x and --y, it"
        f" draws a heat map. {common.AXIS_HELP}"
    )
    add = parser.add_argument
    add("file", nargs="?", metavar="PATH", help="take the kernel from what inspect reads")
    add("--kernel", metavar="NAME", help="which of its kernels: a name, a glob or part of a name")
    add("-o", "--out", required=True, metavar="FILE", help="a .png or .svg file")
    add("--target", action="append", metavar="T", help=common.TARGETS_HELP)
    for name, column in INPUTS.items():
        add(common.flag(name), metavar="N|AXIS|FORMULA", help=column.meaning)
    common.add_axes(parser)
    for name in ("x", "y"):
        add(f"--{name}", type=_name, metavar="NAME", help=f"a heat map's {name} axis")
    add("--value", choices=VALUES, help="what a heat map shows (default resident_occupancy)")
    common.add_release(parser)
    common.add_policy(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> None:
    chosen = common.chosen_targets(args, args.target) if args.target else None
    inputs: dict[str, Any] = {key: getattr(args, key) for key in INPUTS if getattr(args, key)}
    options = {"policy": args.policy or "llvm", "out": args.out, "llvm": args.llvm}
    axes = common.by_name(args.axis)
    named = [name for name in (args.x, args.y) if name]
    others = [name for name, text in (axes | inputs).items() if name not in named and _varies(text)]
    if not (named or others or axes or args.value or args.where):
        for key, text in inputs.items():
            on_each = [Axis(key, text).on(chip)[0] for chip in chosen or []]
            inputs[key] = min(on_each) if on_each else parse_size(text, key)
        plot_kernel(chosen, file=args.file, kernel=args.kernel, **inputs, **options)
        return
    if len(named + others) != 2:
        varying = ", ".join(named + others) or "none"
        raise ValueError(f"a heat map needs exactly two axes, and a kernel none; here: {varying}")
    if args.file or not chosen:
        raise ValueError("a heat map needs --target, and takes no file")
    x = args.x or others.pop(0)
    y = args.y or others.pop(0)
    value: MapValue = args.value or "resident_occupancy"
    plot_heatmap(
        chosen,
        x,
        y,
        axes=axes,
        where=args.where and " and ".join(args.where),
        value=value,
        **inputs,
        **options,
    )


def _varies(text: str) -> bool:
    return not is_formula(text) and (":" in text or "," in text)
