"""occsweep sweep"""

import argparse
from decimal import Decimal, InvalidOperation
from typing import Any

from occsweep.cli import common
from occsweep.cli.show import print_tables
from occsweep.kernel.columns import INPUTS
from occsweep.sweeps.definition import read_definition
from occsweep.sweeps.plan import MAX_ROWS
from occsweep.sweeps.run import SweepResult, sweep
from occsweep.text import counted


def _count(text: str) -> int:
    try:
        return int(min(Decimal(text.replace(",", "")), Decimal("1e30")))
    except (InvalidOperation, OverflowError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number like 1e12") from None


def add_arguments(parser: common.Parser) -> None:
    parser.epilog = (
        f"{common.AXIS_HELP} An input may be a formula, as in --lds '2 * BM * BK'. With no axis at"
        " all, the standard grid is run. The same command again finishes a sweep that was stopped."
    )
    add = parser.add_argument
    add("spec", nargs="?", metavar="SPEC.toml", help="a sweep definition; flags override its keys")
    add("-o", "--out", metavar="DIR", help="a folder or URI; with --summary, a file")
    add("--target", action="append", metavar="T", help=common.TARGETS_HELP + " (default all)")
    for name in INPUTS:
        add(common.flag(name), action="append", metavar="AXIS", help=INPUTS[name].meaning)
    common.add_axes(parser)
    common.add_vary(parser)
    common.add_columns(parser)
    common.add_release(parser)
    common.add_policy(parser)
    switch: dict[str, Any] = {"action": "store_const", "const": True}
    add("--min-occupancy", type=int, metavar="N", help="keep rows with this resident occupancy")
    add("--launchable", **switch, help="keep only rows that can launch")
    add("--summary", **switch, help="only count the rows per target, occupancy and limiter")
    add("--overwrite", **switch, help="replace another sweep, or a finished one, in DIR")
    add("--max-rows", type=_count, metavar="N", help=f"raise the limit of {MAX_ROWS:.0e} rows")
    add("--threads", type=int, metavar="N", help="threads to use (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def run(args: argparse.Namespace) -> None:
    flags = {key: value for key, value in vars(args).items() if value is not None}
    definition = {} if args.spec is None else read_definition(flags.pop("spec"))
    for key, flag in (("axes", "axis"), ("vary", "vary")):
        flags[key] = definition.get(key, {}) | common.by_name(flags.pop(flag, None))
    if "where" in flags:
        flags["where"] = (
            " and ".join(f"({each})" for each in flags["where"])
            if len(flags["where"]) > 1
            else flags["where"][0]
        )
    done = sweep(**definition | flags)
    if isinstance(done, SweepResult):
        print(_closing_line(done))
    elif args.out is None:
        print_tables(done.schema, [done])
    else:
        print(f"{counted(len(done), 'count')} in {args.out}")


def _closing_line(done: SweepResult) -> str:
    size = f"{done.bytes / 1e6:,.1f} MB" if done.bytes >= 1e5 else f"{done.bytes / 1e3:.1f} kB"
    targets = counted(done.targets, "target")
    line = f"{done.rows:,} rows for {targets} in {done.seconds:.2f} s, {size} in {done.out}"
    if done.written == 0:
        return f"{line} (already complete)"
    if done.written < done.files:
        return f"{line} (resumed: wrote {done.written} of {done.files} files)"
    return line
