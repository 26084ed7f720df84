"""occsweep tables"""

import argparse

from occsweep.cli import common
from occsweep.lookup.header import c_header
from occsweep.lookup.tables import FORMATS, Format, tables


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("-o", "--out", metavar="DIR", help="the folder; for --format c, the file (default stdout)")
    add("--target", action="append", metavar="T", help=common.TARGETS_HELP + " (default all)")
    add("--format", choices=FORMATS, help="default parquet, or c if -o ends in .h")
    common.add_release(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> None:
    chosen = common.chosen_targets(args, args.target)
    kind: Format = args.format or ("c" if (args.out or "").endswith(".h") else "parquet")
    if args.out:
        boxes = len(tables(chosen, out=args.out, format=kind)["occupancy"])
        what = "lookup functions" if kind == "c" else f"{boxes:,} boxes"
        print(f"{what} for {common.counted(len(chosen), 'target')} in {args.out}")
    elif kind == "c":
        print(c_header(chosen), end="")
    else:
        raise ValueError("give -o DIR for the tables")
