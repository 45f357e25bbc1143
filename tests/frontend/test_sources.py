"""Kernels as people write them, wherever Python keeps their text."""

import functools
import linecache
import runpy

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl

SOURCE = '''\
from __future__ import annotations
import gluonlite as gluon

def make():
\tfrom gluonlite import language as gl

\t@gluon.jit(
\t\tdo_not_specialize=["größe"],
\t)
\tdef kérnel(out, größe: gl.int64, N: gl.constexpr, more: "tl.constexpr" = 1):
\t\t"""Text that
starts at the margin."""
# So does this comment.
\t\tgl.static_assert(größe.dtype == gl.int64)
\t\tgl.store(out, größe + \\
  len([0] * N) + len("é" * more))
\treturn kérnel
'''


def result(device, namespace):
    out = device.put(np.zeros(1, np.int32))
    namespace["make"]()[(1,)](out, 30, 4)
    return device.get(out)[0]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_files(device, tmp_path, newline, encoding):
    path = tmp_path / "some kernels.py"
    header = "# coding: latin-1\n" if encoding == "latin-1" else ""
    path.write_text(header + SOURCE, encoding=encoding, newline=newline)
    assert result(device, runpy.run_path(str(path))) == 35


def test_a_notebook_cell_that_is_edited_and_run_again(device, monkeypatch):
    for text, expected in ((SOURCE, 35), (SOURCE.replace("größe + ", "größe * "), 121)):
        # IPython keeps a cell's text like this, under a name that is no file.
        name, namespace = "<ipython-input-1-0123456789ab>", {"__name__": "__main__"}
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        exec(compile(text, name, "exec"), namespace)
        assert result(device, namespace) == expected


def test_source_that_python_did_not_keep(device):
    namespace = {}
    exec(SOURCE, namespace)
    with pytest.raises(gluon.CompilationError, match="define it in a file or a notebook cell"):
        result(device, namespace)


HEAD = "import functools\nimport gluonlite as gluon\nfrom gluonlite import language as gl\n"


def load(tmp_path, text):
    (tmp_path / "kernels.py").write_text(text)
    return runpy.run_path(str(tmp_path / "kernels.py"))


def stored(device, kernel):
    out = device.put(np.zeros(1, np.int32))
    kernel[(1,)](out)
    return device.get(out)[0]


@pytest.mark.parametrize("decorator", ["@(\n    gluon.jit\n)", "\f@gluon.jit"])
def test_unusual_decorator_lines(device, tmp_path, decorator):
    assert stored(device, load(tmp_path, f"{HEAD}{decorator}\ndef k(out):\n    gl.store(out, 7)\n")["k"]) == 7


def test_decorators_under_jit_are_applied(device):
    def changing(before, after):
        def decorate(function):
            return functools.wraps(function)(lambda x: after(function(before(x))))

        return decorate

    @gluon.jit
    @changing(lambda x: x + 1, lambda y: y * 10)
    @changing(lambda x: x, lambda y: y + 4)
    def helper(x):
        return 3 if x == 1 else 0

    @gluon.jit
    @changing(lambda out: out + 1, lambda nothing: nothing)
    def kernel(out):
        gl.store(out - 1, helper(gl.program_id(0)))

    assert stored(device, kernel) == 70


def test_a_postponed_annotation_names_a_variable_of_the_function_around(device, tmp_path):
    text = """
def make(index_type):
    def later():
        @gluon.jit
        def kernel(out, n: index_type = 7):
            gl.store(out, (n << 32) >> 32)
        return kernel
    return later(), later
"""
    kernel, later = load(tmp_path, "from __future__ import annotations\n" + HEAD + text)["make"](gl.int64)
    assert stored(device, kernel) == 7
    with pytest.raises(gluon.CompilationError, match="`index_type` is a variable of a function that has returned"):
        stored(device, later())


@pytest.mark.parametrize("edit", [("3 + 4", "3 * 4"), ("def make", "\n\ndef make"), ("return k", "return (")])
def test_a_factory_whose_file_was_edited_is_refused(device, tmp_path, edit):
    text = HEAD + "def make():\n    @gluon.jit\n    def k(out):\n        gl.store(out, 3 + 4)\n    return k\n"
    make = load(tmp_path, text)["make"]
    before = make()
    (tmp_path / "kernels.py").write_text(text.replace(*edit) + "# edited")
    assert stored(device, before) == 7
    with pytest.raises(gluon.CompilationError, match="has been edited since it was imported"):
        stored(device, make())
