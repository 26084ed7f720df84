"""occsweep annotate"""

import argparse

from occsweep.cli import common
from occsweep.cli.show import emit
from occsweep.reports.annotate import annotating
from occsweep.rows.files import check_output


def _pair(text: str) -> tuple[str, str]:
    key, _, name = text.partition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not like vgprs=NAME")
    return key.strip().lower().replace("-", "_"), name


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("table", metavar="TABLE", help="a CSV, TSV or Parquet file")
    add("-o", "--out", metavar="FILE", help=common.FILE_HELP)
    add("--target", metavar="T", help="default: a target column, or the profiler's file beside it")
    add(
        "--column",
        action="append",
        default=[],
        type=_pair,
        metavar="INPUT=NAME",
        help="take an input from this column, as in vgprs=Registers; may be repeated",
    )
    add(
        "--dynamic-lds", type=common.size, default=0, metavar="BYTES", help="LDS to add to each row"
    )
    add("--prefix", default="", metavar="TEXT", help="put this before each new column's name")
    common.add_columns(parser)
    common.add_release(parser)
    common.add_policy(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_output(args.out, [args.table])
    with annotating(
        args.table,
        target=common.one_target(args),
        column=dict(args.column),
        columns=args.columns,
        dynamic_lds=args.dynamic_lds,
        prefix=args.prefix,
        policy=args.policy or "llvm",
        llvm=args.llvm,
        what_ifs=common.what_ifs(args),
        note=lambda message: common.complain("note", message),
    ) as (schema, tables):
        emit(args.out, schema, tables)
