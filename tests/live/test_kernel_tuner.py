"""Through Kernel Tuner's real search space."""

from itertools import product

import pytest
from kernel_tuner.searchspace import Searchspace
from kernel_tuner.util import check_restrictions

import occsweep
import slow
from occsweep.tuners.kernel_tuner import restriction
from pages import run_page
from support import ROOT

PARAMS = {
    "tile": [1, 4, 16, 64],
    "block_size_x": [16, 64, 256],
    "kind": ["a", "b"],
    "block_size_y": [1, 2, 8],
}
EVERY = [dict(zip(PARAMS, values, strict=True)) for values in product(*PARAMS.values())]


def lds(p):
    return 16 * p["tile"] * p["block_size_x"]


def fits(p):
    size = p["block_size_x"] * p["block_size_y"]
    return (
        slow.occupancy(occsweep.target("gfx942"), wg_size=size, lds=lds(p))["resident_occupancy"]
        >= 2
    )


@pytest.mark.parametrize("framework", ["PythonConstraint", "bruteforce"])
@pytest.mark.parametrize("strings", [None, [], ["tile != 4", "block_size_x >= 32 * block_size_y"]])
def test_alone_and_beside_strings(framework, strings):
    ours = restriction("gfx942", PARAMS, 2, lds=lambda p: lds(p))
    space = Searchspace(
        PARAMS, ours if strings is None else [*strings, ours], 1024, framework=framework
    )
    expected = [p for p in EVERY if fits(p) and all(eval(text, dict(p)) for text in strings or [])]
    assert sorted(space.list) == sorted(tuple(p.values()) for p in expected)
    assert 0 < len(expected) < len(EVERY)


def test_the_check_before_a_run():
    ours = restriction("gfx942", PARAMS, 2, lds=lds)
    for form in (ours, [ours, "tile > 0"]):
        assert [check_restrictions(form, p, False) for p in EVERY] == [fits(p) for p in EVERY]


def test_one_parameter_and_other_names():
    params = {"threads": [64, 512, 1024]}
    ours = restriction("gfx942", params, block_size_names=["threads"], vgprs=200)
    assert sorted(Searchspace(params, ours, 1024).list) == [(64,), (512,)]
    assert Searchspace(params, restriction("gfx942", params, vgprs=200), 1024).size == 3


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_page(ROOT / "docs" / "pruning.md", live=True) == 1
