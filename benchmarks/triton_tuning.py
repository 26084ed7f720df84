"""Shortlisting a Triton matmul's configurations, against Triton's own compiles of them.

Each run is a new process with an empty cache, and is timed after its imports.
"""

import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import occsweep
from occsweep.threads import thread_count
from timing import heading

TARGET = "gfx942"

Configs = list[dict[str, int]]
Method = Callable[..., Configs]


def space(bms: list[int], bns: list[int], bks: list[int], stages: list[int]) -> Configs:
    return [
        {"BM": bm, "BN": bn, "BK": bk, "num_warps": 8, "num_stages": count}
        for bm, bn, bk, count in product(bms, bns, bks, stages)
    ]


SPACES = {
    "large tiles": space([64, 128, 256], [128, 256], [64, 128, 256], [2, 3]),
    "small tiles": space([32, 64, 128], [64, 128], [32, 64], [1, 2]),
}


def by_triton(kernel: Any, args: dict[str, Any], configs: Configs) -> Configs:
    """What the autotuner does before it times anything: compile each in turn, and check its LDS."""
    import triton

    from triton_driver import StandIn, tensors

    triton.runtime.driver.set_active(StandIn(TARGET))
    limit = occsweep.target(TARGET).lds_per_workgroup
    compiled = [kernel.warmup(**tensors(args), **config, grid=(1,)) for config in configs]
    return [c for c, each in zip(configs, compiled, strict=True) if each.metadata.shared <= limit]


def by_shortlist(kernel: Any, args: dict[str, Any], configs: Configs, **options: Any) -> Configs:
    from occsweep.tuners.triton import shortlist

    return shortlist(TARGET, kernel, args, configs, **options).configs


def timed(method: Method, configs: Configs, options: dict[str, Any]) -> tuple[float, Configs]:
    sys.path.append(str(Path(__file__).parents[1]))
    from examples.triton_matmul import ARGS, matmul

    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        start = time.perf_counter()
        survivors = method(matmul, ARGS, configs, **options)
        return time.perf_counter() - start, survivors


def afresh(method: Method, configs: Configs, **options: Any) -> tuple[float, Configs]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, method, configs, options).result()


def main() -> None:
    if not find_spec("triton"):
        heading("Triton: skipped, since it is not installed")
        return
    import triton

    cores = thread_count(None)
    runs = {
        f"shortlist, {cores} threads": {},
        f"shortlist, {cores} threads, timeout=600": {"timeout": 600},
        "shortlist, 1 thread": {"threads": 1},
    }
    for name, configs in SPACES.items():
        baseline, fitting = afresh(by_triton, configs)
        heading(f"An fp16 matmul on {TARGET}, {name}: {len(fitting)} of {len(configs)} fit")
        print(f"  {f'Triton {triton.__version__}':<52}{baseline:>9.1f} s {'baseline':>9}")
        for label, options in runs.items():
            seconds, survivors = afresh(by_shortlist, configs, **options)
            assert survivors == fitting
            print(f"  {label:<52}{seconds:>9.1f} s {baseline / seconds:>8.2f}x", flush=True)
