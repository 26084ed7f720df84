"""The one door to the compiled kernel. Imports neither NumPy nor pyarrow."""

from functools import lru_cache

from occsweep import facts
from occsweep.kernel.core import (
    Kernel,
    Occupancy,
    expand,
    extremes,
    read_objects,
    run_rows,
    set_simd,
    simd,
    squeeze,
    tally,
)

__all__ = [
    "Kernel",
    "Occupancy",
    "expand",
    "extremes",
    "kernel_for",
    "kernel_for_shape",
    "read_objects",
    "run_rows",
    "set_simd",
    "simd",
    "squeeze",
    "tally",
]

# A kernel holds tables of up to 9 MB, so a search over what-if targets must not keep them all.
kernel_for_shape = lru_cache(maxsize=96)(Kernel)


@lru_cache(maxsize=256)
def kernel_for(target: facts.TargetLike, llvm: int | None = None) -> Kernel:
    chip = facts.target(target, llvm=llvm)
    return kernel_for_shape(*chip.shape, chip.chip_units or 0)
