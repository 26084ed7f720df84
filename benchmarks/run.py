"""Every benchmark, each as a ratio within this run. See docs/benchmarks.md."""

import platform
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import kernel
import sweeps
from occsweep.kernel import simd
from occsweep.threads import thread_count
from oracle.backend import Llvm, Subtarget


def main() -> None:
    print(
        f"{thread_count(None)} cores, {simd()}; Python {platform.python_version()},"
        f" NumPy {np.__version__}, pyarrow {pa.__version__}; the baseline is libLLVM 23"
    )
    kernel.pruning()  # first, since the large arrays of the others would leave malloc warm
    llvm = Subtarget(Llvm(23), "gfx942")
    kernel.bulk(llvm, alone=False)
    kernel.bulk(llvm, alone=True)
    kernel.scalar()
    with tempfile.TemporaryDirectory() as folder:
        sweeps.speed(llvm, Path(folder))
        sweeps.scaling(Path(folder))


if __name__ == "__main__":
    main()
