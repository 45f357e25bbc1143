import re
import runpy

import pytest

from tests.docs import pages
from tests.runtime.support import ROOT


def test_the_manuals_custom_op_compiles(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("GLUONLITE_TARGET", "sm_90a")
    scope, x = pages.run_script("docs/runtime.md", tmp_path), torch.ones(3)
    torch.compile(lambda x: scope["double_"](x), fullgraph=True, backend="aot_eager")(x)
    assert x.tolist() == [2, 2, 2]


def test_the_demo_checks_its_product_and_writes_the_ptx(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GLUONLITE_TARGET", "sm_90a")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/demo.py"))
    path = re.search(r"It matches NumPy.*\nThe PTX is in (.*)", capsys.readouterr().out)[1]
    assert "wgmma.mma_async" in (tmp_path / path).read_text()
