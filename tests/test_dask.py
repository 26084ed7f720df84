import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import occsweep
from occsweep.sweeps.plan import Plan
from support import LONG_SWEEP, parts_in, wait_for


def test_a_killed_worker_changes_nothing(cluster, tmp_path, unbroken):
    victim = min(cluster.run(os.getpid).values())
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(occsweep.sweep, **LONG_SWEEP, out=tmp_path, client=cluster)
        wait_for(lambda: any(tmp_path.glob("*/*.parquet")) and len(list(tmp_path.glob("*/.*"))) > 1)
        os.kill(victim, signal.SIGKILL)
        assert not running.done()
        running.result(300)
    assert parts_in(tmp_path) == unbroken
    assert not any(tmp_path.glob("*/.*"))


def test_the_command_takes_an_address(cluster, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers are elsewhere, so a relative path must not reach them
    flags = ["sweep", "--target=gfx94*,gfx1100", "--vgprs=8:max:8", "--lds=0:max:1k"]
    assert cli(*flags, "--scheduler", cluster.scheduler.address, "-o", "there").status == 0
    assert cli(*flags, "-o", "here").status == 0
    assert parts_in(tmp_path / "there") == parts_in(tmp_path / "here") != {}


def test_workers_get_small_descriptions():
    axes = {"lds": range(10**8), "vgprs": "0:max"}
    plan = Plan([occsweep.target("gfx942")], axes, ("occupancy",), "llvm", 0, 10**11)
    assert len(pickle.dumps(next(plan.parts()))) < 4000


def test_what_is_no_client(tmp_path):
    with pytest.raises(TypeError, match="address or a Dask Client"):
        occsweep.sweep("gfx942", out=tmp_path, client=8786)
