import pytest


@pytest.fixture(autouse=True)
def _hopper(monkeypatch, no_gpu):
    """These tests simulate even under `--gpu`, and their layouts have 32 lanes."""
    monkeypatch.setenv("GLUONLITE_TARGET", "sm_90a")
