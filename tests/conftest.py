from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import occsweep
from occsweep import kernel

pytest.register_assert_rewrite("support", "pages")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["avx512", "avx2", "portable"])
def each_path(request):
    before = kernel.simd()
    found = kernel.set_simd(request.param)
    if found != request.param:
        kernel.set_simd(before)
        pytest.skip(f"this processor has no {request.param}")
    yield
    kernel.set_simd(before)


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


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The parts of the long sweep, from a local run that nothing disturbed."""
    from support import LONG_SWEEP, parts_in

    folder = tmp_path_factory.mktemp("unbroken")
    occsweep.sweep(**LONG_SWEEP, out=folder)
    return parts_in(folder)


@pytest.fixture
def cluster(tmp_path_factory):
    """A Dask client with two worker processes, all on loopback."""
    distributed = pytest.importorskip("distributed")

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path_factory.mktemp("dask")),
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        distributed.Client(local) as client,
    ):
        yield client
