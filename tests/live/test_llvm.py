"""The kernel against a real libLLVM, on far more rows than are recorded."""

import subprocess
import sys

import pytest

from support import ROOT, check_release


@pytest.mark.parametrize("release", [21, 22, 23])
def test_live(release, tmp_path):
    # One process can hold only one libLLVM.
    command = [sys.executable, "-m", "oracle.record", str(release), tmp_path, "50000"]
    subprocess.run(command, cwd=ROOT / "tests", check=True)
    assert check_release(tmp_path, release) > 6_000_000
