"""Builds the kernel. All metadata is in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNEL = "src/occsweep/kernel"
# The loops vectorise only at -O3, and their floats are all finite whole numbers or quotients of
# them. Never add -ffast-math or /fp:fast: their approximate divisions would change results.
GCC_FLAGS = ["-O3", "-fno-trapping-math", "-ffinite-math-only", "-fno-signed-zeros"]
MSVC_FLAGS = ["/O2", "/fp:precise"]


class BuildKernel(build_ext):
    def build_extension(self, extension):
        is_msvc = self.compiler.compiler_type == "msvc"
        extension.extra_compile_args = MSVC_FLAGS if is_msvc else GCC_FLAGS
        super().build_extension(extension)


kernel = Extension(
    "occsweep.kernel.core",
    [f"{KERNEL}/core.pyx"],
    include_dirs=[KERNEL],
    depends=glob(f"{KERNEL}/*.h") + glob(f"{KERNEL}/*.pxi"),
)
setup(ext_modules=cythonize([kernel], build_dir="build"), cmdclass={"build_ext": BuildKernel})
