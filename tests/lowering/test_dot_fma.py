"""Products by scalar multiply-adds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.layouts import strategies
from tests.lowering.support import Case, load, store


@gluon.jit
def product(a, b, c, out, SHAPES: gl.constexpr, LAYOUTS: gl.constexpr):
    store(out, gl.dot_fma(*[load(*each) for each in zip((a, b, c), SHAPES, LAYOUTS)]))


@settings(max_examples=settings().max_examples // 4)
@given(data=st.data(), depth=st.sampled_from([1, 2, 8]), dtype=st.sampled_from([np.float32, np.float16, np.int32]))
def test_any_blocked_layout(device, data, depth, dtype):
    case, shape = Case(device, data, 4), data.draw(strategies.shapes(2, 3, 1024))
    layout = data.draw(strategies.blocked_layouts(shape, 4, case.lanes))
    *batch, rows, columns = case.fitted(shape, layout)
    shapes = (*batch, rows, depth), (*batch, depth, columns), (*batch, rows, columns)
    a, b, c = (case.random.integers(1, 9, each).astype(dtype) for each in shapes)
    layouts = gl.DotOperandLayout(0, layout, 0), gl.DotOperandLayout(1, layout, 0), layout
    case.check(product, [a, b, c], [a @ b + c], shapes, layouts)


def test_an_operand_that_threads_do_not_hold_is_refused(device):
    layout = gl.BlockedLayout([1, 1], [Case(device, None, 4).lanes // 8, 8], [4, 1], [1, 0])
    with pytest.raises(gluon.CompilationError, match=r"(?s)does not hold the part of.*DotOperandLayout\(1,"):
        product.warmup(*[gl.float32] * 4, ((16, 16),) * 3, (gl.DotOperandLayout(0, layout, 0), layout, layout))
