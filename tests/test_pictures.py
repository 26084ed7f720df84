import numpy as np
import pytest

import occsweep
import slow
from support import ROOT


def test_a_kernels_curves():
    kernel = {"wg_size": 512, "vgprs": 96, "sgprs": 40, "lds": 12288}
    target = occsweep.target("gfx90a")
    panels = occsweep.plot_kernel(target, **kernel).axes
    for panel, column in zip(panels, kernel, strict=True):
        compiler, resident, _, mark = panel.lines
        assert mark.get_xydata().tolist() == [[kernel[column], 4]]
        for line, output in (compiler, "occupancy"), (resident, "resident_occupancy"):
            for x, y in line.get_xydata().astype(int).tolist():
                assert y == slow.occupancy(target, **kernel | {column: x})[output]


def test_a_heat_map_sets_the_unlaunchable_apart():
    figure = occsweep.plot_heatmap(
        "gfx942,gfx950", "vgprs", "lds", vgprs=[64, 256], lds="32k,128k", wg_size=256
    )
    maps = [panel.collections[0].get_array() for panel in figure.axes[:2]]
    assert [np.ma.filled(cells, -1).tolist() for cells in maps] == [
        [[2, 2], [-1, -1]],
        [[4, 2], [1, 1]],
    ]


@pytest.mark.parametrize(
    ("flags", "name", "start"),
    [
        ("--target gfx942 --wg-size 256 --vgprs 600 --agprs 8 --lds 1m", "k.png", b"\x89PNG"),
        ("--target gfx1100,gfx900", "k.svg", b"<?xml"),
        (
            "--target gfx110[0-2],gfx90a,gfx950 --wg-size 64:1024:64 --lds 0:max:4k --vgprs max",
            "h.svg",
            b"<?xml",
        ),
        (
            "--target gfx942 --x wg-min --y wg-size --value occupancy --lds 2304",
            "h.png",
            b"\x89PNG",
        ),
        (
            f"--what-if {ROOT}/sweep/lds-study.toml --target *768 --x sgprs --vgprs 8,64",
            "h.png",
            b"\x89PNG",
        ),
    ],
)
def test_the_command(cli, tmp_path, flags, name, start):
    run = cli("plot", *flags.split(), "-o", tmp_path / name)
    assert (run.status, run.err) == (0, "")
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target gfx942 -o k.jpg", "use .png or .svg"),
        ("--target gfx942 --vgprs 8:64 -o k.png", "exactly two axes"),
        ("--target all -o k.png", "at most 12 targets"),
        ("--target gfx942 --vgprs 0:9999 --lds 0:9999 -o k.png", "at most 4,194,304 cells"),
    ],
)
def test_refusals(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    run = cli("plot", *flags.split())
    assert run.status == 1
    assert message in run.err
    assert not list(tmp_path.iterdir())
