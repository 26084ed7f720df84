"""occsweep tables"""

import argparse
from pathlib import Path

from occsweep.cli import common
from occsweep.lookup.tables import FORMATS, SINGLE_FILES, Format, tables
from occsweep.text import counted

_BY_SUFFIX: dict[str, Format] = {".h": "c", ".html": "html"}


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("-o", "--out", metavar="PATH", help="the folder; for c and html, the file (default stdout)")
    add("--target", action="append", metavar="T", help=common.TARGETS_HELP + " (default all)")
    add(
        "--format",
        choices=FORMATS,
        help="c is a header, and html an explorer for the browser"
        " (default parquet, unless -o ends in .h or .html)",
    )
    common.add_release(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> None:
    chosen = common.chosen_targets(args, args.target)
    kind: Format = args.format or _BY_SUFFIX.get(Path(args.out or "").suffix.lower(), "parquet")
    if args.out:
        boxes = len(tables(chosen, out=args.out, format=kind)["occupancy"])
        what = {"c": "lookup functions", "html": "an explorer"}.get(kind, f"{boxes:,} boxes")
        print(f"{what} for {counted(len(chosen), 'target')} in {args.out}")
    elif kind in SINGLE_FILES:
        print(SINGLE_FILES[kind](chosen), end="")
    else:
        raise ValueError("give -o DIR for the tables")
