"""Through Triton's real autotuner and compiler."""

import importlib.util
import json
import re
import shutil
import sys
import warnings
from pathlib import Path

import pytest
import triton
import triton.language as tl

import occsweep
from occsweep.tuners.triton import early_config_prune, shortlist
from pages import run_page
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")

spec = importlib.util.spec_from_file_location(
    "triton_matmul", ROOT / "examples" / "triton_matmul.py"
)
example = sys.modules["triton_matmul"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(example)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    return tmp_path


def config(tile=64, depth=32, warps=4, **more):
    return triton.Config(
        {"BM": tile, "BN": tile, "BK": depth} | more, num_warps=warps, num_stages=2
    )


def through_the_autotuner(configs, prune):
    tuner = triton.autotune(configs, key=["N"], prune_configs_by={"early_config_prune": prune})(
        example.matmul
    )
    tuner.nargs = {"N": 4096}
    return tuner.prune_configs({"K": 4096, "grid": (1,), "warmup": False})


def test_the_autotuner_prunes_by_warps_request_and_lds():
    configs = [
        config(),
        config(warps=32),
        config(waves_per_eu=1),
        config(warps=8, waves_per_eu=1),
        config(512, 128),
    ]
    assert through_the_autotuner(configs, early_config_prune("gfx942")) == [
        configs[i] for i in (0, 2, 3, 4)
    ]
    assert through_the_autotuner(configs, early_config_prune("gfx1100")) == configs
    prune = early_config_prune("gfx942", 2, lds=lambda c: c["BM"] * min(c["BK"], c["K"], c["N"]))
    assert through_the_autotuner(configs, prune) == [configs[0], configs[3]]


def test_the_best_are_kept_if_none_survive():
    configs = [config(waves_per_eu=2), config(waves_per_eu=4), config(warps=32)]
    with pytest.warns(UserWarning, match="best 1 of 3"):
        assert through_the_autotuner(configs, early_config_prune("gfx942", 6)) == [configs[1]]


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
def test_real_kernels(target, cache):
    configs = [
        config(16, 16, warps, waves_per_eu=waves) for warps in (1, 8) for waves in (0, 1, 3, 7)
    ]
    configs += [config(128, 64, 8), config(128, 256, 16), config(wgp_cu_mode="cu")]
    table, survivors = shortlist(target, example.matmul, example.ARGS, configs)
    rows = table.to_pylist()
    assert (
        survivors
        == [c for c, row in zip(configs, rows, strict=True) if row["lds"] <= 65536]
        != configs
    )
    assert rows[-1]["target"] == {"gfx942": "gfx942", "gfx1100": "gfx1100-cu"}[target]

    # The first stage never promises less than the compiler delivers.
    for each, row in zip(configs, rows, strict=True):
        if row["launchable"]:
            prune = early_config_prune(target, row["resident_occupancy"], lds=row["lds"])
            with warnings.catch_warnings(action="error"):
                assert prune([each], {}) == [each]

    found = occsweep.inspect(cache).to_pylist()
    assert sorted(row["lds"] for row in found) == sorted(row["lds"] for row in rows)
    too_high = 0
    for row in found:
        path = Path(row["file"])
        launch = json.loads(path.with_suffix(".json").read_text())
        assert (row["lds"], row["wg_size"]) == (
            launch["shared"],
            launch["num_warps"] * launch["warp_size"],
        )
        printed = int(re.search(r"; Occupancy: (\d+)", path.with_suffix(".amdgcn").read_text())[1])
        static = {key: row[key] for key in ("wg_size", "vgprs", "agprs", "sgprs")}
        assert occsweep.occupancy(row["target"], **static, wg_min=1).occupancy == printed
        assert (
            occsweep.inspect(path.with_suffix(".amdgcn")).to_pylist()[0] | {"file": row["file"]}
            == row
        )
        too_high += printed > row["occupancy"]
    assert too_high

    alone = shutil.copy(found[0]["file"], cache / "alone")
    with pytest.warns(UserWarning, match="dynamic_lds="):
        occsweep.inspect(alone)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128, 100)], key=["n"])
@triton.heuristics({"HALF": lambda args: args["BLOCK"] // 2})
@triton.jit
def fill(out, n, BLOCK: tl.constexpr, HALF: tl.constexpr):
    tl.static_assert(HALF != 64)
    tl.store(out + tl.arange(0, BLOCK), n)


def test_wrapped_kernels_and_failures():
    with pytest.warns(UserWarning, match="failed to compile"):
        table, survivors = shortlist("gfx942", fill, {"out": "*i32", "n": 5})
    assert [each.kwargs["BLOCK"] for each in survivors] == [64, 100]
    assert [reason and reason[:16] for reason in table["reason"].to_pylist()] == [
        None,
        *["does not compile"] * 2,
    ]
    with pytest.raises(TypeError, match="missing"):
        shortlist("gfx942", fill, {"out": "*i32"})


def test_prune_takes_configs():
    configs = [config(), config(512, 128), config(warps=32)]
    assert occsweep.prune("gfx942", configs, lds=lambda c: 2 * c["BM"] * c["BK"]) == configs[:1]


def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    assert run_page(ROOT / "docs" / "triton.md", live=True) == 3
