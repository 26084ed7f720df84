"""The search for LDS in machine code, against clang 22 and llvm-objdump."""

import re
import struct
from pathlib import Path

import pytest
from test_compilers import by_kernel, run

import occsweep
from occsweep.sources.compiled import binaries, machine_code
from occsweep.sources.window import Window

SOURCE = """
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void
#define LANE __builtin_amdgcn_workitem_id_x()
extern __attribute__((shared)) int tile[];
__attribute__((device, noinline)) int helper(int *d) { return tile[d[0]]; }
KERNEL empty() { __builtin_unreachable(); }
KERNEL uses_ds(int *d) { d[LANE] = tile[d[LANE]]; }
KERNEL uses_atomic(int *d) { __atomic_fetch_add(tile + LANE, d[0], __ATOMIC_RELAXED); }
KERNEL uses_flat(int *d, int i) { d[LANE] = (i ? tile : d)[d[LANE]]; }
KERNEL uses_helper(int *d) { d[LANE] = helper(d); }
KERNEL permutes(int *d) {
    int x = __builtin_amdgcn_ds_bpermute(d[LANE], d[LANE + 1]);
    d[LANE] = __builtin_amdgcn_ds_swizzle(__builtin_amdgcn_ds_permute(x, LANE), 31);
}
KERNEL constants(unsigned *d, float *f) {
    d[LANE] = (d[LANE] ^ 0xD8000000) * 0xD8340000 + (d[0] & 0xD8D80000);
    f[LANE] = f[LANE] * -0x1p49f + f[LANE + 1];
}
"""
GPUS = "gfx900 gfx90a gfx942 gfx950 gfx1010 gfx1030 gfx1100 gfx1151 gfx1201 gfx1250".split()
CLANG = "clang-22 -O2 -nogpulib -nogpuinc --cuda-device-only --no-gpu-bundle-output".split()


@pytest.mark.parametrize("target", GPUS)
def test_only_kernels_that_touch_lds_are_marked(target, tmp_path):
    (tmp_path / "k.hip").write_text(SOURCE)
    run(*CLANG, f"--offload-arch={target}", "-S", "k.hip", "-o", "k.s", cwd=tmp_path)
    run("clang-22", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", "-c", "k.s", cwd=tmp_path)
    run("ld.lld-22", "-shared", "--strip-all", "k.o", "-o", "k.hsaco", cwd=tmp_path)
    for name in ("k.s", "k.o", "k.hsaco"):
        rows = by_kernel(tmp_path / name)
        assert len(rows) == 7
        for kernel, row in rows.items():
            assert row["unknown"] == ("lds" if kernel.startswith("uses") else None), (name, kernel)


def code_objects(library):
    with library.open("rb") as file:
        whole = Window(file)
        start = whole.find(re.compile(binaries.PLAIN))
        with binaries.bundle(whole.part(start, whole.size - start, "")) as (entries, _):
            return {name: content.read() for name, content in entries if "amdgcn" in name}


def test_instructions_have_the_lengths_that_objdump_shows(tmp_path):
    (library,) = Path("/usr/lib").glob("*/librocrand.so.1")
    objects = code_objects(library)
    for processor in ("gfx803", "gfx90a", "gfx1030"):
        (tmp_path / "k.o").write_bytes(next(v for k, v in objects.items() if processor in k))
        generation = occsweep.target(processor).generation
        listing = run("llvm-objdump-22", "-d", "k.o", cwd=tmp_path).stdout
        encodings = set(re.findall(r"\t[a-z].*// \w+:((?: [0-9A-F]{8})+)", listing))
        assert len(encodings) > 1000
        for words in ([int(word, 16) for word in each.split()] for each in encodings):
            assert machine_code.length(*[*words, 0][:2], generation) == len(words), words


def test_a_long_run_of_lookalikes_is_split_once():
    literals = struct.pack("<2I", 0x7E0002FF, 0xD81A0000) * 20_000  # v_mov_b32 v0, 0xD81A0000
    assert not machine_code.scan(literals, 9).uses_lds
    assert machine_code.scan(literals + struct.pack("<2I", 0xD81A0000, 0), 9).uses_lds
