"""Single products of every kind give exact results."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell as bw
from tests.nvidia.blackwell.products import Case, placed, product
from tests.support import integers, offsets, reported

QUICK = [
    Case(),
    Case("bf16 bf16", (64, 64, 32), "mn", block=(64, 32)),
    Case("e4m3 e5m2", (256, 32, 64), "tn", num_warps=8),
    Case("e2m1 e2m1", (128, 32, 128), scale_block=16),
    Case("e2m1 e4m3", (128, 16, 128), "tk", scale_block=32),
    Case("e4m3 e2m1", (256, 64, 64), scale_block=32, pair=True),
]
MORE = [
    Case(shape=(128, 48, 16), accumulator="fp16"),
    Case(shape=(128, 512, 16), block=(128, 512), accumulator="fp16", num_warps=16),
    Case(shape=(256, 64, 64), block=(128, 32), swizzle=32),
    Case(shape=(128, 32, 32), block=(64, 32), majors="tk"),
    Case(shape=(256, 64, 32), block=(64, 32), majors="mk"),
    Case("tf32 tf32", (128, 8, 16)),
    Case("tf32 tf32", (64, 24, 32), "tk"),
    Case("s8 u8", (128, 32, 64), "mn", accumulator="int32"),
    Case("e4m3 e4m3", (256, 128, 256), block=(128, 64), scale_block=32, num_warps=8),
    Case("e5m2 e4m3", (128, 256, 32), "kn", scale_block=32, num_warps=8),
    Case("e2m1 e2m1", (128, 128, 64), scale_block=32),
    Case("e2m1 e2m1", (128, 64, 256), "tk", scale_block=32),
    Case("e2m1 e2m1", (128, 128, 64), "mn", scale_block=32),
    Case("e2m1 e2m1", (256, 128, 128), scale_block=16, pair=True),
    Case(shape=(128, 64, 32), pair=True),
    Case(shape=(256, 64, 32), block=(64, 64), pair=True),
    Case(shape=(512, 32, 32), majors="tn", pair=True),
    Case(shape=(256, 64, 16), pair=True, cluster=((0, 1),)),
    Case("e4m3 e4m3", (256, 64, 32), scale_block=32, cluster=((0, 1), (1, 0))),
]


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(case, marks=pytest.mark.long) for case in MORE)], ids=str)
def test_a_product_is_exact(device, case, request):
    compiled = case.check(device)
    if request.config.getoption("--long"):
        assert not compiled.n_spills


def compile_with(case, **changes):
    """Compiles the case with other dtypes, shapes or layouts, each given as {index of the buffer: value}."""
    columns = zip(("dtypes", "shapes", "layouts"), zip(*case.buffers()))
    dtypes, shapes, layouts = (tuple((dict(enumerate(old)) | changes.get(name, {})).values()) for name, old in columns)
    return product.warmup(dtypes, dtypes[2], shapes, layouts, case.names, **case.options(), grid=(1,))


TILE, SWIZZLED = bw.TensorMemoryLayout, gl.NVMMASharedLayout
PAIR, SCALED = Case(shape=(256, 64, 16), pair=True), Case("e4m3 e2m1", (128, 32, 128), scale_block=32)
MISTAKES = {
    "do not make a matrix product": (Case(), {"shapes": {1: (64, 32)}}),
    "cannot multiply f16 by bf16": (Case(), {"dtypes": {1: gl.bfloat16}}),
    "must be fp32": (Case("bf16 bf16", accumulator="fp16"), {}),
    "col_stride=2": (Case(accumulator="fp16"), {"layouts": {2: TILE((128, 32), 1)}}),
    "cannot take K = 8": (Case(shape=(128, 32, 8)), {}),
    "use a multiple of 8": (Case(shape=(128, 4, 16)), {}),
    "for float32 and fp4 run along K": (Case("tf32 tf32", majors="kn"), {}),
    "TensorMemoryLayout([128, 32], col_stride=1)": (Case(majors="tk"), {"layouts": {0: TILE((128, 32), 2)}}),
    "accumulator at [0, 32] in row 16": (Case(shape=(64, 64, 16), majors="tk", block=(64, 32)), {}),
    "cannot read operand a from tensor memory": (Case(shape=(128, 64, 16), majors="tk", pair=True), {}),
    "all its columns with one instruction": (PAIR, {"layouts": {2: TILE((128, 32), 1, [[1, 0]], True)}}),
    "must move its start by [[0, 32]]": (PAIR, {"layouts": {1: SWIZZLED(32, 16, 2, True, False, [[0, 0]])}}),
    "must split the accumulator's rows": (Case(), {"layouts": {2: TILE((128, 32), 1, two_ctas=True)}}),
    "fp4_padded=True": (SCALED, {"layouts": {1: SWIZZLED(64, 8, transposed=True)}}),
    "allocate it with the shape [32, 4]": (SCALED, {"shapes": {4: (32, 2)}}),
    "needs blocks of 128 rows": (Case("e4m3 e4m3", (64, 32, 32), scale_block=32), {}),
}


@pytest.mark.parametrize(
    "phrase", [pytest.param(p, marks=[pytest.mark.long] * (i % 3 > 0)) for i, p in enumerate(MISTAKES)]
)
def test_mistakes_are_named(phrase):
    case, changes = MISTAKES[phrase]
    with reported(gluon.CompilationError, "bw.tcgen05_mma", phrase):
        compile_with(case, **changes)


@gluon.jit
def on_slices(a, b, out, a_start: gl.constexpr):
    """Multiplies one of two blocks of A, each of 64 rows, into the second of two blocks of the accumulator."""
    left = placed(a, [64, 32], TILE((64, 16), 1)).slice(a_start, 16)
    right = placed(b, [16, 16], SWIZZLED(32, 16))
    acc = bw.allocate_tensor_memory(gl.float32, [64, 32], TILE((64, 16), 1)).slice(16, 16)
    done = bw.mbarrier.allocate_mbarrier()
    bw.mbarrier.init(done, 1)
    bw.fence_async_shared()
    bw.tcgen05_mma(left, right, acc, use_acc=False, mbarriers=[done])
    bw.mbarrier.wait(done, 0)
    gl.store(out + offsets([64, 16], None), acc.load())


def test_slices_of_a_and_of_the_accumulator_must_start_in_one_row(device):
    a, b, out = integers(64, 32), integers(16, 16, seed=1), device.put(np.zeros((64, 16), np.float32))
    on_slices[(1,)](device.put(a), device.put(b), out, 16)
    np.testing.assert_array_equal(device.get(out), a[:, 16:] @ b)
    with reported(gluon.CompilationError, "bw.tcgen05_mma", "starts in row 0", "at [0, 0] in row 16"):
        on_slices.warmup(gl.float16, gl.float16, gl.float32, 0, grid=(1,))


def test_only_sm_100a_multiplies_integers():
    with reported(gluon.UnsupportedError, "bw.tcgen05_mma", "on integers", "sm_103a"):
        Case("s8 s8", accumulator="int32").compiled(target="sm_103a")


@pytest.mark.long
@pytest.mark.parametrize(("shape", "pair"), [((128, 48, 32), False), ((64, 32, 16), False), ((256, 64, 32), True)])
def test_the_chosen_layouts_are_taken(device, shape, pair):
    (m, n, k), case = shape, Case(shape=shape, pair=pair)
    chosen = gluon.layouts.tcgen05_layouts([m, k], [k, n], gl.float16, 4, two_ctas=pair)
    layouts = chosen.a_shared, gluon.layouts.permute_layout(chosen.b_shared, [n, k], [1, 0]), chosen.accumulator
    sources, expected = case.data()
    out = device.put(np.zeros_like(sources[2]))
    product[(1,)](tuple(map(device.put, sources)), out, ((m, k), (k, n), (m, n)), layouts, None, **case.options())
    np.testing.assert_array_equal(device.get(out), expected)
