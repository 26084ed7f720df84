from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from occsweep import kernel

pytest.register_assert_rewrite("support")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(params=["avx2", "portable"])
def both_paths(request):
    before = kernel.simd()
    if kernel.set_simd(request.param == "avx2") != request.param:
        pytest.skip("this processor has no AVX2")
    yield
    kernel.set_simd(before == "avx2")


@pytest.fixture
def cli(capsys):
    """Run the command in this process."""
    from occsweep.cli import main

    def run(*args):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run
