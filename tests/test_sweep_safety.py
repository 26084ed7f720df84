"""A sweep's folder through other sweeps, kills, write failures and rival runs."""

import os
import pty
import resource
import signal
import subprocess
import termios

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import occsweep
from occsweep.sweeps.plan import Plan
from support import COMMAND, LONG_SWEEP, parts_in, wait_for

SMALL = {"wg_size": [64, 256], "vgprs": "8:256:8"}
FLAGS = [f"--{key.replace('_', '-')}={value}" for key, value in LONG_SWEEP.items()]


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def start(folder, *flags, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([*COMMAND, "sweep", *FLAGS, *flags, "-o", folder], **options)


def assert_unfinished(folder, unbroken):
    assert (folder / "_INCOMPLETE").exists()
    assert not (folder / "_SUCCESS").exists()
    assert parts_in(folder).items() < unbroken.items()


def assert_resumes(folder, unbroken):
    before = {path: path.stat().st_mtime_ns for path in folder.glob("*/*.parquet")}
    assert occsweep.sweep(**LONG_SWEEP, out=folder, threads=1).written == len(unbroken) - len(
        before
    )
    assert parts_in(folder) == unbroken
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    others = [p.name for p in folder.rglob("*") if p.is_file() and p.suffix != ".parquet"]
    assert others == ["_SUCCESS"]


def test_a_finished_sweep_is_left_alone(tmp_path):
    first = occsweep.sweep("gfx942", out=tmp_path, **SMALL)
    stamps = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
    again = occsweep.sweep("gfx942", out=tmp_path, **SMALL)
    assert (again.rows, again.written) == (first.rows, 0)
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    assert occsweep.sweep("gfx942", out=tmp_path, overwrite=True, **SMALL).written == 1


@pytest.mark.parametrize(
    "change",
    [
        {"target": "gfx90a"},
        {"lds": 4},
        {"llvm": 23},
        {"columns": "occupancy"},
        {"launchable": True},
    ],
)
def test_another_sweep_needs_overwrite(tmp_path, change):
    original = {"target": "gfx942,gfx900"} | SMALL
    occsweep.sweep(**original, out=tmp_path / "out")
    before = everything_in(tmp_path)
    with pytest.raises(FileExistsError, match="different sweep"):
        occsweep.sweep(**original | change, out=tmp_path / "out")
    assert everything_in(tmp_path) == before
    occsweep.sweep(**original | change, out=tmp_path / "out", overwrite=True)
    occsweep.sweep(**original | change, out=tmp_path / "fresh")
    assert parts_in(tmp_path / "out") == parts_in(tmp_path / "fresh")
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(tmp_path / "fresh"))


@pytest.mark.parametrize(
    "name",
    [
        "notes.txt",
        ".hidden",
        "sub/x",
        "target=gfx942/notes.txt",
        "target=gfx942/part-00009.parquet",
    ],
)
def test_other_files_are_refused_even_with_overwrite(tmp_path, name):
    occsweep.sweep("gfx942", out=tmp_path, **SMALL)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"mine": [1]}), tmp_path / name)
    before = everything_in(tmp_path)
    with pytest.raises(FileExistsError, match="no sweep wrote"):
        occsweep.sweep("gfx90a", out=tmp_path, overwrite=True, **SMALL)
    assert everything_in(tmp_path) == before


def test_lost_and_damaged_parts_are_written_again(tmp_path):
    occsweep.sweep("gfx90a,gfx942,gfx950", out=tmp_path, **SMALL)
    whole = parts_in(tmp_path)
    first, second, _ = sorted(tmp_path.glob("*/*.parquet"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:100])
    assert occsweep.sweep("gfx90a,gfx942,gfx950", out=tmp_path, **SMALL).written == 2
    assert parts_in(tmp_path) == whole


def test_resume_after_kills(tmp_path, unbroken):
    for parts in (1, 9):
        with start(tmp_path) as process:
            wait_for(lambda parts=parts: len(list(tmp_path.glob("*/*.parquet"))) >= parts)
            process.kill()
        assert_unfinished(tmp_path, unbroken)
    assert_resumes(tmp_path, unbroken)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c(tmp_path, unbroken, threads):
    # A shell that runs the tests in the background has them ignore SIGINT.
    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start(tmp_path, f"--threads={threads}", preexec_fn=heed_interrupts) as process:
        wait_for(lambda: any(tmp_path.glob("*/*.parquet")))
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("", "occsweep: error: interrupted\n")
    assert process.returncode == 130
    assert not any(tmp_path.glob("*/.*"))
    assert_unfinished(tmp_path, unbroken)
    assert_resumes(tmp_path, unbroken)


def test_a_write_failure(tmp_path, unbroken):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    with start(tmp_path, preexec_fn=limit_file_size) as process:
        _, err = process.communicate()
    assert (process.returncode, err.count("\n")) == (1, 1)
    assert "File too large" in err
    assert_unfinished(tmp_path, unbroken)
    assert_resumes(tmp_path, unbroken)


def test_a_second_run_is_kept_out(tmp_path, unbroken):
    with start(tmp_path) as process:
        wait_for((tmp_path / "_INCOMPLETE").exists)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(OSError, match="another sweep is now writing"):
                occsweep.sweep("gfx900", out=tmp_path, overwrite=True, **SMALL)
        finally:
            process.send_signal(signal.SIGCONT)
        process.communicate()
    assert process.returncode == 0
    assert parts_in(tmp_path) == unbroken


def test_progress_shows_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with start(tmp_path, stderr=terminal) as process:
        assert "rows for 3 targets" in process.communicate()[0]
    assert b"rows/s" in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


def test_parts_are_of_bounded_size():
    plan = Plan(
        [occsweep.target("gfx942")],
        {"lds": range(10**9), "vgprs": range(90)},
        ("occupancy",),
        "llvm",
        0,
        10**11,
    )
    sizes = [part.stop - part.start for part in plan.parts()]
    assert sum(sizes) == 9 * 10**10
    assert max(sizes) <= 2**24
