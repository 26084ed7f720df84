"""A sweep of tile formulas, and a study of many kernels on many variants."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import occsweep
from oracle.backend import Llvm, Subtarget
from timing import best_times, heading, rate

TILES = {
    "BM": range(8, 408, 8),
    "BN": range(8, 408, 8),
    "BK": range(8, 328, 8),
    "stages": range(1, 6),
    "warps": [1, 2, 4, 8, 16],
    "bytes": [1, 2, 4, 8],
}
FORMULAS = {
    "wg_size": "warps * wave_size",
    "vgprs": "cdiv(BM * BN, wg_size) + cdiv((BM + BN) * BK * bytes, 4 * wg_size) + 32",
    "lds": "(BM + BN) * BK * bytes * max(stages - 1, 1)",
}
KERNELS = 100_000
VARY = {"vgpr_file": "512:1136:16", "lds_pool": "64k:256k:8k"}
COST = "vgpr_file * 256 * simds + lds_pool"


def tiles(llvm: Subtarget, folder: Path) -> None:
    grids = np.meshgrid(*(np.array(axis, np.int32) for axis in TILES.values()), indexing="ij")
    axes = {name: grid.ravel() for name, grid in zip(TILES, grids, strict=True)}
    m, n, k, stages, warps, size = axes.values()
    threads, tile = 64 * warps, (m + n) * k * size
    inputs = {
        "wg_size": threads,
        "vgprs": -(-m * n // threads) - (-tile // (4 * threads)) + 32,
        "lds": tile * np.maximum(stages - 1, 1),
    }

    def theirs() -> None:
        outputs = llvm.evaluate(threads, threads, vgprs=inputs["vgprs"], lds=inputs["lds"])
        pq.write_table(pa.table(axes | inputs | outputs), folder / "baseline.parquet")

    def ours(**options: object) -> None:
        out = folder / str(len(list(folder.iterdir())))
        occsweep.sweep("gfx942", axes=TILES, **FORMULAS, out=out, progress=False, **options)

    times = best_times(
        2,
        baseline=theirs,
        two=lambda: ours(threads=2),
        one=lambda: ours(threads=1),
        where=lambda: ours(threads=2, where="BM >= BN", launchable=True),
    )
    rows = len(threads)
    heading(f"A GEMM space of {rows:,} points, by formulas, to Parquet")
    rate("the LLVM loop, then pyarrow's defaults", rows, times["baseline"])
    rate("sweep, two threads", rows, times["two"], times["baseline"])
    rate("  on one thread", rows, times["one"], times["baseline"])
    rate("  keeping only BM >= BN that can launch", rows, times["where"], times["baseline"])


def study(llvm: Subtarget) -> None:
    rng = np.random.default_rng(0)
    tops = {"wg_size": 1024, "vgprs": 512, "sgprs": 102, "lds": 65536}
    columns = {key: rng.integers(1, top + 1, KERNELS, np.int32) for key, top in tops.items()}
    kernels = pa.table(columns)
    assert kernels.group_by(list(tops)).aggregate([]).num_rows == KERNELS

    def ours(table: pa.Table = kernels, threads: int = 2) -> pa.Table:
        return occsweep.study(table, target="gfx942", vary=VARY, threads=threads)

    def theirs() -> None:
        for _ in range(20):
            llvm.evaluate(columns["wg_size"], *columns.values(), hints=False)

    variants = len(ours())
    times = best_times(
        3,
        baseline=theirs,
        two=ours,
        one=lambda: ours(threads=1),
        priced=lambda: occsweep.study(kernels, target="gfx942", vary=VARY, cost=COST, threads=2),
        open=lambda: ours(kernels.drop_columns("sgprs")),
    )
    rows, baseline = KERNELS * variants, times["baseline"] / 20 * variants
    heading(f"A study of {KERNELS:,} distinct kernels on {variants:,} variants")
    rate("the LLVM loop without hints, on gfx942 as it is", rows, baseline)
    rate("study, two threads", rows, times["two"], baseline)
    rate("  on one thread", rows, times["one"], baseline)
    rate("  with a cost and its front", rows, times["priced"], baseline)
    rate("  with no SGPR column, which leaves bounds to find", rows, times["open"], baseline)


def main() -> None:
    llvm = Subtarget(Llvm(23), "gfx942")
    with tempfile.TemporaryDirectory() as folder:
        tiles(llvm, Path(folder))
    study(llvm)
