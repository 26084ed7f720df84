"""Sweeps against the LLVM loop and pyarrow's defaults, and how they scale."""

import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import occsweep
from occsweep.sweeps.plan import MAX_ROWS, Plan
from occsweep.sweeps.writer import open_writer, row_groups
from occsweep.threads import run_all
from oracle.backend import Llvm, Subtarget
from timing import best_times, heading, rate

AXES = {
    "wg_size": range(32, 1025, 32),
    "vgprs": range(4, 513, 4),
    "sgprs": range(16, 97, 16),
    "lds": range(0, 65537, 256),
}
# ru_maxrss would start from this process's size, and VmHWM does not.
_IN_A_NEW_PROCESS = """
import json, sys, occsweep
done = occsweep.sweep("gfx942", out=sys.argv[1], threads=2, progress=False, wg_size="32:1024:32",
                      vgprs="1:512", sgprs=sys.argv[2], lds="0:64k:80")
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(json.dumps([done.rows, done.seconds, int(peak[0]) * 1024]))
"""


def speed(llvm: Subtarget, folder: Path) -> None:
    grids = np.meshgrid(*(np.array(axis, np.int32) for axis in AXES.values()), indexing="ij")
    inputs = {key: grid.ravel() for key, grid in zip(AXES, grids, strict=True)}
    rows = len(inputs["lds"])
    results = {}

    def theirs() -> None:
        outputs = llvm.evaluate(inputs["wg_size"], *inputs.values())
        pq.write_table(pa.table(inputs | outputs), folder / "baseline.parquet")

    def ours(target: str = "gfx942", threads: int = 2, **options: object) -> None:
        out = folder / str(len(list(folder.iterdir())))
        results[target] = occsweep.sweep(
            target, out=out, threads=threads, progress=False, **options
        )

    columns = tuple(occsweep.evaluate("gfx942").column_names)
    plan = Plan([occsweep.target("gfx942")], AXES, columns, "llvm", 0, MAX_ROWS)
    parts = [list(row_groups(part.recipe, part.start, part.stop)) for part in plan.parts()]

    def encode(tables: list[pa.Table]) -> None:
        with open_writer(pa.BufferOutputStream(), tables[0].schema) as writer:
            for table in tables:
                writer.write_table(table)

    times = best_times(
        7,
        baseline=theirs,
        two=partial(ours, **AXES),
        one=partial(ours, threads=1, **AXES),
        encoding=lambda: run_all(encode, parts, 2),
        summary=lambda: occsweep.sweep("gfx942", summary=True, **AXES),
    )
    baseline, size = times["baseline"], (folder / "baseline.parquet").stat().st_size
    heading(f"The gfx942 sweep of {rows:,} rows")
    rate("the LLVM loop, then pyarrow's defaults", rows, baseline, note=f"{size / rows:.3f} B/row")
    note = f"{results['gfx942'].bytes / rows:.3f} B/row; must reach 12x in 0.3 B/row, aim 20x"
    rate("sweep, two threads", rows, times["two"], baseline, note)
    rate("  on one thread", rows, times["one"], baseline)
    rate("limit: pyarrow's encoding alone, two threads", rows, times["encoding"], baseline)
    rate("--summary (against writing)", rows, times["summary"], times["two"])

    times = best_times(3, every=partial(ours, "all"), summary=lambda: occsweep.sweep(summary=True))
    done = results["all"]
    shapes = len({target.shape for target in occsweep.targets()})
    heading(
        f"The standard sweep: {done.rows:,} rows, {times['every']:.2f} s, {done.bytes / 1e6:.1f} MB"
    )
    note = f"must reach 50x, aim 100x; {done.targets} targets reuse {shapes} shapes"
    rate(
        "sweep, two threads (against the baseline above)",
        done.rows,
        times["every"],
        baseline / rows * done.rows,
        note,
    )
    rate("--summary (against writing)", done.rows, times["summary"], times["every"])


def scaling(folder: Path) -> None:
    heading("Scaling, each in a new process on two threads")
    runs = []
    for sgprs in ("16,96", "5:100:5"):
        out = folder / "scaling"
        command = [sys.executable, "-c", _IN_A_NEW_PROCESS, str(out), sgprs]
        rows, seconds, peak = json.loads(subprocess.check_output(command))
        shutil.rmtree(out)
        runs.append((seconds / rows, peak))
        print(f"  {rows:>12,} rows in {seconds:5.2f} s, peak {peak / 1e6:.0f} MB (at most 600)")
    pace, memory = (large / small for small, large in zip(*runs, strict=True))
    print(f"  10x the rows: {memory:.2f}x the memory (at most 1.3), {pace:.2f}x the time per row")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        speed(Subtarget(Llvm(23), "gfx942"), Path(folder))
        scaling(Path(folder))
