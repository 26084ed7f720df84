"""occsweep plot"""

import argparse
from typing import Any

from occsweep.cli import common
from occsweep.grids.axes import Axis
from occsweep.kernel.columns import INPUTS
from occsweep.pictures.curves import plot_kernel
from occsweep.pictures.heatmap import VALUES, plot_heatmap


def _input(text: str) -> str:
    return text.replace("-", "_")


def add_arguments(parser: common.Parser) -> None:
    parser.epilog = (
        "With single values, this draws one kernel. With two axes, or --x and --y, it draws a"
        f" heat map. {common.AXIS_HELP}"
    )
    add = parser.add_argument
    add("-o", "--out", required=True, metavar="FILE", help="a .png or .svg file")
    add("--target", required=True, action="append", metavar="T", help=common.TARGETS_HELP)
    for name in INPUTS:
        add(common.flag(name), metavar="N|AXIS", help=INPUTS[name].meaning)
    for name in ("x", "y"):
        add(
            f"--{name}",
            type=_input,
            choices=INPUTS,
            metavar="INPUT",
            help=f"a heat map's {name} axis",
        )
    add("--value", choices=VALUES, help="what a heat map shows (default resident_occupancy)")
    common.add_release(parser)
    common.add_policy(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> None:
    chosen = common.chosen_targets(args, args.target)
    inputs: dict[str, Any] = {key: getattr(args, key) for key in INPUTS if getattr(args, key)}
    named = [key for key in (args.x, args.y) if key]
    others = [key for key, text in inputs.items() if key not in named and set(text) & set(":,")]
    varying = named + others
    if len(varying) not in (0, 2) or (args.value and not varying):
        raise ValueError(
            "a heat map needs exactly two axes, and a kernel none;"
            f" here: {', '.join(varying) or '--value without an axis'}"
        )
    for key in inputs.keys() - set(varying):
        inputs[key] = min(Axis(key, inputs[key]).on(chip)[0] for chip in chosen)
    inputs |= {"policy": args.policy} if args.policy else {}
    if varying:
        x = args.x or others.pop(0)
        inputs |= {"value": args.value} if args.value else {}
        plot_heatmap(chosen, x, args.y or others.pop(0), out=args.out, **inputs)
    else:
        plot_kernel(chosen, out=args.out, **inputs)
