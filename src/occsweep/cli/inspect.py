"""occsweep inspect"""

import argparse
import os
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from occsweep import facts
from occsweep.cli import common
from occsweep.cli.show import emit, print_tables
from occsweep.kernel.advice import next_step, next_workgroup, why_blocked
from occsweep.kernel.columns import choose_columns
from occsweep.reports.inspect import inspect
from occsweep.rows.files import check_output

_FOOTNOTES = {
    "bound": "1..N: the kernel states only a bound, and residency is for N threads; --wg-size"
    " gives the real size.",
    "unknown": "?: a log does not tell the size, and residency is for the most favourable one;"
    " --wg-size gives the real size.",
}


def add_arguments(parser: common.Parser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files and folders; - or nothing for stdin")
    add("-o", "--out", metavar="FILE", help=common.FILE_HELP)
    add("--target", metavar="T", help="the target of build logs, which do not name theirs")
    add("--wg-size", type=int, metavar="N", help="the workgroup size of the real launch")
    add("--dynamic-lds", type=common.size, metavar="BYTES", help="LDS added at the launch")
    add("--min-occupancy", type=int, metavar="N", help="fail if a resident occupancy is below N")
    common.add_columns(parser)
    common.add_release(parser)
    common.add_what_if(parser)


def run(args: argparse.Namespace) -> int:
    if not args.paths and os.isatty(0):
        raise ValueError("give a PATH, or pipe a build log to stdin")
    if args.out:
        check_output(args.out, args.paths)
    target, wanted = common.one_target(args), choose_columns(args.columns, ())
    needed = [name for name in ("resident_occupancy", "blocked_by") if name not in wanted]
    problems: list[Exception] = []
    table = inspect(
        args.paths or ["-"],
        target=target,
        wg_size=args.wg_size,
        dynamic_lds=args.dynamic_lds,
        columns=[*wanted, *needed],
        llvm=args.llvm,
        on_error=problems.append,
    )
    if args.out and len(table):
        check_output(args.out, table["file"].unique().to_pylist())
    if len(table) and (args.out or args.columns):
        kept = table.drop_columns(needed)
        emit(args.out, kept.schema, [kept])
    elif len(table):
        _print_worst_first(table, {target.name: target} if target else {})
    for problem in problems:
        common.complain("error", problem)
    low = table.filter(pc.field("resident_occupancy") < (args.min_occupancy or 0))
    if len(low):
        common.complain(
            "error",
            f"resident occupancy is below {args.min_occupancy} for {len(low)} of"
            f" {common.counted(len(table), 'kernel')}, among them {low['kernel'][0].as_py()}",
        )
    return 1 if problems or len(low) else 0


def _print_worst_first(table: pa.Table, targets: dict[str, facts.Target]) -> None:
    table = table.sort_by([("resident_occupancy", "ascending"), ("occupancy", "ascending")])
    for name in table["target"].unique().to_pylist():
        targets[name] = targets.get(name) or facts.target(name)
    several = len(table["file"].unique()) > 1

    def readable(batch: pa.RecordBatch) -> pa.Table:
        rows = [_readable(row, targets[row["target"]], several) for row in batch.to_pylist()]
        return pa.Table.from_pylist(rows)

    print_tables(readable(table.slice(0, 1)).schema, map(readable, table.to_batches(10_000)))
    sources = table["wg_size_source"].unique().to_pylist()
    for source, footnote in _FOOTNOTES.items():
        if source in sources:
            print(f"wg_size {footnote}")
    if pc.any(table["padded"]).as_py():
        print(
            "(padded): the kernel allocates more registers than it uses. The compiler does that"
            " to enforce waves-per-eu, or to match the limit set by LDS or workgroup size."
        )


def _readable(row: dict[str, Any], target: facts.Target, with_file: bool) -> dict[str, Any]:
    limit, advice = row["limited_by"] or "reported", next_step(row) if row["limited_by"] else None
    if row["blocked_by"]:
        limit, advice = "cannot launch", why_blocked(target, row["blocked_by"])
    elif row["resident_occupancy"] < row["occupancy"]:
        limit, advice = "whole workgroups", next_workgroup(target, row)
    elif row["occupancy"] >= target.max_waves:
        limit = "hardware"
    spills = [row[key] for key in ("vgpr_spills", "sgpr_spills") if row[key] is not None]
    sizes = {"bound": f"1..{row['wg_size']}", "unknown": "?"}
    return {
        "resident": row["resident_occupancy"],
        "occupancy": row["occupancy"],
        "target": row["target"],
        "wg_size": sizes.get(row["wg_size_source"], str(row["wg_size"])),
        **{key: row[key] for key in ("vgprs", "agprs", "sgprs", "lds", "scratch")},
        "spills": sum(spills) if spills else None,
        "limited by": limit + " (padded)" * bool(row["padded"]),
        "to gain a wave": advice,
        **({"file": row["file"]} if with_file else {}),
        "kernel": row["kernel"],
    }
