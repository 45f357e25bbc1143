"""Kernels that multiply with tcgen05. Their operands are so small that every sum is exact, in any order."""

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell

SCALE_BASES = ([0, 1], [0, 2], [32, 0], [64, 0], [1, 0], [2, 0], [4, 0], [8, 0], [16, 0], [0, 4], [0, 8])
"""This is the order in which `tcgen05_copy` reads up to 16 scales for each of 128 rows."""


@gluon.jit
def row_major(rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr) -> Any:
    row, column = gl.arange(0, rows, gl.SliceLayout(1, layout)), gl.arange(0, columns, gl.SliceLayout(0, layout))
    return row[:, None] * columns + column[None, :]


@gluon.jit
def load(source: Any, rows: gl.constexpr, columns: gl.constexpr, split: gl.constexpr) -> Any:
    """In a pair, the basis `split` says how the two CTAs divide the tile."""
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0], [split] * (gl.num_ctas() - 1))
    return gl.load(source + row_major(rows, columns, layout))


@gluon.jit
def shared(x: Any, transposed: gl.constexpr) -> Any:
    cga: gl.constexpr = x.type.layout.cga_layout
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for(x.shape, x.dtype, transposed, cga_layout=cga)
    return gl.allocate_shared_memory(x.dtype, x.shape, layout, x)


@gluon.jit
def in_cells(rows: gl.constexpr, columns: gl.constexpr, dtype: gl.constexpr, stride: gl.constexpr) -> Any:
    block: gl.constexpr = [rows // gl.num_ctas(), columns]
    pair: gl.constexpr = gl.num_ctas() == 2
    layout: gl.constexpr = blackwell.TensorMemoryLayout(block, stride, cga_layout=[[1, 0]] * pair, two_ctas=pair)
    return blackwell.allocate_tensor_memory(dtype, [rows, columns], layout)


@gluon.jit
def publish() -> Any:
    """Makes the operands visible to the tensor cores of the whole cluster, and returns a new mbarrier."""
    done = blackwell.mbarrier.allocate_mbarrier()
    blackwell.mbarrier.init(done, 1)
    blackwell.fence_async_shared()
    gl.barrier(cluster=True)
    return done


@gluon.jit
def finish(total: Any, done: Any, out: Any) -> None:
    blackwell.tcgen05_commit(done)
    blackwell.mbarrier.wait(done, 0)
    x = total.load()
    gl.store(out + row_major(*x.shape, x.type.layout), x)


@gluon.jit
def product(a: Any, b: Any, out: Any, shape: gl.constexpr, dtype: gl.constexpr, form: gl.constexpr) -> None:
    """Gives twice the product of numbers from -2 to 1, by an MMA that overwrites and then one that adds."""
    M: gl.constexpr = shape[0]
    N: gl.constexpr = shape[1]
    K: gl.constexpr = shape[2]
    x, y = ((load(a, M, K, [1, 0]) >> 6).to(dtype), (load(b, K, N, [0, 1]) >> 6).to(dtype))
    if form == "a in tensor memory":
        left = in_cells(M, K, dtype, 1)
        left.store(gl.convert_layout(x, left.get_reg_layout()))
    else:
        left = shared(x, transposed=form == "transposed")
    right = shared(y, transposed=form != "transposed")
    total, done = in_cells(M, N, out.dtype.element_ty, 4 // out.dtype.element_ty.itemsize), publish()
    blackwell.tcgen05_mma(left, right, total, use_acc=False)
    blackwell.tcgen05_mma(left, right, total)
    finish(total, done, out)


@gluon.jit
def operand(source: Any, rows: gl.constexpr, depth: gl.constexpr, format: gl.constexpr) -> Any:
    """Any byte is two e2m1 numbers. An 8-bit format gets numbers from -2 to 1."""
    if format == "e2m1":
        x = load(source, rows, depth // 2, [1, 0]).to(gl.uint8)
    else:
        x = (load(source, rows, depth, [1, 0]) >> 6).to(gl.float8e4nv if format == "e4m3" else gl.float8e5)
    return shared(x, transposed=False)


@gluon.jit
def scales(source: Any, rows: gl.constexpr, count: gl.constexpr, dtype: gl.constexpr, copied: gl.constexpr) -> Any:
    """Puts scales of 1 and 2 in tensor memory, from registers or from shared memory."""
    bit = load(source, rows, count, [0, 0]) & 1
    x = (bit + 127).to(dtype) if dtype == gl.uint8 else (bit + 1).to(dtype)
    cells = blackwell.allocate_tensor_memory(dtype, [rows, count], blackwell.TensorMemoryScalesLayout())
    if copied:
        layout: gl.constexpr = gl.SharedLinearLayout([basis for basis in SCALE_BASES if basis[1] < count])
        buffer = gl.allocate_shared_memory(dtype, [rows, count], layout, x)
        blackwell.fence_async_shared()
        blackwell.tcgen05_copy(buffer, cells)
    else:
        cells.store(gl.convert_layout(x, cells.get_reg_layout()))
    return cells


@gluon.jit
def scaled_product(
    a: Any, b: Any, steps: Any, out: Any, formats: gl.constexpr, group: gl.constexpr, copied: gl.constexpr
) -> None:
    """Multiplies [128, 256] by the transpose of [128, 256], with a scale for each `group` numbers of a row."""
    left, right = operand(a, 128, 256, formats[0]), operand(b, 128, 256, formats[1]).permute([1, 0])
    dtype: gl.constexpr = gl.uint8 if group == 32 else gl.float8e4nv
    of_a, of_b = (scales(steps + start, 128, 256 // group, dtype, copied) for start in (0, 2048))
    total, done = in_cells(128, 128, gl.float32, 1), publish()
    blackwell.tcgen05_mma_scaled(left, right, total, of_a, of_b, *formats, use_acc=False)
    finish(total, done, out)
