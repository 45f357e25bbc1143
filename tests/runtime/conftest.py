import pytest

from gluonlite import frontend


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty disk cache."""
    monkeypatch.setenv("GLUONLITE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch, cache_dir):
    """The name of each kernel that goes through the frontend, starting from an empty disk cache."""
    names, build_kernel = [], frontend.build_kernel

    def counting(function, *arguments):
        names.append(function.name)
        return build_kernel(function, *arguments)

    monkeypatch.setattr(frontend, "build_kernel", counting)
    return names
