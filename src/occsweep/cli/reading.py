"""The flags that describe a source, and the record of options that they make."""

import argparse
from collections.abc import Callable
from typing import get_args

from occsweep.cli import common
from occsweep.sources.options import Options, VgprCounts

TABLE_TARGET_HELP = "default: a target column, or the profiler's file beside the table"
_FLAGS = (
    *("wg_size", "default_wg_size", "dynamic_lds", "wave_size", "vgpr_counts"),
    *("compute_units", "llvm"),
)


def add_default_wg_size(parser: common.Parser) -> None:
    parser.add_argument(
        "--default-wg-size",
        type=int,
        metavar="N",
        help="the workgroup size of the kernels that state none; the others keep theirs",
    )


def add_dynamic_lds(parser: common.Parser) -> None:
    parser.add_argument(
        "--dynamic-lds",
        type=common.size,
        metavar="BYTES",
        help="LDS to add to each row; 0 says that a profile's static LDS is all there is",
    )


def add_table_options(parser: common.Parser) -> None:
    add = parser.add_argument
    common.add_column_map(parser)
    add("--wave-size", type=int, choices=(32, 64), help="for RDNA rows that do not record theirs")
    add(
        "--vgpr-counts",
        choices=get_args(VgprCounts),
        help="how the profiler counted VGPRs (default: as the table's evidence shows)",
    )


def options(
    args: argparse.Namespace, on_error: Callable[[Exception], object] | None = None
) -> Options:
    """From whichever of the flags the command has."""
    return Options.of(
        common.one_target(args),
        **{name: getattr(args, name, None) for name in _FLAGS},
        column=dict(getattr(args, "column", ())),
        what_ifs=common.what_ifs(args),
        on_error=on_error,
        note=common.note,
    )
