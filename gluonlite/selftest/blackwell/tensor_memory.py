"""Kernels that move a tile through tensor memory."""

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell


@gluon.jit
def row_major(rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr) -> Any:
    row, column = gl.arange(0, rows, gl.SliceLayout(1, layout)), gl.arange(0, columns, gl.SliceLayout(0, layout))
    return row[:, None] * columns + column[None, :]


@gluon.jit
def round_trip(source: Any, out: Any, shape: gl.constexpr, stride: gl.constexpr, ways: gl.constexpr) -> None:
    """Stores with one shape of instruction and loads with another, so that a wrong picture of either one shows."""
    layout: gl.constexpr = blackwell.TensorMemoryLayout(shape, col_stride=stride)
    cells = blackwell.allocate_tensor_memory(source.dtype.element_ty, shape, layout)
    storing, loading = (cells.get_reg_layout(instr_variant=way) for way in ways)
    cells.store(gl.load(source + row_major(*shape, storing)))
    gl.store(out + row_major(*shape, loading), cells.load(loading))


@gluon.jit
def copy(source: Any, out: Any, shape: gl.constexpr, swizzle: gl.constexpr) -> None:
    x = gl.load(source + row_major(*shape, gl.BlockedLayout([1, 4], [8, 4], [gl.num_warps(), 1], [1, 0])))
    buffer = gl.allocate_shared_memory(x.dtype, shape, gl.NVMMASharedLayout(swizzle, 32), x)
    cells = blackwell.allocate_tensor_memory(x.dtype, shape, blackwell.TensorMemoryLayout(shape, col_stride=1))
    done = blackwell.mbarrier.allocate_mbarrier()
    blackwell.mbarrier.init(done, 1)
    blackwell.fence_async_shared()
    blackwell.tcgen05_copy(buffer, cells)
    blackwell.tcgen05_commit(done)
    blackwell.mbarrier.wait(done, 0)
    y = cells.load()
    gl.store(out + row_major(*shape, y.type.layout), y)
