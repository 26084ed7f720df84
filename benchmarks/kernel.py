"""`evaluate`, `occupancy` and `prune_space` against their baselines."""

import timeit
from collections.abc import Callable
from itertools import product
from math import prod

import numpy as np
import pyarrow as pa

import occsweep
from numpy_version import NumpyModel, in_pieces
from occsweep.kernel import set_simd, simd
from oracle.backend import Subtarget
from timing import best_times, heading, rate

ROWS = 4_000_000


def _on_portable_path(job: Callable[[], object]) -> None:
    before = simd()
    set_simd(False)
    job()
    set_simd(before == "avx2")


def bulk(llvm: Subtarget, alone: bool) -> None:
    rng = np.random.default_rng(0)
    tops = {"wg_size": 1024, "vgprs": 512, "sgprs": 102, "lds": 65536}
    rows = {key: rng.integers(1, top + 1, ROWS, np.int32) for key, top in tops.items()}
    wide = {key: values.astype(np.int64) for key, values in rows.items()}
    ranged = rows | {"wg_min": rng.integers(1, rows["wg_size"] + 1).astype(np.int32)}
    model = NumpyModel(occsweep.target("gfx942"))
    in_numpy = model.occupancy if alone else model.default

    def ours(inputs: dict[str, np.ndarray] = rows, threads: int = 1) -> pa.Table:
        columns = "occupancy" if alone else None
        return occsweep.evaluate("gfx942", **inputs, columns=columns, threads=threads)

    def theirs(wg_min: np.ndarray = rows["wg_size"]) -> dict[str, np.ndarray]:
        return llvm.evaluate(wg_min, *rows.values(), hints=not alone)

    table = ours()
    assert np.array_equal(table["occupancy"], theirs()["occupancy"])
    for key, values in in_pieces(in_numpy, rows).items():
        assert key == "limited_by" or np.array_equal(table[key].cast("int32").fill_null(-1), values)
    # A copy reads and writes each byte, so this moves as many bytes as the kernel does.
    source = np.ones((16 * ROWS + table.nbytes) // 2, np.uint8)
    sink = source.copy()
    del table

    def in_fresh_memory() -> None:
        pa.default_memory_pool().release_unused()
        ours()

    jobs = {
        "evaluate, one thread": ours,
        "  on two threads": lambda: ours(threads=2),
        "  with int64 inputs": lambda: ours(wide),
        "  on the portable path": lambda: _on_portable_path(ours),
        "  with ranges (against LLVM with ranges)": lambda: ours(ranged),
        "  into memory fresh from the system": in_fresh_memory,
        "vectorised NumPy": lambda: in_pieces(in_numpy, rows),
        "limit: a memory copy of the same bytes": lambda: np.copyto(sink, source),
    }
    times = best_times(10, single=theirs, ranged=lambda: theirs(ranged["wg_min"]), **jobs)
    heading(f"{'occupancy alone' if alone else 'Default columns'}, 4 M random int32 rows on gfx942")
    rate(f"the LLVM loop {'without' if alone else 'with'} hints", ROWS, times["single"])
    goal = "must reach 60x, aim 150x" if alone else "must reach 25x, aim 50x"
    for name, job in jobs.items():
        baseline = times["ranged" if "ranges" in name else "single"]
        rate(name, ROWS, times[name], baseline, goal if job is ours else "")


def scalar() -> None:
    calls = {
        "numpy.minimum(3, 4)": "np.minimum(3, 4)",
        "occupancy()": "occsweep.occupancy('gfx942', wg_size=256, vgprs=96, lds=16384)",
    }
    timers = {name: timeit.Timer(code, globals=globals()) for name, code in calls.items()}
    times = best_times(
        9, **{name: lambda t=timer: t.timeit(50_000) for name, timer in timers.items()}
    )
    heading("One call")
    baseline, ours = (seconds / 50_000 * 1e9 for seconds in times.values())
    print(f"  numpy.minimum(3, 4) takes {baseline:.0f} ns and occupancy() {ours:.0f} ns:", end=" ")
    print(f"{ours / baseline:.2f} times as long (at most 2)")


def pruning() -> None:
    axes = {
        "BM": range(8, 408, 8),
        "BN": range(8, 408, 8),
        "BK": range(8, 168, 8),
        "stages": range(1, 6),
        "warps": [1, 2, 4, 8, 16],
        "vgprs": range(32, 288, 32),
    }
    points = prod(map(len, axes.values()))
    counts = set()

    def loop() -> None:
        kept = 0
        for m, n, k, stages, warps, vgprs in product(*axes.values()):
            lds = 2 * (m + n) * k * stages
            result = occsweep.occupancy("gfx942", wg_size=64 * warps, vgprs=vgprs, lds=lds)
            kept += result.resident_occupancy >= 2
        counts.add(kept)

    def ours() -> None:
        chunks = occsweep.prune_space(
            "gfx942",
            axes,
            min_occupancy=2,
            wg_size=lambda c: 64 * c["warps"],
            lds=lambda c: 2 * (c["BM"] + c["BN"]) * c["BK"] * c["stages"],
        )
        counts.add(sum(map(len, chunks)))

    baseline, seconds = best_times(3, loop=loop, ours=ours).values()
    (kept,) = counts
    heading(f"Pruning {points:,} points, of which {kept:,} survive")
    rate("a Python loop over occupancy()", points, baseline)
    rate("prune_space, one thread", points, seconds, baseline, "must reach 50x")
