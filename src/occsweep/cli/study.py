"""occsweep study"""

import argparse
from pathlib import Path
from typing import Any

import pyarrow as pa

from occsweep.cli import common, reading
from occsweep.cli.show import print_tables
from occsweep.pictures import canvas
from occsweep.pictures.findings import plot_study
from occsweep.reports.studies.study import study
from occsweep.rows.files import check_output
from occsweep.sweeps.definition import read_definition

_FROM_A_DEFINITION = ("target", "vary", "what_if", "llvm", "threads")
_BAR_WIDTH = 24


def add_arguments(parser: common.Parser) -> None:
    parser.epilog = common.AXIS_HELP
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="PATH",
        help="what inspect, annotate or profile reads, and any .toml definition of the study",
    )
    add("-o", "--out", metavar="FILE", help=common.FILE_HELP + "; or a .png or .svg picture")
    add("--target", action="append", metavar="T", help="the GPUs to try (default: their own)")
    common.add_vary(parser)
    add("--built-for", metavar="T", help="study only the kernels that were built for this GPU")
    add("--padded", action="store_true", help="keep the compiler's padding of the registers")
    add("--per-kernel", action="store_true", help="give a row for each kernel and variant")
    common.add_launch(parser)
    reading.add_table_options(parser)
    add("--threads", type=int, metavar="N", help="threads to use (default: one per core)")
    common.add_release(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> None:
    is_picture = Path(args.out or "").suffix.lower() in canvas.SUFFIXES
    if args.out and not is_picture:
        check_output(args.out, args.paths)
    findings = study(
        [path for path in args.paths if not path.endswith(".toml")],
        **_definition(args),
        built_for=args.built_for,
        padded=args.padded,
        per_kernel=args.per_kernel,
        out=None if is_picture else args.out,
        wg_size=args.wg_size,
        dynamic_lds=args.dynamic_lds,
        wave_size=args.wave_size,
        vgpr_counts=args.vgpr_counts,
        column=dict(args.column),
        note=common.note,
    )
    if is_picture:
        plot_study(findings, out=args.out)
    elif not args.out:
        shown = findings if args.per_kernel else _readable(findings)
        print_tables(shown.schema, [shown])


def _definition(args: argparse.Namespace) -> dict[str, Any]:
    """The options that a TOML file can hold. Flags override them."""
    options = {"what_if": read_definition(args.what_if).get("what_if")} if args.what_if else {}
    for path in args.paths:
        if path.endswith(".toml"):
            options |= read_definition(path)
            if others := options.keys() - set(_FROM_A_DEFINITION):
                known = ", ".join(_FROM_A_DEFINITION)
                raise ValueError(f"{path}: {min(others)} is for sweeps; a study takes {known}")
    flags = {"target": args.target, "llvm": args.llvm, "threads": args.threads}
    options |= {key: value for key, value in flags.items() if value is not None}
    return options | {"vary": {**(options.get("vary") or {}), **common.by_name(args.vary)}}


def _readable(findings: pa.Table) -> pa.Table:
    rows = findings.to_pylist()
    longest = max(row["mean_resident_occupancy"] for row in rows) or 1
    for row in rows:
        mean, before = row.pop("mean_resident_occupancy"), row.pop("baseline_resident_occupancy")
        is_bound = row.pop("unknown") is not None
        if "mean_occupancy" in row:
            row["compiler's mean"] = f"{row.pop('mean_occupancy'):.2f}"
        row["mean waves"] = f"<={mean:.2f}" if is_bound else f"{mean:.2f}"
        row["change"] = f"{mean / before - 1:+.0%}" if before and mean != before else None
        row[""] = "#" * round(_BAR_WIDTH * mean / longest)
    return pa.Table.from_pylist(rows)
