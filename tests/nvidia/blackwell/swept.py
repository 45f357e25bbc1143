"""Kernels in Gluon 3.6's spelling. `tests/recorded/record_tcgen05.py` compiles this same file with Triton."""

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell as bw


@gluon.jit
def product(
    dtypes: gl.constexpr, shapes: gl.constexpr, layouts: gl.constexpr, formats: gl.constexpr, a_in_tmem: gl.constexpr
):
    if a_in_tmem:
        a = bw.allocate_tensor_memory(dtypes[0], shapes[0], layouts[0])
    else:
        a = gl.allocate_shared_memory(dtypes[0], shapes[0], layouts[0])
    b = gl.allocate_shared_memory(dtypes[1], shapes[1], layouts[1])
    acc = bw.allocate_tensor_memory(dtypes[2], shapes[2], layouts[2])
    done = gl.allocate_shared_memory(gl.int64, [1], bw.mbarrier.MBarrierLayout())
    bw.mbarrier.init(done, count=1)
    if formats is None:
        bw.tcgen05_mma(a, b, acc, use_acc=False, mbarriers=[done])
    else:
        a_scale = bw.allocate_tensor_memory(dtypes[3], shapes[3], layouts[3])
        b_scale = bw.allocate_tensor_memory(dtypes[4], shapes[4], layouts[4])
        a_type: gl.constexpr = formats[0]
        b_type: gl.constexpr = formats[1]
        bw.tcgen05_mma_scaled(a, b, acc, a_scale, b_scale, a_type, b_type, use_acc=False, mbarriers=[done])
    bw.mbarrier.wait(done, 0)


@gluon.jit
def copy(dtype: gl.constexpr, shape: gl.constexpr, shared: gl.constexpr, layout: gl.constexpr):
    bw.tcgen05_copy(gl.allocate_shared_memory(dtype, shape, shared), bw.allocate_tensor_memory(dtype, shape, layout))


@gluon.jit
def transfer(
    dtype: gl.constexpr,
    shape: gl.constexpr,
    layout: gl.constexpr,
    columns: gl.constexpr,
    variant: gl.constexpr,
    warps: gl.constexpr,
    cga_layout: gl.constexpr,
):
    """Doubles the last `columns` of a tile, which is the last stage if there are several."""
    if shape[0] == 1:
        tile = bw.allocate_tensor_memory(dtype, [shape[1], shape[2]], layout)
    else:
        tile = bw.allocate_tensor_memory(dtype, [shape[0], shape[1], shape[2]], layout).index(shape[0] - 1)
    if columns < shape[2]:
        tile = tile.slice(shape[2] - columns, columns)
    registers: gl.constexpr = bw.get_tmem_reg_layout(
        dtype, (shape[1], columns), tile.layout, warps, variant, cga_layout
    )
    if isinstance(layout, bw.TensorMemoryScalesLayout):  # Triton cannot load scales.
        tile.store(gl.full([shape[1], columns], 1, dtype, registers))
    else:
        x = tile.load(registers)
        tile.store(x + x)
