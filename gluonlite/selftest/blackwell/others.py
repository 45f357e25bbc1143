"""Kernels for gather and scatter, launch control and packed arithmetic."""

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import clc, mbarrier, tma


@gluon.jit
def gather(source: Any, picks: Any, out: Any, swizzle: gl.constexpr, scatters: gl.constexpr) -> None:
    """Reads 32 rows of 128, of which half lie outside the array, and may write them back in reverse order."""
    layout: gl.constexpr = gl.NVMMASharedLayout(swizzle, 16)
    buffer, ready = gl.allocate_shared_memory(gl.int16, [32, 128], layout), mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    mbarrier.expect(ready, buffer.nbytes_per_cta)
    rows = gl.arange(0, 32)
    old = tma.make_tensor_descriptor(source, [32, 128], [128, 1], [1, 128], layout)
    tma.async_gather(old, (gl.load(picks + rows) & 63) - 16, 0, ready, buffer)
    mbarrier.wait(ready, 0)
    if scatters:
        tma.async_scatter(tma.make_tensor_descriptor(out, [32, 128], [128, 1], [1, 128], layout), 31 - rows, 0, buffer)
        tma.store_wait(0)
    else:
        gl.store(out + rows[:, None] * 128 + gl.arange(0, 128)[None, :], buffer.load(None))


@gluon.jit
def take_over(visits: Any) -> None:
    """Adds 1 to its own element, and to that of each program that it cancels."""
    layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], [[0]] * (gl.num_ctas() - 1))
    answer, ready = gl.allocate_shared_memory(gl.int64, [2], layout), mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    step, phase, has_work = gl.to_tensor(0), 0, gl.to_tensor(True)
    while has_work:
        mbarrier.expect(ready, 16)
        clc.try_cancel(answer, ready)
        gl.atomic_add(visits + step, 1, sem="relaxed")
        mbarrier.wait(ready, phase)
        result = clc.load_result(answer)
        step, phase, has_work = result.program_id(0) - gl.program_id(0), phase ^ 1, result.is_canceled()


@gluon.jit
def packed(a: Any, b: Any, out: Any, name: gl.constexpr) -> None:
    """For `fma2` the sum is of a product and its own negation, so it is what rounding that product loses."""
    index = gl.arange(0, 1024)
    x, y = gl.load(a + index), gl.load(b + index)
    result = blackwell.fma2(x, y, -(x * y)) if name == "fma2" else getattr(blackwell, name)(x, y)
    gl.store(out + index, result + 0 if name in ("min2", "max2") else result)  # Either zero may be the larger.
