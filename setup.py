"""Builds the kernel. All metadata is in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

KERNEL = "src/occsweep/kernel"

extension = Extension(
    "occsweep.kernel.core",
    [f"{KERNEL}/core.pyx"],
    include_dirs=[KERNEL],
    depends=glob(f"{KERNEL}/*.h") + glob(f"{KERNEL}/*.pxi"),
    # The loops vectorise only at -O3, and only if a division may run on a row that will not
    # use it. Never add -ffast-math: the quotients must be exact.
    extra_compile_args=["-O3", "-fno-trapping-math"],
)
setup(ext_modules=cythonize([extension], build_dir="build"))
