import numpy as np
import pyarrow as pa
import pytest

import occsweep
import slow
from occsweep.pictures import heatmap
from support import ROOT, SAMPLES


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


def test_named_axes_have_a_figure_in_each_cell():
    tiles = {"BM": [64, 256, 512], "BN": [64, 128]}
    figure = occsweep.plot_heatmap(
        "gfx942", "BM", "BN", axes=tiles, wg_size=256, lds="128 * (BM + BN)", where="BM >= BN"
    )
    cells = {text.get_position(): text.get_text() for text in figure.axes[0].texts}
    assert cells == {(0, 0): "4", (1, 0): "1", (1, 1): "1"}


def test_each_target_fills_its_own_panel():
    figure = occsweep.plot_heatmap("gfx942,gfx1250", "vgprs", "lds", wg_size=128, lds="0:320k:1k")
    assert [panel.get_xlim()[1] for panel in figure.axes[:2]] == [512, 1024]
    assert figure.axes[0].get_ylim()[1] < 72 * 1024
    assert {"1", "2", "3", "8"} <= {text.get_text() for text in figure.axes[0].texts}


def test_the_steps_are_labelled_and_the_limiter_is_marked():
    panels = occsweep.plot_kernel("gfx942", wg_size=256, vgprs=64, lds=20000).axes
    assert [panel.get_title() for panel in panels[1:]] == [
        *("", "", "Limiter: LDS <= 16384 gains a wave")
    ]
    assert {"8", "16", "32"} <= {text.get_text() for text in panels[3].texts}
    blocked = occsweep.plot_kernel("gfx942", wg_size=256, lds=70000).axes
    assert [panel.get_title() for panel in blocked] == ["", "", "", "Too large to launch"]


def test_a_kernel_from_a_file():
    figure = occsweep.plot_kernel(file=SAMPLES / "bundle.hipfb", kernel="til*")
    assert [row.get_suptitle().split(" (")[0] for row in figure.subfigs] == [
        *("tile on gfx942", "tile on gfx1100")
    ]
    assert figure.axes[3].lines[-1].get_xydata().tolist() == [[8252, 4]]
    figure = occsweep.plot_kernel("gfx942", file=SAMPLES / "bundle.hipfb", kernel="tile", lds=0)
    assert figure.axes[3].lines[-1].get_xydata().tolist() == [[0, 8]]
    with pytest.raises(ValueError, match="2 kernels match; choose one with `kernel=`: many_"):
        occsweep.plot_kernel(file=SAMPLES / "gfx942.hsaco", kernel="many")


def test_a_study_as_a_line_and_as_a_map():
    kernels = pa.table({"wg_size": [256], "vgprs": [256], "sgprs": [8], "lds": [32768]})
    vary = {"vgpr_file": [512, 1024], "lds_pool": "128k"}
    (line,) = occsweep.plot_study(occsweep.study(kernels, target="gfx942", vary=vary)).axes[0].lines
    assert line.get_xydata().tolist() == [[512, 2], [1024, 4]]
    vary["lds_pool"] = "64k,128k"
    panel = occsweep.plot_study(occsweep.study(kernels, target="gfx942", vary=vary)).axes[0]
    assert [text.get_text() for text in panel.texts] == ["2.00", "2.00", "2.00", "4.00"]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("vgpr_file", "lds_pool (KiB)")


def test_a_heat_map_of_a_definition(cli, tmp_path, monkeypatch):
    (tmp_path / "tiles.toml").write_text("""
        target = ["MI300X", "RX 7900 XTX"]
        wg_size = 256
        lds = "BM * BK * bytes"
        where = ["workgroups >= 2"]
        [axes]
        BM = [128, 256]
        BK = [32, 64]
        dtype = "fp32,fp8"
        [define]
        bytes = "4 if dtype == 'fp32' else 1"
    """)
    flags = ["plot", tmp_path / "tiles.toml", "--value=workgroups", "-o", tmp_path / "map.png"]
    assert "here: BM, BK, dtype" in cli(*flags).err
    drawn, draw = [], heatmap.levels.draw
    monkeypatch.setattr(heatmap.levels, "draw", lambda *args: drawn.append(args[3]) or draw(*args))
    assert cli(*flags, "--axis=BK=64").status == 0
    assert [each.tolist() for each in drawn] == [[[2, -1], [8, 4]], [[4, 2], [8, 8]]]
