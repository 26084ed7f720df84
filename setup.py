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
    # The loops vectorise only at -O3, and their floats are all finite whole numbers or quotients
    # of them. Never add -ffast-math: its approximate divisions would change results.
    extra_compile_args=["-O3", "-fno-trapping-math", "-ffinite-math-only", "-fno-signed-zeros"],
)
setup(ext_modules=cythonize([extension], build_dir="build"))
