"""The Python API as an editor, a type checker and `help` see it."""

import doctest
import inspect
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import occsweep
from occsweep.kernel.columns import OUTPUTS
from occsweep.tuners.kernel_tuner import restriction
from pages import FLAGS, PAGES
from support import ROOT, SAMPLES

PUBLIC = {name: getattr(occsweep, name) for name in occsweep.__all__ if name != "__version__"}
FUNCTIONS = [each for each in [*PUBLIC.values(), restriction] if inspect.isfunction(each)]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_docstring_has_each_parameter_and_an_example_that_runs(function, tmp_path, monkeypatch):
    text = inspect.getdoc(function)
    section = text.partition("Parameters\n----------\n")[2].partition("\nExamples\n")[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\S.*", section)))
    assert sorted(listed) == sorted(inspect.signature(function).parameters)

    monkeypatch.chdir(tmp_path)
    for sample in SAMPLES.iterdir():
        Path(sample.name).symlink_to(sample)
    example = doctest.DocTestParser().get_doctest(text, {"occsweep": occsweep}, "", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=FLAGS).run(example)
    assert attempted and not failed


def test_the_manual_names_everything_public_as_code():
    pages = "".join(page.read_text() for page in PAGES)
    missing = [name for name in PUBLIC if not re.search(rf"occsweep\.{name}\b|`{name}[`(]", pages)]
    assert missing == []


def test_help_lists_the_fields_of_a_result():
    text = pydoc.plain(pydoc.render_doc(occsweep.Occupancy))
    for name, column in OUTPUTS.items():
        assert re.search(rf"\|  {name}\n \| +{re.escape(column.meaning)}", text)


RIGHT = """\
import numpy, occsweep, polars
from typing import assert_type
assert_type(occsweep.occupancy("gfx942", vgprs=96, policy="relaxed").next_lds, int | None)
assert_type(occsweep.sweep("gfx942", out="out", lds="0:max:1k", vgprs=[8, "max"]).rows, int)
assert_type(occsweep.annotate("in.csv", out="out.csv"), None)
assert_type(occsweep.prune("gfx942", [{"a": 1}], lds=lambda c: c["a"]), list[dict[str, int]])
assert_type(occsweep.budget("gfx942", 4), occsweep.Budget | None)
assert_type(occsweep.targets("gfx11*"), list[occsweep.Target])
occsweep.annotate(polars.DataFrame(), target=occsweep.what_if("gfx942", "x", lds_pool="128k"))
occsweep.evaluate(["gfx942"], vgprs=numpy.arange(1), lds=polars.Series([0]), sgprs=[None])
occsweep.sweep(summary=True).to_pylist()
"""
WRONG = """\
occsweep.swep("gfx942")
occsweep.annotate("in.csv", targt="gfx942")
occsweep.occupancy("gfx942", policy="lvm")
occsweep.evaluate("gfx942", policy="lvm")
occsweep.sweep("gfx942", out="out", policy="lvm")
occsweep.sweep("gfx942", out="out").rowz
occsweep.occupancy("gfx942").ocupancy
occsweep.prune("gfx942", [], ldz=4)
occsweep.prune_space("gfx942", {}, ldz=4)
occsweep.plot_kernel("gfx942", vgpr=4)
occsweep.what_if("gfx942", "x", vgpr_fil=768)
occsweep.tables(format="xls")
"""


def test_a_type_checker_finds_each_slip_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(RIGHT + WRONG)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, text=True, capture_output=True).stdout
    lines = {int(number) for number in re.findall(r"program\.py:(\d+): error", output)}
    first = RIGHT.count("\n") + 1
    assert lines == set(range(first, first + WRONG.count("\n"))), output
