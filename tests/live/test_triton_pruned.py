"""`@pruned()` in Triton's own launch path, with a stand-in for the driver."""

import time
import warnings

import pytest
import triton
from triton.backends.amd.compiler import HIPBackend
from triton.tools.tensor_descriptor import TensorDescriptor
from triton_cases import (
    ARGS,
    LDS_MESSAGE,
    MARKS,
    by_rows,
    config,
    fill,
    first_block,
    matmul,
    too_large,
)

from occsweep.tuners.triton import judge, pruned
from triton_driver import StandIn, tensors

pytestmark = MARKS

DATA = tensors({"data": "*fp32"})


def rows_timed(tuner):
    return [each.kwargs["ROWS"] for each in tuner.configs_timings]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1100"])
def test_the_autotuner_compiles_nothing_and_finds_the_same_winner(
    arch, use_driver, triton_cache, monkeypatch
):
    configs = [config(), too_large(), config(32, 64), config(warps=64)]
    fitting = [configs[0], configs[2]]
    a, b, c, n, k = tensors(ARGS).values()
    hits = []
    monkeypatch.setattr(
        triton.knobs.compilation, "listener", lambda **news: hits.append(news["cache_hit"])
    )
    gpu = use_driver(StandIn(arch))
    tuned = pruned()(triton.autotune(configs, key=["N"])(matmul))
    tuned[(1,)](a, b, c, n, K=k)
    assert list(tuned.configs_timings) == fitting
    assert hits == [False, False, True, True]  # our compiles, then the autotuner's
    assert len(list(triton_cache.rglob("*.llir"))) == 2
    assert len(gpu.launched) == 3

    plain = triton.autotune(configs, key=["N"])(matmul)
    plain[(1,)](a, b, c, n, K=k)
    assert plain.best_config == tuned.best_config
    assert [c for c, times in plain.configs_timings.items() if times[0] < 1e9] == fitting


def test_the_target_is_the_active_gpus_unless_named(use_driver):
    for arch, named, expected in [
        ("gfx942", None, [1, 64]),
        ("gfx950", None, [1, 64, 128]),
        ("gfx950", "MI300X", [1, 64]),
    ]:
        use_driver(StandIn(arch))
        tuned = pruned(named)(by_rows(1, 64, 128))
        tuned[(1,)](**DATA)
        assert rows_timed(tuned) == expected


def test_the_kernels_own_pruning_comes_first(use_driver, triton_cache):
    own = {
        "early_config_prune": lambda configs, args, **kwargs: configs[1:],
        "perf_model": lambda ROWS, **kwargs: -ROWS,
        "top_k": 3,
    }
    use_driver(StandIn("gfx942"))
    tuned = pruned()(by_rows(64, 1, 2, 4, 128, prune_configs_by=own))
    tuned[(1,)](**DATA)
    assert rows_timed(tuned) == [4, 2]
    assert len(list(triton_cache.rglob("*.source"))) == 3


def test_heuristics_on_both_sides(use_driver, triton_cache):
    use_driver(StandIn("gfx942"))
    halved = triton.heuristics({"HALF": lambda args: args["BLOCK"] // 2 * len(args["grid"])})(fill)
    tuner = triton.autotune([triton.Config({"BLOCK": n}) for n in (32, 64, 128)], [])(halved)
    kernel = pruned()(triton.heuristics({"n": lambda args: 16})(tuner))
    kernel[(1,)](*tensors({"out": "*i32"}).values())
    assert [each.kwargs["BLOCK"] for each in tuner.configs_timings] == [32, 64]
    assert len(list(triton_cache.rglob("*.hsaco"))) == 2


def test_pre_hooks(use_driver, triton_cache):
    def set_block(args):
        args["described"].block_shape = [args["BLOCK"]]

    use_driver(StandIn("gfx942"))
    configs = [triton.Config({"BLOCK": size}, pre_hook=set_block) for size in (64, 128)]
    tuned = pruned()(triton.autotune(configs, [])(first_block))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="triton.runtime")
        tuned[(1,)](TensorDescriptor(DATA["data"], [4096], [1], [16]), DATA["data"])
    assert list(tuned.configs_timings) == configs
    assert len(list(triton_cache.rglob("*.hsaco"))) == 2


@pytest.fixture
def tune_afresh(use_driver, triton_cache):
    """Tunes as a new process would that has the saved winners, but no compiled kernel.

    Gives the winner's rows, and how many compiles began.
    """

    def tune(decorate):
        for file in triton_cache.glob("*/*"):
            if not file.name.endswith(".autotune.json"):
                file.unlink()
        use_driver(StandIn("gfx942"))
        tuned = decorate(by_rows(1, 128, 32, 2, cache_results=True))
        tuned[(1,)](**DATA)
        return tuned.best_config.kwargs["ROWS"], len(list(triton_cache.rglob("*.source")))

    return tune


def unpruned(kernel):
    return kernel


@pytest.mark.parametrize(("first", "finished"), [(unpruned, 4), (pruned(), 3)])
def test_a_saved_winner_is_the_only_compile(first, finished, tune_afresh, triton_cache):
    assert tune_afresh(first) == (32, 4)
    assert len(list(triton_cache.rglob("*.hsaco"))) == finished
    for later in (unpruned, pruned(), pruned("MI300X", 2, max_spills=0, timeout=60)):
        assert tune_afresh(later) == (32, 1)


def test_a_winner_within_limits_is_saved_apart(tune_afresh):
    assert tune_afresh(pruned(min_occupancy=4)) == (2, 4)
    assert tune_afresh(pruned(min_occupancy=4)) == (2, 1)
    assert tune_afresh(unpruned) == (32, 4)
    assert tune_afresh(pruned(min_occupancy=4))[0] == 2


def test_nothing_is_compiled_twice_if_the_cache_is_off(use_driver, monkeypatch):
    compiles = []
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setattr(triton.knobs.compilation, "listener", lambda **news: compiles.append(news))
    use_driver(StandIn("gfx942"))
    pruned()(by_rows(1, 2))[(1,)](**DATA)
    assert len(compiles) == 2


def test_what_times_out_is_not_tuned(use_driver, monkeypatch):
    def make_hsaco(code, metadata, options, own=HIPBackend.make_hsaco):
        time.sleep(600 if metadata["shared"] == 4096 else 0)
        return own(code, metadata, options)

    monkeypatch.setattr(HIPBackend, "make_hsaco", staticmethod(make_hsaco))
    use_driver(StandIn("gfx942"))
    tuned = pruned(timeout=3)(by_rows(1, 4, 2))
    with pytest.warns(UserWarning, match="1 of 3 .* not tuned.*timed out after 3 s"):
        tuned[(1,)](**DATA)
    assert rows_timed(tuned) == [1, 2]


@pytest.mark.parametrize("cache_results", [False, True])
def test_warmup(cache_results, use_driver):
    use_driver(StandIn("gfx942"))
    tuned = pruned()(by_rows(1, 128, 2, cache_results=cache_results))
    compiled = tuned.warmup(DATA["data"], grid=(1,))
    assert [each.metadata.shared for each in compiled] == [1024, 2048]


def test_a_threshold_that_nothing_meets_leaves_all_that_can_launch(use_driver):
    use_driver(StandIn("gfx942"))
    tuned = pruned(min_occupancy=4)(by_rows(32, 64, 128))
    with pytest.warns(UserWarning, match="2 of 3 are tuned anyway"):
        tuned[(1,)](**DATA)
    assert rows_timed(tuned) == [32, 64]


def test_if_nothing_can_launch_the_error_is_tritons(use_driver):
    use_driver(StandIn("gfx942"))
    with pytest.warns(UserWarning, match=LDS_MESSAGE), pytest.raises(triton.OutOfResources):
        pruned()(by_rows(128, 256))[(1,)](**DATA)


def test_a_failure_of_ours_leaves_the_launch_whole(use_driver, monkeypatch):
    gpu = use_driver(StandIn("gfx942"))
    monkeypatch.setattr(judge, "inspect", None)
    tuned = pruned()(by_rows(1, 2, 128))
    with pytest.warns(UserWarning, match="keeps every configuration, after TypeError"):
        tuned[(1,)](**DATA)
    assert rows_timed(tuned) == [1, 2, 128]
    assert gpu.launched[-1].shared == 2048


def test_another_vendors_gpu_is_left_alone(use_driver, triton_cache):
    use_driver(StandIn("gfx942", backend="cuda"))
    tuned = pruned()(by_rows(1, 128))
    tuned.nargs = DATA
    with warnings.catch_warnings(action="error"):
        assert tuned.prune_configs({"grid": (1,), "warmup": False}) == tuned.configs
    assert not list(triton_cache.iterdir())


def test_mistakes_are_raised_where_the_kernel_is_defined():
    with pytest.raises(TypeError, match=r"above @triton\.autotune"):
        pruned()(matmul)
    with pytest.raises(TypeError, match="parentheses"):
        pruned(by_rows(1, 2))
    with pytest.raises(ValueError, match="gfx9422"):
        pruned("gfx9422")
    with pytest.raises(ValueError, match="timeout="):
        pruned(timeout=0)
