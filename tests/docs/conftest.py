import pytest


@pytest.fixture(autouse=True)
def _as_a_reader_would(tmp_path, monkeypatch):
    """In an empty folder, with the default target."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GLUONLITE_TARGET")
