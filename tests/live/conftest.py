import pytest


@pytest.fixture
def triton_cache(tmp_path_factory, monkeypatch):
    """An empty cache for Triton."""
    folder = tmp_path_factory.mktemp("triton-cache")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def use_driver(monkeypatch):
    """Makes a driver Triton's active one, until the test ends."""
    from triton.runtime import driver

    def use(stand_in):
        monkeypatch.setattr(driver, "_active", stand_in)
        return stand_in

    return use
