"""Every tutorial runs to its end, and so passes its own checks: in the simulator, or with `--gpu` on the card."""

import re
import runpy
import sys

import pytest

import gluonlite as gluon
from tests.docs import pages

FOLDER = pages.ROOT / "tutorials"
TUTORIALS = sorted(path.name for path in FOLDER.glob("[0-9]*.py"))


@pytest.mark.filterwarnings("error::gluonlite.PerformanceWarning")
@pytest.mark.parametrize("name", TUTORIALS)
def test_tutorial(name, device, monkeypatch, request):
    if not device.is_gpu:
        request.getfixturevalue("no_gpu")
    monkeypatch.syspath_prepend(FOLDER)
    try:
        with gluon.record_launches() as launched:
            runpy.run_path(str(FOLDER / name), run_name="__main__")
        assert launched and sys.modules["common"].DEVICE.is_gpu == device.is_gpu
        # No card runs these, so nothing else would assemble them.
        assert all(kernel.n_spills == 0 for kernel in launched if "tcgen05" in kernel.metadata.target.features)
    finally:
        sys.modules.pop("common", None)


def test_the_index_lists_them_all():
    assert re.findall(r"\]\((\w+\.py)\)", pages.text("tutorials/README.md")) == TUTORIALS
