import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from tests.support import offsets

bfloat16, e4m3, e5m2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@gluon.constexpr_function
def shared_layout(rows, columns, element, swizzle, transposed):
    if swizzle:
        return gl.NVMMASharedLayout(swizzle, element.primitive_bitwidth, transposed=transposed)
    # Without a swizzle, wgmma reads panels 16 bytes wide.
    down = [[1 << bit, 0] for bit in range(rows.bit_length() - 1)]
    across = [[0, 1 << bit] for bit in range(columns.bit_length() - 1)]
    fast, slow = (down, across) if transposed else (across, down)
    return gl.SharedLinearLayout(fast[:3] + slow + fast[3:])


@gluon.jit
def staged(pointer, ROWS: gl.constexpr, COLUMNS: gl.constexpr, swizzle: gl.constexpr, transposed: gl.constexpr):
    element: gl.constexpr = pointer.dtype.element_ty
    blocked: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [gl.num_warps(), 1], [1, 0])
    layout: gl.constexpr = shared_layout(ROWS, COLUMNS, element, swizzle, transposed)
    return gl.allocate_shared_memory(
        element, [ROWS, COLUMNS], layout, gl.load(pointer + offsets([ROWS, COLUMNS], blocked))
    )


@gluon.jit
def product(
    a,
    b,
    c,
    shape: gl.constexpr,
    layout: gl.constexpr,
    swizzle: gl.constexpr,
    transposed: gl.constexpr,
    in_registers: gl.constexpr,
    depth: gl.constexpr,
):
    M: gl.constexpr = shape[0]
    N: gl.constexpr = shape[1]
    K: gl.constexpr = shape[2]
    left = staged(a, M, K, swizzle, transposed[0])
    right = staged(b, K, N, swizzle, transposed[1])
    if in_registers:
        left = left.load(gl.DotOperandLayout(0, layout, 32 // a.dtype.element_ty.primitive_bitwidth))
    hopper.fence_async_shared()
    places = c + offsets([M, N], layout)
    gl.store(places, hopper.warpgroup_mma(left, right, gl.load(places), max_num_imprecise_acc=depth))


def check(
    device,
    shape=(64, 64, 64),
    types=(np.float16, np.float16, np.float32),
    warps=(4, 1),
    n=None,
    swizzle=128,
    transposed=(False, True),
    in_registers=False,
    depth=None,
    rename=lambda layout: layout,
):
    (M, N, K), random = shape, np.random.default_rng(0)
    low = [0 if dtype == np.uint8 else -3 for dtype in types]
    a, b, c = (random.integers(lo, 4, size).astype(t) for lo, size, t in zip(low, [(M, K), (K, N), (M, N)], types))
    layout = gl.NVMMADistributedLayout([3, 0], warps, [16, n or N // warps[1], 32 // a.itemsize])
    out = device.put(c)
    compiled = product[(1,)](
        *(device.put(a), device.put(b), out, shape, rename(layout), swizzle, transposed, in_registers, depth),
        num_warps=warps[0] * warps[1],
    )
    np.testing.assert_array_equal(device.get(out), a.astype(np.float64) @ b.astype(np.float64) + c)
    return compiled


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)], ids=str)
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_every_swizzle_and_operand_order(device, swizzle, transposed):
    check(device, (128, 128, 128), swizzle=swizzle, transposed=transposed)


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)], ids=str)
def test_no_swizzle(device, transposed):
    check(device, (64, 32, 32), swizzle=0, transposed=transposed)


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize(
    "types",
    [
        (bfloat16, bfloat16, np.float32),
        (np.float16, np.float16, np.float16),
        (np.float32, np.float32, np.float32),
        (e4m3, e5m2, np.float32),
        (np.int8, np.uint8, np.int32),
    ],
    ids=lambda types: "-".join(np.dtype(dtype).name for dtype in types),
)
def test_every_type(device, types, in_registers):
    check(device, (64, 32, 128), types, in_registers=in_registers)


@pytest.mark.parametrize(("warps", "n"), [((8, 1), 128), ((4, 2), 64), ((4, 2), 16), ((8, 2), 32)], ids=str)
def test_several_warpgroups_and_instructions(device, warps, n):
    check(device, (128, 128, 64), warps=warps, n=n, transposed=(False, False))


def test_any_layout_that_means_the_same_will_do(device):
    check(device, (128, 128, 64), warps=(4, 2), rename=lambda layout: gl.to_linear_layout(layout, [128, 128]))


def test_more_warps_than_rows(device):
    check(device, warps=(8, 1))


@pytest.mark.parametrize("shape", [(128, 176, 64), (256, 160, 64)], ids=str)
def test_a_width_that_is_not_a_power_of_two(device, shape):
    compiled = check(device, shape, warps=(8, 1), swizzle=32, transposed=(False, False))
    assert f"m64n{shape[1]}k16" in compiled.asm["ptx"]


def test_a_height_and_depth_that_are_not_powers_of_two(device):
    check(device, (192, 64, 192), in_registers=True)


def test_fp8_can_be_added_up_in_float32(device):
    compiled = check(device, (64, 32, 128), (e4m3, e4m3, np.float32), depth=32)
    assert compiled.asm["ptx"].count("wgmma.commit_group") == 4


def test_a_transposed_fp8_operand_is_refused(device):
    with pytest.raises(gluon.CompilationError, match=r"(?s)test_wgmma.py:\d+.*must run along K.*permute"):
        check(device, (64, 128, 128), (e4m3, e4m3, np.float32), transposed=(False, False))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": 128}, "N = 128, but the tile is 64 wide"),
        ({"warps": (2, 2)}, "stacks a warpgroup's 4 warps along M"),
        ({"shape": (32, 64, 64)}, "the tile has 32 rows"),
    ],
)
def test_an_illegal_shape_is_refused(device, options, cause):
    with pytest.raises(
        gluon.CompilationError, match=rf"(?s)test_wgmma.py:\d+.*warpgroup_mma\(.*cause: .*{cause}.*fix:"
    ):
        check(device, **options)


@gluon.jit
def chained(a, b, c, steps, pending: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    left, right = staged(a, 64, 64, 128, False), staged(b, 64, 64, 128, False)
    hopper.fence_async_shared()
    total = gl.zeros([64, 64], gl.float32, layout)
    first = hopper.warpgroup_mma(left, right, total)
    for step in range(steps):
        operand = gl.convert_layout((first + step).to(gl.float16), gl.DotOperandLayout(0, layout, 2))
        total = hopper.warpgroup_mma(operand, right, total, is_async=True)
        total = hopper.warpgroup_mma_wait(pending, [total])
    gl.store(c + offsets([64, 64], layout), hopper.warpgroup_mma_wait(0, [total]))


def test_a_result_feeds_the_next_product_without_moving(device):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype(np.float16)
    out = device.put(np.zeros((64, 64), np.float32))
    ptx = chained[(1,)](device.put(a), device.put(b), out, 3, 0).asm["ptx"]
    np.testing.assert_array_equal(device.get(out), 3 * (a.astype(float) @ b + 1) @ b)
    between = ptx[ptx.index("wgmma.wait_group") : ptx.rindex("wgmma.commit_group")]
    assert not any(name in between for name in ("shfl", "prmt", "st.shared", "stmatrix"))


@gluon.jit
def overlapped(a, b, c, steps, in_registers: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    left, right = staged(a, 64, 64, 128, False), staged(b, 64, 64, 128, False)
    hopper.fence_async_shared()
    total = hopper.warpgroup_mma_init(gl.zeros([64, 64], gl.float32, layout))
    for step in range(steps):
        operand = left.load(gl.DotOperandLayout(0, layout, 2)) + step.to(gl.float16) if in_registers else left
        total = hopper.warpgroup_mma_wait(0, [total])
        total = hopper.warpgroup_mma(operand, right, total, is_async=True)
    gl.store(c + offsets([64, 64], layout), hopper.warpgroup_mma_wait(0, [total]))


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.filterwarnings("error::gluonlite.PerformanceWarning")
def test_the_next_operand_can_be_made_while_a_product_runs(device, in_registers):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype(np.float16)
    out = device.put(np.zeros((64, 64), np.float32))
    assert overlapped[(1,)](device.put(a), device.put(b), out, 3, in_registers).n_spills == 0
    np.testing.assert_array_equal(device.get(out), 3 * (a.astype(float) + in_registers) @ b)


@gluon.jit
def through_twice(a, b, c, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16])
    operand: gl.constexpr = gl.DotOperandLayout(0, layout, 2)
    left, right = staged(a, 64, 128, 128, False).load(operand), staged(b, 128, 128, 128, False)
    hopper.fence_async_shared()
    total = gl.zeros([64, 128], gl.float32, layout)
    for step in range(steps):
        first = hopper.warpgroup_mma(left, right, gl.zeros_like(total), use_acc=False) + step
        peak = gl.max(first, 1)[:, None]
        first = gl.exp2(gl.maximum(first - peak, -2.0))
        total = total * 2 + gl.sum(first, 1)[:, None]
        total = hopper.warpgroup_mma(gl.convert_layout(first.to(gl.float16), operand), right, total)
    gl.store(c + offsets([64, 128], layout), total)


def test_an_operand_from_before_a_loop_keeps_its_registers(device):
    """Unless it is also used after the loop, ptxas 13.0 can lose them, as it does in the attention tutorial."""
    a, b = (np.random.default_rng(rows).integers(-2, 3, (rows, 128)).astype(np.float16) for rows in (64, 128))
    out = device.put(np.zeros((64, 128), np.float32))
    ptx = through_twice[(1,)](device.put(a), device.put(b), out, 3).asm["ptx"]
    assert ptx[ptx.rindex("wgmma.wait_group") :].count("st.shared.v4") == 8
    first = a.astype(float) @ b
    weights = 2 ** np.maximum(first - first.max(1, keepdims=True), -2)
    np.testing.assert_allclose(device.get(out), 7 * (weights @ b + weights.sum(1, keepdims=True)), atol=1e-3)


def test_a_register_operand_cannot_be_recomputed_in_flight():
    with pytest.raises(gluon.CompilationError, match="`operand` is computed again while an MMA may still read it"):
        chained.warmup(gl.float16, gl.float16, gl.float32, 3, 1, grid=(1,))


@gluon.jit
def drained(a, b, c, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    left, right = staged(a, 64, 64, 128, False), staged(b, 64, 64, 128, False)
    hopper.fence_async_shared()
    total = hopper.warpgroup_mma_init(gl.zeros([64, 64], gl.float32, layout))
    for _ in range(steps):
        total = hopper.warpgroup_mma(left, right, hopper.warpgroup_mma_wait(0, [total]), is_async=True)
    for _ in gl.static_range(2):
        total = hopper.warpgroup_mma(left, right, hopper.warpgroup_mma_wait(0, [total]), is_async=True)
    gl.store(c + offsets([64, 64], layout), hopper.warpgroup_mma_wait(0, [total]))


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.filterwarnings("error::gluonlite.PerformanceWarning")
def test_products_after_a_loop_that_may_not_run_are_not_serialised(device, steps):
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 64, 64)).astype(np.float16)
    out = device.put(np.zeros((64, 64), np.float32))
    assert drained[(1,)](device.put(a), device.put(b), out, steps).n_spills == 0
    np.testing.assert_array_equal(device.get(out), (steps + 2) * a.astype(float) @ b)
