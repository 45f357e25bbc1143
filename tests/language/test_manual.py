"""The manual's examples run, and it names what exists."""

import re
import runpy
from pathlib import Path

from gluonlite import language as gl
from gluonlite.frontend.kernel import MAX_CALL_DEPTH
from gluonlite.ir.checks import MAX_VALUES_PER_THREAD
from gluonlite.language._builtin import MAX_STEPS

MANUAL = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")


def test_the_examples(tmp_path):
    (tmp_path / "examples.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)))
    assert runpy.run_path(str(tmp_path / "examples.py"))["y"][-1] == 1998


def test_the_listed_functions_exist():
    table = MANUAL.partition("| Purpose |")[2].partition("\n\n")[0]
    names = set(re.findall(r"`([a-z]\w+)`", table)) - {"gl"}
    assert len(names) > 100
    assert [name for name in names if not hasattr(gl, name) and not hasattr(gl.shared_memory_descriptor, name)] == []


def test_the_limits_are_the_compilers():
    stated = [
        int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", MANUAL.partition("## Limits")[2])
    ]
    assert stated == [MAX_CALL_DEPTH, MAX_STEPS, gl.TRITON_MAX_TENSOR_NUMEL, MAX_VALUES_PER_THREAD]
