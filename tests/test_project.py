"""The layers, the stub and the command line as a whole."""

import ast
import re
import sys

import pytest

import occsweep
from occsweep.kernel.columns import OUTPUTS
from pages import PAGES
from support import ROOT

SOURCE = ROOT / "src" / "occsweep"
LAYERS = "version text extras threads facts kernel arrow sweeps lookup readers tuners pictures cli"
COMMANDS = ["sweep", "targets", "calc", "tables", "inspect", "annotate", "plot"]


def test_no_layer_imports_a_later_one():
    order = LAYERS.split()
    for path in SOURCE.rglob("*.py*"):
        layer = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        if path.suffix != ".pyc" and not layer.startswith("__"):
            found = re.findall(r"from occsweep(?:\.| import )(\w+)", path.read_text())
            assert all(order.index(name) <= order.index(layer) for name in found), path


def test_the_stub_has_every_column_with_its_type():
    tree = ast.parse((SOURCE / "kernel" / "core.pyi").read_text())
    fields = [node for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)]
    stub = {node.target.id: eval(ast.unparse(node.annotation)) for node in fields}
    assert list(stub) == list(OUTPUTS)
    for inputs in ({"wg_size": 2048}, {"wg_size": 576, "vgprs": 8}, {"vgprs": 80, "sgprs": 102}):
        result = occsweep.occupancy("gfx942", **inputs)
        assert all(isinstance(getattr(result, name), kind) for name, kind in stub.items())


def test_every_public_name_has_a_docstring_and_a_place_in_the_docs():
    docs = "".join(path.read_text() for path in PAGES)
    for name in set(occsweep.__all__) - {"__version__"}:
        assert getattr(occsweep, name).__doc__
        assert name in docs
    assert all(f"`{name}`" in (ROOT / "docs" / "columns.md").read_text() for name in OUTPUTS)


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    run = cli(command, "--help")
    assert (run.status, run.err) == (0, "")
    assert "--llvm" in run.out
    assert command in cli().out


def test_an_unknown_command_is_one_line(cli):
    run = cli("swept")
    assert (run.status, run.err.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    ("module", "flags", "extra"),
    [
        ("matplotlib.figure", "plot --target gfx942 -o k.png", "plot"),
        ("distributed", "sweep --scheduler 127.0.0.1:1 -o out", "dask"),
    ],
)
def test_a_missing_extra_says_how_to_install_it(cli, monkeypatch, tmp_path, module, flags, extra):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    run = cli(*flags.split())
    assert run.status == 1
    assert f'pip install ".[{extra}]"' in run.err
    assert not list(tmp_path.iterdir())
