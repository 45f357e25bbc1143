"""`cp.async`: its width, its masks, and what is refused."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.ampere import async_copy
from gluonlite.layouts import strategies
from tests.lowering.support import Case, store, with_oldest
from tests.support import needs, offsets


@gluon.jit
def any_tile(x, out, SHAPE: gl.constexpr, LAYOUT: gl.constexpr, SHARED: gl.constexpr):
    buffer, at = gl.allocate_shared_memory(x.dtype.element_ty, SHAPE, SHARED), offsets(SHAPE, LAYOUT)
    async_copy.async_load(buffer, x + at, at // 4 % 3 != 1)
    async_copy.commit_group()
    async_copy.wait_group(0)
    store(out, buffer.load(LAYOUT))


@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), dtype=st.sampled_from([np.int32, np.int64]))
def test_any_layouts(device, data, dtype):
    needs(device, "cp.async")
    case = Case(device, data, 4)
    shape, layout = case.tile()
    x = case.values(shape, dtype)
    expected = x * (np.arange(x.size) // 4 % 3 != 1).reshape(shape)
    case.check(any_tile, [x], [expected], shape, layout, data.draw(strategies.shared_layouts(shape, x.itemsize)))


@gluon.jit
def rows(x, out, start, n, WIDTH: gl.constexpr, VEC: gl.constexpr):
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, WIDTH], [4, 8], [4, 1], [1, 0])
    row, column = gl.arange(0, 16, gl.SliceLayout(1, LAYOUT))[:, None], gl.arange(0, 64, gl.SliceLayout(0, LAYOUT))
    ring = gl.allocate_shared_memory(gl.float16, [2, 16, 64], gl.SwizzledSharedLayout(VEC, 1, 8, [1, 0]))
    pointers = x + row * 64 + (column if start is None else (start + column) % 64)[None, :]
    async_copy.async_load(ring.index(gl.program_id(0)), pointers, column[None, :] < n, eviction_policy="evict_first")
    async_copy.commit_group()
    async_copy.wait_group(0)
    gl.store(out + row * 64 + column[None, :], ring.index(gl.program_id(0)).load(LAYOUT))


X = np.arange(1024, dtype=np.float16).reshape(16, 64)


@pytest.mark.parametrize(
    ("start", "width", "vec", "size"), [(None, 8, 8, 16), (None, 4, 8, 8), (None, 8, 2, 4), (16, 8, 8, 16)]
)
def test_the_widest_copy_that_both_sides_allow(device, start, width, vec, size):
    needs(device, "cp.async")
    for target in with_oldest(device):
        out = device.put(np.ones_like(X))
        compiled = rows[(1,)](device.put(X), out, start, 48, width, vec, target=target)
        np.testing.assert_array_equal(device.get(out), np.roll(X, -(start or 0), 1) * (np.arange(64) < 48))
        assert compiled.n_regs
        copies = re.findall(r"cp\.async\.(c.)\.shared.*\], (\d+),", compiled.asm["ptx"])
        assert copies == [("cg" if size == 16 else "ca", str(size))] * (16 // size)


def test_a_negative_dividend_is_caught():
    with pytest.raises(gluon.KernelFault, match="divide nothing negative"):
        rows[(1,)](np.zeros((18, 64), np.float16)[1:], X.copy(), -64, 48, 8, 8, target="sm_80")


@pytest.mark.parametrize(
    ("n", "width", "vec", "cause"),
    [(48, 1, 8, "consecutive and aligned for 2"), (47, 8, 8, "mask may change after 2"), (48, 8, 1, "keeps only 2")],
)
def test_a_copy_that_is_too_narrow_says_why(n, width, vec, cause):
    with pytest.raises(gluon.CompilationError, match=f"(?s)4, 8 or 16 bytes.*async_load.*{cause}"):
        rows.warmup(gl.float16, gl.float16, None, n, width, vec, target="sm_80")
