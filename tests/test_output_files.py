"""What every `-o` promises about users' files."""

import csv
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import occsweep
from occsweep.rows.output_files import check_folder, check_output, whole_file, write_table
from support import SAMPLES

TABLE = pa.table({"a": [1]})


def test_a_link_is_followed_and_the_mode_is_kept(tmp_path):
    real, link = tmp_path / "kept" / "real.csv", tmp_path / "link.csv"
    link.symlink_to(real)
    write_table(link, TABLE)
    real.chmod(0o600)
    with whole_file(link) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o600)
    assert list(real.parent.iterdir()) == [real]


def test_a_pipe_stays_a_pipe(tmp_path):
    pipe = tmp_path / "pipe.csv"
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(pipe.read_text)
        write_table(pipe, TABLE)
    assert (text.result(), pipe.is_fifo()) == ("a\n1\n", True)


def test_a_tilde_is_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert cli("targets", "--out=~/t.csv").status == 0
    assert [path.name for path in tmp_path.rglob("*")] == ["home", "t.csv"]
    with pytest.raises(ValueError, match="never overwritten"):
        check_output("~/t.csv", [tmp_path / "home" / "t.csv"])


@pytest.mark.parametrize("name", ["x.csv", "target=gfx942/x.parquet", "new/x.csv", "../link.csv"])
def test_no_loose_file_in_a_sweep(cli, tmp_path, name):
    folder = tmp_path / "sweep"
    occsweep.sweep("gfx942", wg_size=64, vgprs=8, sgprs=8, lds=0, out=folder)
    (tmp_path / "link.csv").symlink_to(folder / "x.csv")
    before = set(folder.rglob("*"))
    assert "holds a sweep" in cli("targets", "-o", folder / name).err
    with pytest.raises(FileExistsError), whole_file(folder / name):
        pass
    assert set(folder.rglob("*")) == before


def test_which_folders_are_sweeps(tmp_path):
    (tmp_path / "_SUCCESS").touch()  # other programs write this marker too
    write_table(tmp_path / "x.csv", TABLE)
    (tmp_path / "_SUCCESS").rename(tmp_path / "_INCOMPLETE")
    with pytest.raises(FileExistsError):
        check_output(tmp_path / "x.csv")
    with pytest.raises(FileExistsError):
        check_folder(tmp_path)


def test_only_what_a_spreadsheet_could_run_is_guarded(tmp_path):
    same = ["-O3", "-DBM=64", "-O3 -mllvm --x=a/b.c", "--fast", "+xnack,-cumode", "-1.5", "+4", "-"]
    guarded = ["=1+1", "=", "@x", "@", " =A1", "-SUM(A1)", "-O3+f\n(1)", "+cmd|'x'!A0", "-2+3"]
    write_table(tmp_path / "out.csv", pa.table({"=name": same + guarded}))
    with (tmp_path / "out.csv").open() as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=name", *same, *(f"'{cell}" for cell in guarded)]


def test_inspect_and_diff_take_out(tmp_path):
    old, new = SAMPLES / "diff" / "old.hsaco", SAMPLES / "diff" / "new.hsaco"
    saved = tmp_path / "old.parquet"
    assert occsweep.inspect(old, out=saved) == pq.read_table(saved)
    changes = occsweep.diff(saved, new, out=tmp_path / "changes.parquet")
    assert changes == pq.read_table(tmp_path / "changes.parquet") == occsweep.diff(old, new)
    with pytest.raises(ValueError, match="also an input"):
        occsweep.diff(saved, new, out=saved)


def test_nanoseconds_are_kept(cli, tmp_path):
    when = pa.array([1234567891], pa.timestamp("ns"))
    pq.write_table(pa.table({"vgprs": [96], "when": when}), tmp_path / "in.parquet")
    assert "00:00:01.234567891" in cli("annotate", tmp_path / "in.parquet", "--target=gfx942").out
    occsweep.annotate(tmp_path / "in.parquet", target="gfx942", out=tmp_path / "out.json")
    assert "00:00:01.234567891" in (tmp_path / "out.json").read_text()
