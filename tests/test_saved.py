"""Tables that `inspect` saved, read back as builds."""

import gzip
import json

import pyarrow as pa
import pytest

import occsweep
from occsweep.kernel.columns import OUTPUTS
from occsweep.reports.inspect import advice_for, figures, least_occupancy
from occsweep.rows.files import SUFFIXES, write_table
from occsweep.sources.compiled.table import read_build
from occsweep.sources.saved import is_table, read_saved
from support import RECORDED, SAMPLES

# What the first release saved for gfx942.hsaco and gfx942.log.
RELEASED = RECORDED / "inspect-1"


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bundle.hipfb", {}),
        ("gfx942.hsaco", {"wg_size": 128}),
        ("gfx1100-w64-cu.s", {}),
        ("gfx942.log", {"target": "gfx942"}),
        ("gfx908.log", {"target": "gfx908"}),
        ("gfx908.log", {"target": "gfx908", "wg_size": 64}),
        ("field/advice.hsaco", {}),
        ("field/bound-too-large.s", {}),
        ("field/kernel-info.txt", {"target": "gfx90a"}),
        ("field/llvm19.log", {"target": "gfx90a"}),
        ("field/printed-higher.log", {"target": "gfx90a"}),
        ("field/save-temps.log", {"target": "gfx90a"}),
    ],
)
def test_a_saved_table_gives_the_figures_and_doubts_of_its_build(tmp_path, suffix, name, options):
    build = read_build(SAMPLES / name, **options)
    write_table(path := tmp_path / f"kernels{suffix}", occsweep.inspect(SAMPLES / name, **options))
    assert is_table(path)
    assert is_table(path.read_bytes())
    again = read_saved(path)
    assert figures(again, list(OUTPUTS)).to_pylist() == figures(build, list(OUTPUTS)).to_pylist()
    assert list(least_occupancy(again)) == list(least_occupancy(build))
    if "wg_size" not in options:
        assert advice_for(again) == advice_for(build)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tables_of_the_first_release_open(suffix):
    today = occsweep.inspect(SAMPLES / "gfx942.hsaco", SAMPLES / "gfx942.log", target="gfx942")
    build = read_saved(RELEASED / f"kernels{suffix}")
    same = ["kernel", "name", "target", "vgprs", "lds", "resident_occupancy", "unknown"]
    assert figures(build, ["resident_occupancy"]).select(same) == today.select(same)
    assert len(advice_for(build)) == len(today)


def test_tables_in_memory_and_gzipped():
    import polars

    table = occsweep.inspect(SAMPLES / "gfx942.log", target="gfx942")
    packed = gzip.compress(json.dumps(table.to_pylist()).encode())
    for source in (table, table.to_pandas(), polars.from_arrow(table), packed):
        assert is_table(source)
        assert read_saved(source).table.select(range(12)) == table.select(range(12))


def test_an_open_lds_stays_open():
    rows = occsweep.inspect(SAMPLES / "gfx942.hsaco").to_pylist()[:2]
    rows[0]["unknown"] = "lds"
    assert figures(read_saved(pa.Table.from_pylist(rows)), [])["unknown"].to_pylist() == [
        "lds",
        None,
    ]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_come_back_as_they_were(tmp_path, suffix):
    names = ["=cmd()", "@k", " -a(b)", "\tk", "a\x1b[0m", 'a,"b"\nc', "'plain", "007", "", "null"]
    row = occsweep.inspect(SAMPLES / "gfx942.hsaco").to_pylist()[0]
    table = pa.Table.from_pylist([row | {"kernel": name} for name in names])
    write_table(path := tmp_path / f"kernels{suffix}", table)
    assert read_saved(path).table["kernel"].to_pylist() == names


def test_compiler_output_is_no_table(tmp_path):
    (triton := tmp_path / "k.json").write_text('{"hash": "0a", "shared": 0, "num_warps": 4}')
    (quiet := tmp_path / "build.log").write_text("[ 50%] Building a.o, b.o\n")
    compiled = [path for path in SAMPLES.rglob("*") if ".csv" not in path.suffixes]
    for source in (*compiled, triton, quiet, tmp_path / "missing.csv", "-", [triton], b""):
        assert not is_table(source), source


def test_other_tables_are_not_builds():
    others = [*SAMPLES.glob("field/rocp*.csv"), SAMPLES / "field/table.csv.gz"]
    for source in (*others, pa.table({"vgprs": [96]}), b"vgprs\n96\n", b'[{"vgprs": 96}]'):
        assert is_table(source), source
        assert read_saved(source) is None


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".csv", b",8252,", b",lots,", "lds, row 3: 'lots' is not a number"),
        (".csv", b",8252,", b",,", "lds, row 3: it is empty"),
        (".csv", b",scratch,", b",other,", "lacks columns that inspect saves: scratch"),
        (".csv", b"tile,gfx942", b"tile,gfx000", "gfx000"),
        (".csv", b"required", b"maybe", "wg_size_source, row 2"),
        (".json", b"\n]", b"", "cut off or corrupt"),
        (".json", b"8252", b"[1]", "kernels.json"),
        (".json", b"8252", b"9" * 30, "kernels.json"),
        (".parquet", b"PAR1", b"PAR1!", "kernels.parquet"),
    ],
)
def test_a_spoilt_table_is_an_error_that_names_it(tmp_path, suffix, old, new, message):
    path = tmp_path / f"kernels{suffix}"
    path.write_bytes((RELEASED / path.name).read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=message):
        read_saved(path)
