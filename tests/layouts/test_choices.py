"""The layouts that one can ask for do what they promise, on the host and inside kernels."""

import math
import random

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma
from gluonlite.layouts import LayoutError, strategies
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.language.support import check, sample
from tests.support import integers, needs, offsets

ANY_SHAPE = strategies.shapes(powers_of_two=False)
few_examples = settings(max_examples=settings().max_examples // 4)


@given(
    ANY_SHAPE,
    st.sampled_from([1, 2, 4, 8]),
    st.sampled_from([1, 4, 8]),
    st.sampled_from(["sm_80", "gfx942"]),
    st.data(),
)
def test_a_coalesced_layout_fits_and_wastes_no_sector(shape, size, warps, target, data):
    order = data.draw(st.permutations(range(len(shape))))
    strides = [math.prod(shape[other] for other in order[: order.index(dim)]) for dim in range(len(shape))]
    layout = layouts.coalesced_layout(shape, size, warps, strides, target=target)
    lanes = gluon.device_info(target=target).target.warp_size
    layouts.check_distributed(layout, shape, warp_size=lanes, num_warps=warps, num_ctas=1)
    if all(extent.bit_count() == 1 for extent in shape):
        access = layouts.global_access(layout, shape, size, strides)
        assert access.sectors == access.ideal_sectors
        assert layouts.replication(layout, shape) == max(1, lanes * warps // math.prod(shape))


@pytest.mark.parametrize(
    ("arguments", "per_thread", "why"),
    [
        (([128, 64], 2, 4), [1, 8], "dimension 1 with 16 bytes each, which is the widest"),
        (([128, 64], 2, 4, [1, 4096]), [8, 1], "dimension 0 with 16 bytes each"),
        (([128, 64], 2, 4, [66, 1]), [1, 2], "4 bytes each, which is all that the alignment allows"),
        (([128, 64], 2, 4, [128, 2]), [1, 1], "alignment"),
        (([256], 2, 4), [2], "leaves work for every thread"),
        (([64, 20], 2, 4), [1, 4], "extent"),
        (([128, 128], 0.5, 4), [1, 32], "16 bytes each"),
    ],
)
def test_the_width_of_a_coalesced_layout_and_why(arguments, per_thread, why):
    assert layouts.coalesced_layout(*arguments, target="sm_90a").size_per_thread == per_thread
    assert why in layouts.coalesced_layout.why(*arguments, target="sm_90a")


def test_in_a_kernel_the_target_is_the_kernels():
    @gluon.jit
    def kernel(out):
        LAYOUT: gl.constexpr = layouts.coalesced_layout([256], 4, gl.num_warps())
        gl.store(out + gl.arange(0, 256, LAYOUT), LAYOUT.threads_per_warp[0])

    for target, lanes in (("sm_80", 32), ("gfx942", 64)):
        out = np.zeros(256, np.int32)
        kernel[(1,)](out, target=target)
        assert set(out) == {lanes}


@gluon.jit
def multiply_by_hand(a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr):
    element: gl.constexpr = a.dtype.element_ty
    product: gl.constexpr = layouts.product_layouts([M, K], [K, N], element, gl.num_warps())
    left = gl.load(a + offsets([M, K], None)).to(product.operand_dtype)
    right = gl.load(b + offsets([K, N], None)).to(product.operand_dtype)
    left = gl.allocate_shared_memory(left.dtype, [M, K], product.a_shared, left)
    right = gl.allocate_shared_memory(right.dtype, [K, N], product.b_shared, right)
    total = gl.zeros([M, N], c.dtype.element_ty, product.accumulator)
    if product.instruction == "wgmma":
        fence_async_shared()
        total = warpgroup_mma(left.load(product.a), right, warpgroup_mma(left, right, total))
    else:
        instruction: gl.constexpr = gl.amd.cdna3.mfma if product.instruction == "mfma" else gl.nvidia.ampere.mma_v2
        total = 2 * instruction(left.load(product.a), right.load(product.b), total)
    gl.store(c + offsets([M, N], product.accumulator), total)


@gluon.jit
def multiply_by_dot(a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr):
    left, right = gl.load(a + offsets([M, K], None)), gl.load(b + offsets([N, K], None)).T
    gl.store(c + offsets([M, N], None), gl.dot(left, right))


TYPES = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int8]
TYPES += [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz]


@pytest.mark.parametrize(
    "seed", [*range(3), 68, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 68))]
)
def test_the_layouts_of_a_product_suit_its_instruction(seed):
    choice, dtype = random.Random(seed).choice, TYPES[seed % len(TYPES)]
    m, n = choice([16, 64, 64, 128, 192]), choice([16, 32, 80])
    k = choice([16, 32, 96 if m < 128 else 32])
    warps, target = choice([2, 4, 4, 8]), choice(["sm_90a", "sm_90a", "sm_80", "gfx942", "gfx950"])
    a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
    c, expected = (
        np.zeros((m, n), {np.int8: np.int32, np.float64: dtype}.get(dtype, np.float32)),
        a.astype(float) @ b.astype(float),
    )
    multiply_by_hand[(1,)](a, b, c, m, n, k, num_warps=warps, target=target)
    np.testing.assert_array_equal(c, 2 * expected)
    multiply_by_dot[(1,)](a, b.T.copy(), c, m, n, k, num_warps=warps, target=target)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("arguments", "options", "instruction", "why"),
    [
        (([128, 64], [64, 128], gl.bfloat16, 4), {}, "wgmma", "wgmma with 4 x 1 warps"),
        (([128, 64], [64, 128], gl.bfloat16, 2), {}, "mma_v2", "wgmma needs a multiple of 4 warps"),
        (([128, 64], [64, 128], gl.float32, 4), {"ieee": True}, "dot_fma", "IEEE precision"),
        (([128, 64], [64, 128], gl.int32, 4), {}, "dot_fma", "no matrix instruction for gl.int32"),
        (([64, 64], [64, 128], gl.float16, 4), {"target": "sm_80", "chained": True}, "mma_v2", "4 x 1 warps"),
        (([128, 64], [64, 128], gl.float32, 4), {"target": "gfx942", "ieee": True}, "mfma", "MFMA with 2 x 2"),
    ],
)
def test_which_instruction_a_product_takes_and_why(arguments, options, instruction, why):
    product, reason = layouts.product_layouts.explained(*arguments, **{"target": "sm_90a"} | options)
    assert product.instruction == instruction and why in reason


@pytest.mark.parametrize(
    ("target", "native"),
    [
        ("sm_80", None),
        ("sm_89", gl.float8e4nv),
        ("sm_90a", gl.float8e4nv),
        ("gfx942", gl.float8e4b8),
        ("gfx950", gl.float8e4nv),
    ],
)
def test_only_a_foreign_fp8_is_widened(target, native):
    for element in (gl.float8e4nv, gl.float8e4b8):
        product = layouts.product_layouts([64, 64], [64, 64], element, 4, target=target)
        assert product.operand_dtype == (element if element == native else gl.float16)


@gluon.jit
def through_tma(source, out, LAYOUT: gl.constexpr):
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    ready = mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    mbarrier.expect(ready, source.block_type.nbytes)
    tma.async_load(source, [0, 0], ready, buffer)
    mbarrier.wait(ready, 0)
    gl.store(out + offsets(source.block_shape, LAYOUT), buffer.load(LAYOUT))


@few_examples
@given(st.data(), st.sampled_from([(8, 16), (64, 80), (32, 64)]), st.sampled_from([np.int8, np.float16, np.float32]))
def test_tma_takes_the_shared_layout_that_is_best_for_it(device, data, shape, dtype):
    needs(device, "tma")
    x, reader = sample(shape, dtype), data.draw(strategies.distributed_layouts(shape))
    shared = layouts.best_shared_layout("tma", reader, shape, x.itemsize)
    out = device.put(np.zeros_like(x))
    through_tma[(1,)](TensorDescriptor.from_tensor(device.put(x), shape, shared), out, reader)
    np.testing.assert_array_equal(device.get(out), x)


def test_wgmma_gets_rows_along_what_the_writer_holds_if_it_can_transpose():
    columns = layouts.coalesced_layout([128, 128], 2, 4, [1, 128], target="sm_90a")
    assert layouts.best_shared_layout(columns, "wgmma", [128, 128], 2) == gl.NVMMASharedLayout(128, 16, transposed=True)
    assert not layouts.best_shared_layout(columns, "wgmma", [128, 128], 1).transposed
    assert layouts.best_shared_layout("tma", "wgmma", [128, 32], 2) == gl.NVMMASharedLayout(64, 16)
    with pytest.raises(LayoutError, match=r"no shared layout of shape .* suits TMA and wgmma"):
        layouts.best_shared_layout("tma", "wgmma", [128, 128], 1, k_dim=0)
    with pytest.raises(LayoutError, match="`writer` must be a register layout or 'tma'"):
        layouts.best_shared_layout("wgmma", columns, [128, 128], 2)


def test_elements_smaller_than_a_byte_are_answered_as_their_bytes():
    nibbles, octets = (gl.BlockedLayout([1, run], [32, 1], [4, 1], [1, 0]) for run in (32, 16))
    other_nibbles, other_octets = (gl.BlockedLayout([1, run], [8, 4], [4, 1], [1, 0]) for run in (8, 4))
    plain = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    assert layouts.bitcast_layout(nibbles, [128, 256], 4, 8) == octets
    for ask, small, whole in [
        (layouts.global_access, [nibbles], [octets]),
        (layouts.bank_report, [nibbles, plain], [octets, plain]),
        (layouts.conversion_cost, [nibbles, other_nibbles], [octets, other_octets]),
        (layouts.best_shared_layout, [nibbles, other_nibbles], [octets, other_octets]),
    ]:
        assert ask(*small, [128, 256], 0.5) == ask(*whole, [128, 128], 1)
    with pytest.raises(LayoutError, match="one thread must hold them"):
        layouts.global_access(gl.BlockedLayout([1], [32], [1], [0]), [64], 0.5)


@pytest.mark.parametrize("is_stated", [False, True])
def test_a_bitcast_may_change_the_width(device, is_stated):
    x = sample((8, 128), np.int16, -30000, 30000)
    layout = layouts.coalesced_layout(x.shape, 2, 1, target=device.target) if is_stated else gl.AutoLayout()
    fields = np.stack([x << 12 - shift >> 12 for shift in (0, 4, 8, 12)], -1).reshape(8, -1).astype(np.int8)

    def kernel(x):
        nibbles = gl.bitcast(x, gl.int8, to_bits=4)
        again = gl.bitcast(nibbles, gl.int16, from_bits=4)
        return gl.bitcast(x, gl.uint8), gl.bitcast(gl.bitcast(x, gl.float64), gl.int32), nibbles, again

    check(device, kernel, [x], [x.view(np.uint8), x.view(np.int32), fields, x], layout, num_warps=1)


@gluon.jit
def unpack(words, out, PACKING: gl.constexpr, LAYOUT: gl.constexpr):
    loaded = gl.load(words + gl.program_id(0) * PACKING.words + gl.arange(0, PACKING.words, PACKING.words_layout))
    tile = PACKING.arrange(gl.bitcast(loaded, gl.uint8, to_bits=PACKING.element_bits))
    tile = gl.convert_layout(tile, LAYOUT, assert_trivial=True)
    gl.store(out + gl.program_id(0) * tile.numel + offsets(PACKING.shape, LAYOUT), tile)


@pytest.mark.parametrize(("bits", "interleaved"), [(4, True), (2, False), (8, False)])
def test_packed_words_land_in_an_operand_layout(device, bits, interleaved):
    layout = layouts.product_layouts([128, 128], [128, 64], gl.float16, 4, target=device.target).a
    packing = layouts.packing_for(layout, [128, 128], bits, interleaved=interleaved)
    codes = sample((256, 128), np.uint8, 0, (1 << bits) - 1)
    out = device.put(np.zeros_like(codes))
    unpack[(2,)](device.put(packing.pack(codes)), out, packing, layout)
    np.testing.assert_array_equal(device.get(out), codes)
    access = layouts.global_access(packing.words_layout, [packing.words], 4)
    assert access.vector_bytes == 16 and access.sectors == access.ideal_sectors


def test_interleaving_puts_neighbours_16_bits_apart_and_pack_refuses_what_does_not_fit():
    packing = layouts.packing_for(gl.BlockedLayout([8], [32], [1], [0]), [256], 4, interleaved=True)
    assert packing.pack(np.arange(256) % 8)[0, 0] == 0x75316420
    for wrong, message in (
        (np.full(256, 16), "4 bits"),
        (np.zeros(256), "4 bits"),
        (np.zeros(100, int), "whole tiles"),
    ):
        with pytest.raises(LayoutError, match=message):
            packing.pack(wrong)


@given(st.data(), ANY_SHAPE, st.sampled_from([32, 64]))
def test_the_strategies_and_views_take_any_shape(data, shape, lanes):
    _, src, dst = data.draw(strategies.layout_pairs(shape, 2, lanes))
    shared = data.draw(strategies.shared_layouts(shape, 2))
    for layout in (src, dst):
        layouts.check_distributed(layout, shape, warp_size=lanes, num_warps=2, num_ctas=1)
    assert layouts.bank_conflicts(dst, layouts.best_shared_layout(src, dst, shape, 2), shape, 2) == 0
    if math.prod(shape) <= 512:
        assert layouts.conflict_view(src, shared, shape, 2).html().count("data-element=") == 2 * math.prod(shape)
