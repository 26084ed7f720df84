"""occsweep annotate"""

import argparse
import re
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from occsweep.cli import common
from occsweep.cli.show import print_tables
from occsweep.kernel.columns import OUTPUTS, Policy
from occsweep.reports.annotate import Annotated, annotating, check_spares_inputs
from occsweep.rows.files import write_file
from occsweep.sources.tables.cells import is_text, strings
from occsweep.sources.tables.gpus import stated_wave_size
from occsweep.sources.tables.header import normal
from occsweep.sources.tables.reader import TableOptions
from occsweep.sources.tables.skews import VgprCounts

# What the terminal shows: all of a narrow table's columns, but of a wider one only the inputs and
# those that tell its rows apart.
_MOST_COLUMNS = 8
_MOST_LABELS = 3
_LABEL = re.compile(r"(?:kernel_?)?name|kernel|(?:dispatch_)?id|index|config|label")
_MOST_CHARACTERS = 80
_FIGURES = ("occupancy", "limited_by", "workgroups", "resident_occupancy", "unknown")


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("table", metavar="TABLE", help="a CSV, TSV or Parquet file, or rocprofv3's .db or JSON")
    add("-o", "--out", metavar="FILE", help=common.FILE_HELP)
    add_table_options(parser)
    add("--prefix", default="", metavar="TEXT", help="put this before each new column's name")
    common.add_columns(parser)
    common.add_policy(parser)
    common.add_what_if(parser)


def add_table_options(parser: common.Parser) -> None:
    """The flags that describe a table."""
    add = parser.add_argument
    add("--target", metavar="T", help="default: a target column, or the profiler's file beside it")
    common.add_column_map(parser)
    add(
        "--dynamic-lds",
        type=common.size,
        metavar="BYTES",
        help="LDS to add to each row; 0 says that a profile's static LDS is all there is",
    )
    add("--wave-size", type=int, choices=(32, 64), help="for RDNA rows that do not record theirs")
    add(
        "--vgpr-counts",
        choices=get_args(VgprCounts),
        help="how the profiler counted VGPRs (default: as the table's evidence shows)",
    )
    common.add_release(parser)


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_spares_inputs(args.out, args.table)
    options = TableOptions(
        target=common.one_target(args),
        column=dict(args.column),
        dynamic_lds=args.dynamic_lds,
        wave_size=args.wave_size or stated_wave_size(args.target),
        vgpr_counts=args.vgpr_counts,
        llvm=args.llvm,
        what_ifs=common.what_ifs(args),
    )
    policy: Policy = args.policy or "llvm"
    with annotating(args.table, options, args.columns, args.prefix, policy, common.note) as result:
        if args.out:
            write_file(args.out, result.schema, result.tables)
        else:
            _print(result, args.prefix, all_outputs=args.columns is not None)


def _print(result: Annotated, prefix: str, all_outputs: bool) -> None:
    names = result.schema.names
    shown = list(range(result.own))
    if result.own > _MOST_COLUMNS:
        labels = [index for index in shown if _LABEL.fullmatch(normal(names[index]))]
        shown = sorted({*(labels[:_MOST_LABELS] or [0]), *result.used})
    if hidden := result.own - len(shown):
        common.note(f"{hidden:,} of the table's columns are not shown; `out=` writes them all")
    for index in range(result.own, len(names)):
        name = names[index].removeprefix(prefix)
        if all_outputs or name in _FIGURES or OUTPUTS[name].group == "request":
            shown.append(index)
    print_tables(
        pa.schema(map(result.schema.field, shown)),
        (_shortened(table.select(shown)) for table in result.tables),
        bounds=[f"{prefix}occupancy", f"{prefix}resident_occupancy"],
        unknown=f"{prefix}unknown",
    )


def _shortened(table: pa.Table) -> pa.Table:
    """A template's name can run to thousands of characters, and every row is padded to it."""
    for index, field in enumerate(table.schema):
        if is_text(field.type):
            text = strings(table.column(index))
            cut = pc.utf8_replace_slice(text, _MOST_CHARACTERS - 3, 2**31, "...")
            is_long = pc.greater(pc.utf8_length(text), _MOST_CHARACTERS)
            table = table.set_column(index, field.name, pc.if_else(is_long, cut, text))
    return table
