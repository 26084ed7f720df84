"""`evaluate` and `occupancy` against their baselines."""

import json
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

import occsweep
from numpy_version import NumpyModel, in_pieces
from occsweep.kernel import set_simd, simd
from oracle.backend import Llvm, Subtarget
from timing import best_times, heading, rate

ROWS = 4_000_000
_FIRST_CALL = """
import json, sys, time, numpy as np, occsweep
def timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
rng, count, threads = np.random.default_rng(0), int(sys.argv[1]), int(sys.argv[2])
tops = {"wg_size": 1024, "vgprs": 512, "sgprs": 102, "lds": 65536}
rows = {key: rng.integers(1, top + 1, count, np.int32) for key, top in tops.items()}
imports = timed(lambda: occsweep.evaluate)
call = lambda: occsweep.evaluate("gfx942", **rows, threads=threads)
first, warm = timed(call), min(timed(call) for _ in range(3))
print(json.dumps([imports, first, warm]))
"""
_FIRST_TOUCH = """
import sys, time, numpy as np, pyarrow as pa
start = time.perf_counter()
np.frombuffer(pa.allocate_buffer(int(sys.argv[1])), np.uint8)[::4096] = 1
print(time.perf_counter() - start)
"""


def _on_path(name: str, job: Callable[[], object]) -> None:
    before = simd()
    set_simd(name)
    job()
    set_simd(before)


def _random_rows(rng: np.random.Generator, most_vgprs: int = 512) -> dict[str, np.ndarray]:
    tops = {"wg_size": 1024, "vgprs": most_vgprs, "sgprs": 102, "lds": 65536}
    return {key: rng.integers(1, top + 1, ROWS, np.int32) for key, top in tops.items()}


def bulk(llvm: Subtarget, alone: bool) -> None:
    rng = np.random.default_rng(0)
    rows = _random_rows(rng)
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
        "  on the AVX2 path": lambda: _on_path("avx2", ours),
        "  on the portable path": lambda: _on_path("portable", ours),
        "  with ranges (against LLVM with ranges)": lambda: ours(ranged),
        "  into memory fresh from the system": in_fresh_memory,
        "vectorised NumPy": lambda: in_pieces(in_numpy, rows),
        "limit: a memory copy of the same bytes": lambda: np.copyto(sink, source),
    }
    times = best_times(5, single=theirs, ranged=lambda: theirs(ranged["wg_min"]), **jobs)
    heading(f"{'occupancy alone' if alone else 'Default columns'}, 4 M random int32 rows on gfx942")
    rate(f"the LLVM loop {'without' if alone else 'with'} hints", ROWS, times["single"])
    for name in jobs:
        baseline = times["ranged" if "ranges" in name else "single"]
        rate(name, ROWS, times[name], baseline)


def other_calls(llvm: Subtarget) -> None:
    rng = np.random.default_rng(0)
    rows = _random_rows(rng)
    nulls = rng.random(ROWS) < 0.1
    hints = ["llvm_next_lds", "llvm_next_wg_size"]
    calls = {
        "with llvm_next_lds and llvm_next_wg_size": {"columns": ["default", *hints]},
        "with a waves-per-eu request": {"waves_per_eu_min": rng.integers(0, 9, ROWS, np.int32)},
        "with nulls in one input": {"vgprs": pa.array(rows["vgprs"], mask=nulls)},
        "  as NaN in pandas": {"vgprs": pd.Series(np.where(nulls, np.nan, rows["vgprs"]))},
        "with no workgroup size": {"wg_size": None},
        'columns="all"': {"columns": "all"},
    }
    jobs = {}
    for name, changes in calls.items():
        jobs[name] = partial(occsweep.evaluate, "gfx942", **rows | changes, threads=1)
        jobs[f"{name}, AVX2"] = partial(_on_path, "avx2", jobs[name])
    theirs = partial(llvm.evaluate, rows["wg_size"], *rows.values())
    ours, expected = occsweep.evaluate("gfx942", **rows, columns=hints), theirs()
    for name in hints:
        assert np.array_equal(ours[name].fill_null(-1), expected[name.removeprefix("llvm_")])
    times = best_times(3, baseline=theirs, **jobs)
    heading("Other columns and inputs, 4 M random int32 rows on gfx942, one thread")
    rate("the LLVM loop with hints", ROWS, times["baseline"])
    for name in calls:
        on_avx2 = f"{times['baseline'] / times[f'{name}, AVX2']:.1f}x with AVX2"
        rate(name, ROWS, times[name], times["baseline"], on_avx2)


def lists() -> None:
    counts = np.random.default_rng(0).integers(1, 513, ROWS // 8)
    kinds = {
        "ints": counts.tolist(),
        "NumPy integers": list(counts),
        "ints and None": [count if count % 10 else None for count in counts.tolist()],
    }
    heading("A list of 500,000 values: all of evaluate, against pyarrow.array of the list alone")
    for name, values in kinds.items():
        ours = partial(occsweep.evaluate, "gfx942", wg_size=256, vgprs=values, threads=1)
        times = best_times(3, ours=ours, baseline=partial(pa.array, values))
        rate(name, len(values), times["ours"], times["baseline"])


def mixed() -> None:
    names = ["gfx90a", "gfx942", "gfx950", "gfx1100"]
    rng = np.random.default_rng(0)
    rows = _random_rows(rng, most_vgprs=256)
    codes = rng.integers(0, len(names), ROWS, np.int8)
    targets = pa.DictionaryArray.from_arrays(codes, names)
    release = Llvm(23)
    loops = [Subtarget(release, name) for name in names]
    # The baseline gets its rows already split by target, and need not merge its results.
    split = [[values[codes == code] for values in rows.values()] for code in range(len(names))]

    def theirs() -> list[dict[str, np.ndarray]]:
        return [loop.evaluate(own[0], *own) for loop, own in zip(loops, split, strict=True)]

    def ours(targets: pa.Array = targets) -> pa.Table:
        return occsweep.evaluate(targets, **rows, threads=1, llvm=23)

    found = ours()["occupancy"].to_numpy()
    assert all(np.array_equal(found[codes == i], x["occupancy"]) for i, x in enumerate(theirs()))
    strings = targets.cast(pa.string())
    times = best_times(5, baseline=theirs, codes=ours, strings=lambda: ours(strings))
    heading("Default columns, 4 M random int32 rows of four mixed targets")
    rate("the LLVM loop with hints", ROWS, times["baseline"])
    rate("evaluate, a dictionary array, one thread", ROWS, times["codes"], times["baseline"])
    rate("  with the targets as plain strings", ROWS, times["strings"], times["baseline"])


def first_call() -> None:
    heading("The very first call in a new process: default columns, 4 M rows, median of 5")
    for threads in (1, 2):
        command = [sys.executable, "-c", _FIRST_CALL, str(ROWS), str(threads)]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(5)]
        imports, first, warm = np.median(runs, axis=0) * 1e3
        print(f"  threads={threads}: {first:.0f} ms, {first / warm:.1f} times a warm call", end="")
        print(f" ({warm:.0f} ms), after {imports:.0f} ms of imports")
    size = occsweep.evaluate("gfx942", vgprs=np.zeros(ROWS, np.int32)).nbytes
    command = [sys.executable, "-c", _FIRST_TOUCH, str(size)]
    touch = np.median([float(subprocess.check_output(command)) for _ in range(5)]) * 1e3
    print(f"  only touching that much fresh memory, on one thread: {touch:.0f} ms")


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
    print(f"{ours / baseline:.2f} times as long")


def main() -> None:
    llvm = Subtarget(Llvm(23), "gfx942")
    bulk(llvm, alone=False)
    bulk(llvm, alone=True)
    other_calls(llvm)
    lists()
    mixed()
    first_call()
    scalar()
