"""Kernels as people write them, wherever Python keeps their text."""

import linecache
import runpy

import numpy as np
import pytest

import gluonlite as gluon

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
