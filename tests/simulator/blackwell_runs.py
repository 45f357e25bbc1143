"""Small launches of the Blackwell tutorials' kernels and of the attention example, each of which laps its rings."""

import ast
import sys
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.simulator.variants import load
from tests.support import integers

ROOT = Path(__file__).parents[2]


@cache
def _definitions(path):
    """The module without its own launches, which are its statements that define nothing."""
    source = (ROOT / path).read_text()
    lines = source.splitlines(keepends=True)
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Expr | ast.For | ast.If):
            span = slice(statement.lineno - 1, statement.end_lineno)
            lines[span] = ["\n"] * len(lines[span])
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tutorials")
        patch.setattr("gluonlite.runtime.devices.current_gpu", lambda: None)
        try:
            return load(Path(path).stem, "".join(lines))
        finally:
            sys.modules.pop("common", None)


def gemm(kernel, tiles=1):
    tutorial = _definitions("tutorials/17_tensor_memory.py")
    a, b, c = (
        integers(*shape, dtype=ml_dtypes.bfloat16) for shape in ((128 * tiles, 384), (384, 256), (128 * tiles, 256))
    )
    tutorial.multiply(getattr(tutorial, kernel), a, b, c)


def scaled_gemm():
    """One pair makes four tiles of three steps."""
    tutorial = _definitions("tutorials/18_block_scales_on_pairs.py")
    a, b = (integers(rows, 384, dtype=ml_dtypes.float8_e4m3fn) for rows in (256, 512))
    scales = [tutorial.shuffled(np.full((len(x), 12), 127, np.uint8)) for x in (a, b)]
    tutorial.launch(a, b, *scales, np.zeros((256, 512), ml_dtypes.bfloat16), pairs=1)


def attention():
    _definitions("examples/blackwell_attention.py").attention(*(integers(1, rows, 64) for rows in (128, 512, 512)))


BLACKWELL_RUNS = {
    "tcgen05 in turn": [lambda: gemm("in_turn")],
    "tcgen05 pipelined": [lambda: gemm("pipelined")],
    "tcgen05 persistent": [lambda: gemm("persistent", tiles=4)],
    "tcgen05 pairs": [scaled_gemm],
    "tcgen05 attention": [attention],
}
