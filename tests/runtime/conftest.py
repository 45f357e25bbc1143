import pytest

from gluonlite import frontend, lowering


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty disk cache."""
    monkeypatch.setenv("GLUONLITE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch, cache_dir):
    """The name of each kernel that is compiled past its trace, starting from an empty disk cache."""
    return _names_passed_to(monkeypatch, lowering, "prepare")


@pytest.fixture
def traces(monkeypatch):
    """The name of each kernel that goes through the frontend."""
    return _names_passed_to(monkeypatch, frontend, "build_kernel")


def _names_passed_to(monkeypatch, module, function_name):
    names, function = [], getattr(module, function_name)

    def counting(kernel, *arguments):
        names.append(kernel.name)
        return function(kernel, *arguments)

    monkeypatch.setattr(module, function_name, counting)
    return names
