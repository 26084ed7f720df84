"""`offline`, with Triton's mock tensors in place of PyTorch's."""

import pytest
import triton
from triton.runtime import Autotuner, driver
from triton_cases import ARGS, LDS_MESSAGE, MARKS, by_rows, config, fill, matmul, through_lds

from occsweep.tuners.triton import offline, pruned, shortlist
from triton_driver import StandIn, tensors

pytestmark = MARKS

DATA = tensors({"data": "*fp32"})
OUT = tensors({"out": "*i32"})["out"]


def test_the_rows_are_those_of_shortlist():
    tuned = triton.autotune([config(warps=32), config(), config(32)], key=["N"])(matmul)
    with offline("MI300X", 2) as launches:
        tuned[lambda meta: (4096 // meta["BM"],)](*tensors(ARGS).values())
    assert launches.table.column_names[:3] == ["launch", "kernel", "constants"]
    expected = shortlist("MI300X", tuned, ARGS, min_occupancy=2).table
    assert launches.table.select(expected.column_names) == expected


def test_each_distinct_launch_is_listed_once():
    halved = triton.heuristics({"BLOCK": lambda args: args["n"] // 2})(
        triton.autotune([triton.Config({"HALF": n}) for n in (64, 1)], ["n"])(fill)
    )
    with offline("MI300X") as launches:
        assert launches.table.num_rows == 0
        for _ in range(2):
            halved[(1,)](OUT, 64)
            halved[(1,)](OUT, n=128)
            through_lds[(1,)](DATA["data"], 2, num_warps=4)
    assert launches.table.select(["launch", "kernel", "constants", "kept", "ROWS"]).to_pydict() == {
        "launch": [0, 0, 1, 1, 2],
        "kernel": ["fill"] * 4 + ["through_lds"],
        "constants": ["BLOCK: 32"] * 2 + ["BLOCK: 64"] * 2 + [""],
        "kept": [False, True, False, True, True],
        "ROWS": [None] * 4 + [2],
    }


def test_no_winner_is_left_and_a_gpu_then_compiles_nothing(use_driver, triton_cache):
    gpu = use_driver(StandIn("gfx942"))
    tuned = by_rows(1, 2, 128, cache_results=True, do_bench=lambda *args, **kwargs: [0, 0, 0])
    with offline("MI300X"):
        tuned[(1,)](**DATA)
        assert tuned.best_config.kwargs == {"ROWS": 1}
    assert not list(triton_cache.rglob("*.autotune.json"))
    assert not tuned.cache and not hasattr(tuned, "best_config")
    assert driver.active is gpu and not gpu.launched

    files = set(triton_cache.rglob("*.hsaco"))
    pruned()(by_rows(1, 2, 128))[(1,)](**DATA)
    assert [each.shared for each in gpu.launched] == [1024, 2048, 2048]
    assert set(triton_cache.rglob("*.hsaco")) == files


def test_nothing_can_be_timed():
    class OwnTuner(Autotuner):
        def run(self, *args, **kwargs):
            return self._bench(*args, config=self.configs[0], **kwargs)

    with offline("MI300X"):
        with pytest.raises(RuntimeError, match="none can be timed"):
            OwnTuner(through_lds, through_lds.arg_names, [], [], None, None)[(1,)](**DATA)
        with pytest.raises(RuntimeError, match="none can be timed"):
            triton.testing.do_bench(print)


def test_the_kernels_own_pruning_is_shown_and_pruned_hides_nothing():
    own = {"early_config_prune": lambda configs, args, **kwargs: configs[1:]}
    with offline("MI300X") as launches:
        pruned()(by_rows(1, 128, 2, prune_configs_by=own))[(1,)](**DATA)
    assert launches.table.select(["ROWS", "reason"]).to_pydict() == {
        "ROWS": [128, 2, 1],
        "reason": [LDS_MESSAGE, None, "dropped by the kernel's own prune_configs_by"],
    }


def test_what_cannot_launch_raises_as_on_the_gpu(triton_cache):
    with offline("MI300X") as launches:
        with pytest.raises(triton.OutOfResources, match="Required: 131072, Hardware limit: 65536"):
            through_lds[(1,)](**DATA, ROWS=128)
        with pytest.raises(triton.OutOfResources, match="threads"):
            fill[(1,)](OUT, 5, 64, num_warps=32)
        with pytest.raises(triton.CompilationError), pytest.warns(UserWarning, match="power of 2"):
            fill[(1,)](OUT, 5, 3)
    assert launches.table["launchable"].to_pylist() == [False, False, None]
    assert not list(triton_cache.rglob("*.hsaco"))


def test_a_launch_gives_the_compiled_kernel():
    with offline("MI300X") as launches:
        kernel = fill.warmup(OUT, 5, 1024, grid=(1,))
        kernel[1, 1, 1](OUT, 5, 1024)
    assert f".vgpr_count:     {kernel.n_regs}\n" in kernel.asm["amdgcn"]
    assert launches.table.num_rows == 1


@pytest.mark.parametrize(
    ("product", "expected"),  # from AMD's table of GPU specifications; HIP counts WGPs on RDNA
    [("MI300X", ("gfx942", 64, 65536, 304)), ("RX 7900 XTX", ("gfx1100", 32, 65536, 48))],
)
def test_a_library_sees_the_product(product, expected):
    with offline(product):
        gpu = driver.active.get_current_target()
        known = driver.active.utils.get_device_properties(driver.active.get_current_device())
    sizes = known["max_shared_mem"], known["multiprocessor_count"]
    assert (gpu.arch, gpu.warp_size, *sizes) == expected


def test_the_size_of_a_processor_is_not_made_up():
    with offline("gfx942"), pytest.warns(match="like MI300X"), pytest.raises(KeyError):
        driver.active.utils.get_device_properties(0)["multiprocessor_count"]


def test_a_librarys_own_patch_outlives_the_block(use_driver, monkeypatch):
    monkeypatch.setattr(Autotuner, "run", Autotuner.run)
    calls = []
    with offline("MI300X"):
        run = Autotuner.run
        Autotuner.run = lambda *args, **kwargs: calls.append(1) or run(*args, **kwargs)
    gpu = use_driver(StandIn("gfx942"))
    by_rows(1, 2)[(1,)](**DATA)
    assert (len(calls), len(gpu.launched)) == (1, 3)
