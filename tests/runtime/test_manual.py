import pytest

from tests.docs import pages


def test_the_manuals_custom_op_compiles(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("GLUONLITE_TARGET", "sm_90a")
    scope, x = pages.run_script("docs/runtime.md", tmp_path), torch.ones(3)
    torch.compile(lambda x: scope["double_"](x), fullgraph=True, backend="aot_eager")(x)
    assert x.tolist() == [2, 2, 2]
