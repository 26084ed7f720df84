"""occsweep inspect"""

import argparse
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from occsweep.cli import common
from occsweep.cli.show import emit, print_tables
from occsweep.reports.figures import beside_unknown
from occsweep.reports.inspect import advice_for, figures, least_occupancy
from occsweep.rows.advice import Advice
from occsweep.rows.files import check_output
from occsweep.sources.compiled.table import Build, read_build
from occsweep.text import counted

_BATCH = 2_000
_SETTLED_BY = {"wg_size": "--wg-size", "sgprs": "the code object", "lds": "--dynamic-lds"}


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders; - or nothing for stdin")
    add("-o", "--out", metavar="FILE", help=common.FILE_HELP)
    add("--target", metavar="T", help="the GPU: for logs, generic code and bundles of several")
    common.add_launch(parser)
    add(
        "--min-occupancy",
        type=int,
        metavar="N",
        help="fail unless each resident figure is N or more",
    )
    common.add_columns(parser)
    common.add_release(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> int:
    if not args.paths and os.isatty(0):
        raise ValueError("give a PATH, or pipe a build log to stdin")
    if args.out:
        check_output(args.out, args.paths)
    target, columns = common.one_target(args), beside_unknown(args.columns)
    problems: list[Exception] = []
    build = read_build(
        args.paths or ["-"],
        target=args.target if ":" in (args.target or "") else target,  # to keep its features
        wg_size=args.wg_size,
        dynamic_lds=args.dynamic_lds,
        llvm=args.llvm,
        on_error=problems.append,
    )
    if args.out:
        check_output(args.out, build.files)
    if len(build.table) and (args.out or args.columns):
        table = figures(build, columns)
        emit(args.out, table.schema, [table])
    elif len(build.table):
        _print_worst_first(build)
    failures = list(_shortfalls(build, args.min_occupancy)) if args.min_occupancy else []
    for problem in [*problems, *failures]:
        common.complain("error", problem)
    return 1 if problems or failures else 0


def _shortfalls(build: Build, least: int) -> Iterator[str]:
    """An upper bound proves nothing, so a kernel passes only if its worst launch does."""
    table = figures(build, ["resident_occupancy"])
    below = table["resident_occupancy"].to_numpy() < least
    unproven = ~below & (least_occupancy(build) < least)
    kernels = counted(len(table), "kernel")
    if len(low := table.filter(below)):
        yield (
            f"resident occupancy is below {least} for {len(low):,} of {kernels},"
            f" among them {low['name'][0].as_py() or 'one with no name'}"
        )
    if len(low := table.filter(unproven)):
        doubts = "+".join(low["unknown"].unique().to_pylist())
        yield (
            f"resident occupancy may be below {least} for {len(low):,} of {kernels},"
            f" among them {low['name'][0].as_py() or 'one with no name'};"
            f" give {' and '.join(flag for key, flag in _SETTLED_BY.items() if key in doubts)}"
        )


def _print_worst_first(build: Build) -> None:
    table, advice = figures(build, ["resident_occupancy", "occupancy"]), advice_for(build)
    order = pc.sort_indices(
        table, [("resident_occupancy", "ascending"), ("occupancy", "ascending")]
    )
    is_shown = {
        "unknown": table["unknown"].null_count < len(table),
        "printed": pc.any(pc.not_equal(table["reported_occupancy"], table["occupancy"])).as_py(),
        "padded from": pc.any(table["padded"]).as_py(),
        "file": len(table["file"].unique()) > 1,
    }
    hidden = [name for name, shown in is_shown.items() if not shown]

    # Taking rows from a column in chunks copies all of it, so the long ones are read cell by cell.
    files, names = table["file"], table["name"]
    short = table.drop_columns(["file", "kernel", "name"]).combine_chunks()

    def readable(rows: pa.Array) -> pa.Table:
        lines = [
            _readable(row, advice[at]) | {"file": files[at].as_py(), "kernel": names[at].as_py()}
            for row, at in zip(short.take(rows).to_pylist(), rows.to_pylist(), strict=True)
        ]
        return pa.Table.from_pylist(lines).drop_columns(hidden)

    batches = (order.slice(start, _BATCH) for start in range(0, len(order), _BATCH))
    print_tables(readable(order.slice(0, 1)).schema, map(readable, batches), bounds=["resident"])
    if "bound" in table["wg_size_source"].unique().to_pylist():
        print(
            "wg_size 1..N: the kernel states only a bound, and residency is for N threads if they"
            " fit; --wg-size gives the real size."
        )


def _readable(row: dict[str, Any], advice: Advice) -> dict[str, Any]:
    printed = row["reported_occupancy"]
    if row["reported_llvm"]:
        printed = f"{printed} (LLVM {row['reported_llvm']})"
    used = f"{row['used_vgprs']} VGPRs, {row['used_sgprs']} SGPRs"
    spills = [row[key] for key in ("vgpr_spills", "sgpr_spills") if row[key] is not None]
    sizes = {"bound": f"1..{row['wg_size']}", "unknown": "?"}
    return {
        "resident": row["resident_occupancy"],
        "unknown": row["unknown"],
        "occupancy": row["occupancy"],
        "printed": printed and str(printed),
        "target": ":".join(filter(None, [row["target"], row["features"]])),
        "wg_size": sizes.get(row["wg_size_source"], str(row["wg_size"])),
        **{key: row[key] for key in ("vgprs", "agprs", "sgprs", "lds", "scratch")},
        "spills": sum(spills) if spills else None,
        "padded from": used if row["padded"] else None,
        "limited by": advice.limited_by,
        "to gain a wave": advice.text,
    }
