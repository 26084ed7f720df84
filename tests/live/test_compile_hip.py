"""`compile` with a real clang 22, as in the tutorial, and with a real ccache."""

import gzip
import json
import re
import runpy
import subprocess
from pathlib import Path

import pytest

import occsweep
from pages import run_page
from support import ROOT

CLANG = ["clang-22", "-O3", "-nogpuinc", "-nogpulib", "-Iexamples/include", "--cuda-device-only"]
CLANG += ["--offload-arch={target}", "{defines}", "-o", "{out}"]


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")


def test_the_tutorial():
    Path("examples").unlink()  # run_page links it
    assert run_page(ROOT / "docs" / "tutorial.md", live=True) == 2


def test_with_ccache_only_failures_are_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "cache"))
    axes = {"BM": [128, 512], "BN": [256], "BK": [16, 32]}
    command = ["ccache", *CLANG, "-c", "examples/gemm.hip"]
    tables = []
    for hits in (0, 3):  # of four points, one needs too much LDS
        tables.append(occsweep.compile_space("MI300X", axes, command=command, wg_size=256))
        stats = subprocess.check_output(["ccache", "--print-stats"], text=True)
        assert f"direct_cache_hit\t{hits}\n" in stats
    assert tables[0] == tables[1]
    for row in tables[0].to_pylist():
        assert row["lds"] == 4 * row["BK"] * (row["BM"] + row["BN"])
        assert row["launchable"] == (row["lds"] <= 65536)
    assert occsweep.prune("MI300X", tables[0], max_spills=0)["BM"].to_pylist() == [128, 128]


@pytest.mark.parametrize("flags", [["-c"], ["-S"], ["-c", "-mwavefrontsize64"]])
def test_the_counts_are_those_that_clang_prints(flags):
    command = [*CLANG, *flags, "examples/gemm.hip"]
    axes = {"BM": [256], "BN": [256]}
    table = occsweep.compile_space("W7800", axes, command=command, wg_size="256,512", llvm=22)
    words = " ".join(command).format(target="gfx1100", defines="-DBM=256 -DBN=256", out="k.o")
    remarks = [*words.split(), "-Rpass-analysis=kernel-resource-usage"]
    log = subprocess.run(remarks, capture_output=True, text=True, check=True).stderr
    for name, label in {"vgprs": "VGPRs", "vgpr_spills": "VGPRs Spill"}.items():
        assert table[name].to_pylist() == [int(re.search(rf" {label}: (\d+)", log)[1])] * 2
    assert occsweep.prune("W7800", table)["wg_size"].to_pylist() == [256]  # its launch bound
    assert not occsweep.prune("W7800", table, max_spills=0)


def test_a_template_is_found_by_its_bare_name_with_or_without_code():
    Path("k.hip").write_text("""
        #include <hip/hip_runtime.h>
        namespace ns { template <class V> __global__ void fill(V *out) {
            __shared__ volatile V all[16384];
            all[threadIdx.x] = 1;
            out[0] = all[7];
        } }
        template __global__ void ns::fill<T>(T *);
        __global__ void other() {}
    """)
    command = [*CLANG, "-c", "k.hip"]
    with pytest.warns(UserWarning, match="T=typo on gfx942: k.hip:8:.* error: "):
        table = occsweep.compile_space(
            "gfx942", {"T": "double,short,typo"}, command=command, kernel="fill"
        )
    assert table["lds"].to_pylist() == [8 * 16384, 2 * 16384, None]


def test_replaying_a_run_with_real_spills(capsys):
    Path("k.hip").write_text("""
        #define BM (128 * tile_size_x)
        #define BN BM
        #define gemm convolution_kernel
        #include "examples/gemm.hip"
    """)
    shared = {"block_size_x": 16, "block_size_y": 16, "tile_size_y": 1}
    shared |= {"read_only": 0, "use_padding": 0, "use_shmem": 1}
    times = {"compile_time": 10}
    cache = {
        "small": shared | times | {"tile_size_x": 1, "time": 3.0, "benchmark_time": 20},
        "spills": shared | times | {"tile_size_x": 2, "time": 2.0, "benchmark_time": 60},
    }
    axes = {name: [value] for name, value in shared.items()} | {"tile_size_x": [1, 2, 3]}
    run = json.dumps({"tune_params": axes, "cache": cache})
    Path("run.json.gz").write_bytes(gzip.compress(run.encode()))
    main = runpy.run_path("examples/convolution_thresholds.py")["main"]
    main("run.json.gz", "W7800", *CLANG, "-c", "k.hip")
    assert capsys.readouterr().out.splitlines()[0] == (
        "max_spills=0: keeps 1 of the 2 random, saves 70% of the time, and the best is 50% slower"
    )
