"""`inspect` on what a real clang 22 builds, and on a real library (Debian's packages)."""

import re
import subprocess
from pathlib import Path

import pytest

import occsweep
from support import SAMPLES, label, shapes

# gfx6 cannot run HSA's flat addressing.
TARGETS = [t for t in shapes(22) if t.generation > 6] + [
    occsweep.target(n, llvm=22) for n in ("gfx801", "gfx900", "gfx942")
]
HIP = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) __attribute__((amdgpu_flat_work_group_size(1, 128))) void NAME(float *out) {
#ifdef __HIP_DEVICE_COMPILE__
    __asm volatile("" ::: "v127");
#endif
    out[0] = 1;
}
"""


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("target", TARGETS, ids=label)
def test_every_form_gives_what_clang_printed(target, tmp_path):
    clang = [
        "clang-22",
        "-O2",
        "-target",
        "amdgcn-amd-amdhsa",
        "-nogpulib",
        f"-mcpu={target.processor}",
    ]
    clang += ["-mwavefrontsize64"] * (target.wave_size == 64) + ["-mcumode"] * target.cu_mode
    clang += [SAMPLES / "kernels.cl"]
    log = run(
        *clang, "-S", "-o", "k.s", "-Rpass-analysis=kernel-resource-usage", cwd=tmp_path
    ).stderr
    (tmp_path / "k.log").write_text(log)
    printed = [int(n) for n in re.findall(r"; Occupancy: (\d+)", (tmp_path / "k.s").read_text())]
    for version in [6] if "generic" in target.name else [4, 5, 6]:
        run(*clang, f"-mcode-object-version={version}", "-c", "-o", f"v{version}.o", cwd=tmp_path)
    run("ld.lld-22", "-shared", "--strip-all", "v6.o", "-o", "linked", cwd=tmp_path)
    for path in tmp_path.iterdir():
        table = occsweep.inspect(path, target=target)
        assert table["occupancy"].to_pylist() == printed, path.name
        assert set(table["target"].to_pylist()) == {target.name}


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_hip_objects_and_libraries(tmp_path, flags):
    clang = [
        "clang-22",
        "-O2",
        "-fPIC",
        "-nogpulib",
        "-nogpuinc",
        "--no-offload-new-driver",
        *flags,
    ]
    for name in ("one", "two"):
        (tmp_path / f"{name}.hip").write_text(HIP.replace("NAME", name))
        run(*clang, "--offload-arch=gfx942,gfx1100", "-c", f"{name}.hip", cwd=tmp_path)
    run("cc", "-shared", "one.o", "two.o", "-o", "lib.so", cwd=tmp_path)
    run("ar", "rc", "lib.a", "one.o", "two.o", cwd=tmp_path)
    for name, count in ("one.o", 1), ("lib.so", 2), ("lib.a", 2):
        rows = occsweep.inspect(tmp_path / name).to_pylist()
        found = sorted((row["target"], row["wg_size"], row["occupancy"]) for row in rows)
        assert found == sorted([("gfx1100", 128, 10), ("gfx942", 128, 4)] * count)


def test_rocrand():
    (library,) = Path("/usr/lib").glob("*/librocrand.so.1")
    table = occsweep.inspect(library)
    assert len(table) == 560
    assert all(table["launchable"].to_pylist())
