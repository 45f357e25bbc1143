"""What the tcgen05 instructions compute. The expected places are spelt here as the PTX manual's tables give them."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import simulator
from tests.nvidia.model.rig import Map
from tests.nvidia.model.tcgen05 import frame
from tests.nvidia.model.tcgen05.frame import LOADED, STORED, commit, instruction_descriptor, mma, registers, run, wait

WORDS = np.random.default_rng(0).integers(0, 2**32, (1, 128, 32), dtype=np.uint32)
MODES = {0: 0, 32: 6, 64: 4, 128: 2}

# type: its code in a descriptor, its NumPy type, and its bits
TYPES = {
    "f16": (0, np.float16, 16),
    "bf16": (1, ml_dtypes.bfloat16, 16),
    "tf32": (2, np.float32, 32),
    "e4m3": (0, ml_dtypes.float8_e4m3fn, 8),
    "e5m2": (1, ml_dtypes.float8_e5m2, 8),
    "e2m3": (3, ml_dtypes.float6_e2m3fn, 6),
    "e3m2": (4, ml_dtypes.float6_e3m2fn, 6),
    "e2m1": (5, ml_dtypes.float4_e2m1fn, 4),
    "u8": (0, np.uint8, 8),
    "s8": (1, np.int8, 8),
}


def numbers(name, *shape, seed=0):
    low, high = {"u8": (0, 256), "s8": (-128, 128)}.get(name, (-4, 5))
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(np.float32).astype(TYPES[name][1])


def packed(codes, bits):
    """The low `bits` of each byte along the last axis, one after another."""
    each = np.unpackbits(codes.view(np.uint8)[..., None], axis=-1, bitorder="little")[..., :bits]
    return np.packbits(each.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")


def lay_out(image, offset, matrix, swizzle, transposed=False, bits=8):
    """Puts `matrix[row, k]` in `image` by the manual's canonical layouts, and returns its descriptor."""
    lines = np.ascontiguousarray(matrix.T if transposed else matrix)
    chunks = lines.view(np.uint8).reshape(len(lines), -1, 16)
    chunks = packed(chunks, bits) if bits < 8 else chunks
    wide = transposed and matrix.itemsize == 4
    span, group = swizzle or 16, 4 if wide else 8
    down = group * span
    along = len(lines) * span
    for line, chunk in np.ndindex(chunks.shape[:2]):
        byte = offset + line // group * down + line % group * span + chunk * 16 // span * along + chunk * 16 % span
        byte ^= (byte >> 7 & 3) << 5 if wide else (byte >> 7) % (span // 16) << 4
        image[byte : byte + chunks.shape[2]] = chunks[line, chunk]
    leading, stride = (down, along) if transposed and not swizzle else (along, down)
    return frame.shared_descriptor(offset, leading, stride, 1 if wide else MODES[swizzle])


def in_lanes(d, group):
    """Returns `d[m, n]` as [cta, lane, column], with NaN where the manual's layouts have nothing."""
    parts = d.reshape(group, -1, d.shape[1])
    if parts.shape[1] == 128:
        return parts
    if group == 2:
        return np.concatenate(np.split(parts, 2, axis=2), axis=1)
    quarters = parts.reshape(4, 16, -1)
    return np.concatenate([quarters, np.full_like(quarters, np.nan)], axis=1).reshape(1, 128, -1)


def product_case(kind, types, m, n, swizzle=128, transposes=(0, 0), group=1, a_in_lanes=False):
    """Returns a kernel that adds A times B to ones, and what that gives."""
    depth, is_integer = 256 // max(8, TYPES[types[0]][2]), kind == "i8"
    a, b = numbers(types[0], m, depth), numbers(types[1], n, depth, seed=1)
    image, tensor = (
        np.zeros((group, 16384), np.uint8),
        np.ones((group, 128, 64), np.int32 if is_integer else np.float32),
    )
    for cta, (own_a, own_b) in enumerate(zip(np.split(a, group), np.split(b, group))):
        source = a_in_lanes or lay_out(image[cta], 0, own_a, swizzle, transposes[0], TYPES[types[0]][2])
        right = lay_out(image[cta], 8192, own_b, swizzle, transposes[1], TYPES[types[1]][2])
        if a_in_lanes:
            rows = own_a.view(np.uint8) << 2 * (types[0] == "e2m1")
            held = np.arange(128) // 32 * 16 + np.arange(128) % 16 if m == 64 else np.arange(128) % len(rows)
            tensor.view(np.uint32)[cta, :, 56:], source = rows[held].view(np.uint32), "base+56"
    codes, more = [TYPES[name][0] for name in types], transposes[0] << 15 | transposes[1] << 16
    descriptor = instruction_descriptor(m, n, *codes, 2 if is_integer else 1, more)
    ptx = mma(source, right, descriptor, kind, rest="1", group=group) + commit(group) + wait()
    case = frame.kernel(ptx, image, tensor.view(np.uint32), group, columns=64)
    return case, np.nan_to_num(in_lanes(a.astype(np.float64) @ b.astype(np.float64).T, group)) + 1


PRODUCTS = [
    ("f16", ("f16", "f16"), 128, 24, 0),
    ("f16", ("bf16", "bf16"), 64, 32, 128),
    ("f16", ("f16", "f16"), 128, 32, 64, (1, 1)),
    ("f16", ("f16", "f16"), 64, 16, 0, (1, 1)),
    ("tf32", ("tf32", "tf32"), 128, 8, 32),
    ("tf32", ("tf32", "tf32"), 64, 32, 128, (1, 1)),
    ("f8f6f4", ("e4m3", "e5m2"), 128, 32, 32, (1, 0)),
    ("f8f6f4", ("e2m1", "e2m3"), 128, 16, 64),
    ("f8f6f4", ("e3m2", "e2m1"), 64, 32, 32, (0, 1)),
    ("i8", ("u8", "s8"), 128, 48, 64),
    ("f16", ("f16", "f16"), 256, 32, 64, (0, 0), 2),
    ("f16", ("f16", "f16"), 128, 64, 32, (0, 1), 2),
    ("f16", ("bf16", "bf16"), 128, 16, 32, (0, 0), 1, True),
    ("f8f6f4", ("e2m1", "e4m3"), 64, 16, 32, (0, 0), 1, True),
    ("f16", ("f16", "f16"), 128, 32, 32, (0, 0), 2, True),
]


@pytest.mark.parametrize("form", PRODUCTS, ids=str)
def test_a_product_of_small_integers_is_exact(form):
    case, expected = product_case(*form)
    got = case.simulate().view(np.int32 if form[0] == "i8" else np.float32)
    np.testing.assert_array_equal(got[..., : expected.shape[2]], expected)
    assert (got[..., expected.shape[2] : 56] == 1).all()


def small_product(tensor, d=1, more=0, rest="1", m=128, address="base", kind="f16", name="f16"):
    depth = 256 // TYPES[name][2]
    a, b, image = numbers(name, m, depth), numbers(name, 8, depth, seed=1), np.zeros((1, 16384), np.uint8)
    code = TYPES[name][0]
    operands = lay_out(image[0], 0, a, 32), lay_out(image[0], 8192, b, 32)
    ptx = mma(*operands, instruction_descriptor(m, 8, code, code, d, more), kind, address, rest) + commit() + wait()
    return run(ptx, image, tensor)[0, :, :8], a.astype(np.float64) @ b.astype(np.float64).T


def test_negation_a_scaled_accumulator_and_disabled_lanes():
    got, product = small_product(np.float32(8).view(np.uint32), more=1 << 14, rest="{0, 5, 0, 0}, 1, 2")
    expected = 2 - product
    expected[[32, 34]] = 8
    np.testing.assert_array_equal(got.view(np.float32), expected)


def test_a_16_bit_accumulator_is_in_the_low_halves():
    got, product = small_product(np.float16(3).view(np.uint16), d=0)
    np.testing.assert_array_equal(got.astype(np.uint16).view(np.float16), product + 3)


def test_64_rows_may_take_the_upper_half_of_each_quarter():
    got, product = small_product(0, m=64, address="base+1048576", rest="0")
    np.testing.assert_array_equal(got.view(np.float32).reshape(4, 2, 16, 8)[:, 1].reshape(64, 8), product)
    assert not got.reshape(4, 2, 16, 8)[:, 0].any()


@pytest.mark.parametrize("saturates", [0, 1])
def test_integers_wrap_unless_they_saturate(saturates):
    got, product = small_product(2**31 - 1, d=2, more=saturates << 3, kind="i8", name="s8")
    exact = product.astype(np.int64) + 2**31 - 1
    np.testing.assert_array_equal(got.view(np.int32), exact.clip(None, 2**31 - 1) if saturates else exact.astype("i4"))


def scaled_case(kind, types, count, starts, is_e4m3=False, group=1, n=40):
    dense = kind != "mxf8f6f4"
    a, b = numbers(types[0], 128 * group, 32 << dense), numbers(types[1], n, 32 << dense, seed=1)
    image, tensor, random = (
        np.zeros((group, 16384), np.uint8),
        np.zeros((group, 128, 64), "u4"),
        np.random.default_rng(2),
    )
    powers = [random.integers(-2, 3, (len(matrix), count)) for matrix in (a, b)]
    # The largest scales overflow float32 on their own, and the smallest bring the product back.
    bytes_ = [(p + 7) << 3 if is_e4m3 else p + 127 + 125 * sign for p, sign in zip(powers, (1, -1))]
    for cta in range(group):
        own = np.split(a, group)[cta], np.split(b, group)[cta]
        operands = [
            lay_out(image[cta], at, packed(x, 4) if dense else x, 32, bits=8 if dense else TYPES[name][2])
            for at, x, name in zip((0, 8192), own, types)
        ]
        for column, start, scales in zip((56, 60), starts, (np.split(bytes_[0], group)[cta], bytes_[1])):
            for row, each in enumerate(scales):
                tensor.view(np.uint8)[cta, row % 32 :: 32, 4 * (column + row // 32) + start :][:, :count] = each
    codes = [1 if dense else TYPES[name][0] for name in types]
    descriptor = instruction_descriptor(128 * group, n, *codes, starts[1], (not is_e4m3) << 23 | starts[0] << 29)
    form = f"{kind}.block_scale.scale_vec::{count}X"
    ptx = mma(*operands, descriptor, form, rest="[base+56], [base+60], 0", group=group) + commit(group) + wait()
    a, b = (x.astype(np.float64) * np.repeat(2.0**p, x.shape[1] // count, axis=1) for x, p in zip((a, b), powers))
    return frame.kernel(ptx, image, tensor, group, columns=64), in_lanes(a @ b.T, group)


SCALED = [
    ("mxf8f6f4", ("e4m3", "e2m1"), 1, (3, 1)),
    ("mxf4", ("e2m1", "e2m1"), 2, (0, 2)),
    ("mxf4nvf4", ("e2m1", "e2m1"), 4, (0, 0), True),
    ("mxf8f6f4", ("e5m2", "e4m3"), 1, (0, 2), False, 2, 48),
]


@pytest.mark.parametrize("form", SCALED, ids=str)
def test_a_block_scaled_product(form):
    case, expected = scaled_case(*form)
    np.testing.assert_array_equal(case.simulate().view(np.float32)[..., : expected.shape[2]], expected)


@pytest.mark.long
def test_the_assembler_accepts_these_kernels():
    for case, _ in [*(product_case(*form) for form in PRODUCTS[::2]), *(scaled_case(*form) for form in SCALED)]:
        assert case.cubin()


def test_tritons_descriptors_read_what_tma_wrote():
    """These are what Triton 3.6 emits for A[128, 32] and B[32, 128] in row-major order, swizzled by 64 bytes."""
    a, b = numbers("f16", 128, 32), numbers("f16", 32, 128, seed=1)
    form = "@first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    ptx = (
        "@first mbarrier.arrive.expect_tx.shared.b64 _, [bar+8], 16384;" + f"{form} [smem], [left, {{0, 0}}], [bar+8];"
    )
    ptx += "".join(f"{form} [smem+{8192 + 64 * n}], [right, {{{n}, 0}}], [bar+8];" for n in range(0, 128, 32))
    ptx += wait("bar+8") + mma(0x8000402000000040, 0x8000402000800240, 0x8210010)
    ptx += mma(0x8000402000000042, 0x8000402000800280, 0x8210010, rest="1") + commit() + wait()
    got = run(ptx, columns=128, a=a, b=b, left=Map("a", (128, 32), 64), right=Map("b", (32, 32), 64))
    np.testing.assert_array_equal(got[0].view(np.float32), a.astype(np.float32) @ b)


# shape: the (lane, column) that each bit of a thread's number selects, and then each bit of a register's
FRAGMENTS = {
    "32x32b.x4": ([(1, 0), (2, 0), (4, 0), (8, 0), (16, 0)], [(0, 1), (0, 2)]),
    "16x64b.x4": ([(8, 0), (0, 1), (1, 0), (2, 0), (4, 0)], [(0, 2), (0, 4)]),
    "16x128b.x2": ([(0, 1), (0, 2), (1, 0), (2, 0), (4, 0)], [(8, 0), (0, 4)]),
    "16x256b.x2": ([(0, 2), (0, 4), (1, 0), (2, 0), (4, 0)], [(0, 1), (8, 0), (0, 8)]),
    "16x32bx2.x4": ([(1, 0), (2, 0), (4, 0), (8, 0), (0, 8)], [(0, 1), (0, 2)]),
}


@pytest.mark.parametrize("packs", [0, 1])
@pytest.mark.parametrize("shape", FRAGMENTS)
def test_a_fragment_is_loaded_and_stored_in_its_shape(shape, packs):
    lane_bases, register_bases = FRAGMENTS[shape]
    count, bases = 1 << len(register_bases), np.array([*register_bases, *lane_bases, (32, 0), (64, 0)])
    places = (np.arange(128 * count)[:, None] >> np.arange(len(bases)) & 1) @ bases
    first = 16 * shape.startswith("16")
    lanes, columns = places[:, 0].reshape(128, count) + first, places[:, 1].reshape(128, count) << packs
    address, split = f"[own+{first << 16}]", f", {8 << packs}" * ("bx2" in shape)

    ptx = f"tcgen05.ld.sync.aligned.{shape}{'.pack::16b' * packs}.b32 {registers(count)}, {address}{split};"
    got = run(ptx + LOADED + frame.store("own", count) + STORED, tensor=WORDS)[0, :, :count]
    low = WORDS[0, lanes, columns]
    np.testing.assert_array_equal(got, low & 0xFFFF | WORDS[0, lanes, columns + 1] << 16 if packs else low)

    ptx = f"tcgen05.st.sync.aligned.{shape}{'.unpack::16b' * packs}.b32 {address}{split}, {registers(count)};"
    expected, values = WORDS[0].copy(), WORDS[0, :, :count]
    expected[lanes, columns + packs] = values >> 16
    expected[lanes, columns] = values & 0xFFFF if packs else values
    np.testing.assert_array_equal(run(ptx + STORED, tensor=WORDS)[0], expected)


@pytest.mark.parametrize(
    ("form", "reference"),
    [
        ("max.f32", lambda x: np.nanmax(x, axis=1)),
        ("min.abs.NaN.f32", lambda x: np.abs(x).min(axis=1)),
        ("min.s32", lambda x: x.view(np.int32).min(axis=1).view(np.float32)),
        ("max.u32", lambda x: x.view(np.uint32).max(axis=1).view(np.float32)),
    ],
)
def test_a_load_that_reduces(form, reference):
    x = np.random.default_rng(0).standard_normal((128, 32)).astype(np.float32)
    x[5, 2] = np.nan
    ptx = f"tcgen05.ld.red.sync.aligned.32x32b.x4.{form} {{v1, v2, v3, v4}}, v0, [own]; {LOADED}"
    got = run(ptx + frame.store("own", 2) + STORED, tensor=x.view(np.uint32))[0].view(np.float32)
    np.testing.assert_array_equal(got[:, :2], np.stack([reference(x[:, :4]), x[:, 0]], axis=1))


@pytest.mark.parametrize(
    ("form", "quarters", "bits", "group"),
    [
        ("128x256b", [0, 1, 2, 3], 8, 2),
        ("128x128b.b8x16.b6x16_p32", [0, 1, 2, 3], 6, 1),
        ("64x128b.warpx2::02_13", [0, 1, 0, 1], 8, 1),
        ("64x128b.warpx2::01_23.b8x16.b4x16_p64", [0, 0, 1, 1], 4, 1),
        ("32x128b.warpx4", [0, 0, 0, 0], 8, 1),
    ],
)
def test_a_copy(form, quarters, bits, group):
    rows = np.random.default_rng(0).integers(0, 1 << bits, (group, 128, 32 if "256b" in form else 16), dtype=np.uint8)
    image = np.zeros((group, 16384), np.uint8)
    descriptor = [lay_out(image[cta], 0, rows[cta], 0, bits=bits) for cta in range(group)][-1]
    got = run(frame.copy(descriptor, form, "base+4", group) + commit(group) + wait(), image, group=group)
    expected = rows.reshape(group, 4, 32, -1)[:, quarters].reshape(rows.shape) << 2 * (bits == 4)
    np.testing.assert_array_equal(got.view(np.uint8)[..., 16:][..., : rows.shape[2]], expected)
    assert np.count_nonzero(got.view(np.uint8)) == np.count_nonzero(expected)


def test_a_copy_of_four_rows_fills_one_lane_of_each_quarter():
    rows, image = np.random.default_rng(0).integers(1, 256, (8, 32), dtype=np.uint8), np.zeros((1, 16384), np.uint8)
    got = run(frame.copy(lay_out(image[0], 0, rows, 0), "4x256b", "base+196608") + commit() + wait(), image)[0]
    np.testing.assert_array_equal(got.view(np.uint8)[3::32, :32], rows[:4])
    assert np.count_nonzero(got) == 32


def test_tma_pads_fp4_for_a_copy_that_spreads_it():
    """The mbarrier counts the packed bytes. The last rows of the box are outside the tensor."""
    codes = np.random.default_rng(0).integers(0, 16, (100, 256), dtype=np.uint8)
    ptx = """@first mbarrier.arrive.expect_tx.shared.b64 _, [bar+8], 8192;
        @first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [smem], [tiles, {128, 0}], [bar+8];"""
    ptx += wait("bar+8") + frame.copy(frame.shared_descriptor(96, 16, 1024, 2), "128x256b.b8x16.b4x16_p64")
    arrays = {"x": packed(codes, 4), "tiles": Map("x", (128, 128), 128, extents=codes.shape, padded_fp4=True)}
    got = run(ptx + commit() + wait(), tensor=WORDS, **arrays)[0].view(np.uint8)[:, :32]
    np.testing.assert_array_equal(got, np.pad(codes[:, -32:] << 2, [(0, 28), (0, 0)]))
    with pytest.raises(gluon.KernelFault, match="innermost offset of padded fp4 to be a multiple of 64"):
        run(ptx, changes=("{128, 0}", "{64, 0}"), **arrays)


PAIR_LOAD = """mapa.shared::cluster.u32 r4, bar, 0; mul.lo.u32 r5, rank, 128;
    @leader mbarrier.arrive.expect_tx.shared.b64 _, [bar+8], 8192;
    @first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.cta_group::2
        [smem], [tiles, {0, r5}], [r4+8];
    { again: @leader mbarrier.try_wait.parity.shared.b64 p, [bar+8], 0;
        @!leader setp.eq.u32 p, 0, 0; @!p bra again; }"""


@pytest.mark.parametrize("multicasts", [False, True])
def test_a_pair_counts_its_loads_on_one_mbarrier(multicasts):
    x = WORDS.reshape(-1, 8)[:256]
    ptx = PAIR_LOAD + frame.copy(frame.shared_descriptor(0, 16, 256, 6), group=2) + commit(2) + wait()
    multicast = "@first cp.", "@leader cp.", "bytes.cta", "bytes.multicast::cluster.cta", "[r4+8];", "[r4+8], both;"
    got = run(ptx, group=2, changes=multicast * multicasts, x=x, tiles=Map("x", (128, 8), 32))
    np.testing.assert_array_equal(got[..., :8], x.reshape(2, 128, 8)[[0, 1 - multicasts]])


def test_only_a_pairs_load_may_signal_the_other_block():
    with pytest.raises(gluon.KernelFault, match=r"cannot signal its mbarrier(?s:.*)fills block 1"):
        run(PAIR_LOAD, group=2, changes=(".cta_group::2\n", " "), x=WORDS.reshape(-1, 8), tiles=Map("x", (128, 8), 32))


def test_the_profile_counts_mmas_and_the_bytes_of_tensor_memory():
    with simulator.profile() as profile:
        small_product(0)
    assert (profile.total.mmas, profile.total.tensor_memory_bytes) == (1, 2 * 128 * 32 * 4)
    assert "tensor memory bytes" in str(profile)
