"""Whole kernels on the tensor cores: rings, partitions, pairs, multicast, and copies to tensor memory."""

from dataclasses import replace

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell as bw
from gluonlite.language.nvidia.blackwell import mbarrier, tma
from gluonlite.nvidia.blackwell import TensorDescriptor
from tests.nvidia.blackwell.products import Case, placed
from tests.nvidia.blackwell.test_tensor_memory import added, plain
from tests.support import integers, offsets, reported

STAGES = gl.constexpr(2)


@gluon.jit
def initialised(count: gl.constexpr, style: gl.constexpr = "own", stages: gl.constexpr = STAGES):
    """Returns mbarriers that each CTA has its "own" of, or that a "pair" shares, or as Gluon 3.6 writes them."""
    if style == "bare" or style == "zero":
        barriers = gl.allocate_shared_memory(gl.int64, [stages, 1], mbarrier.MBarrierLayout([[0]] * (style == "zero")))
    else:
        barriers = mbarrier.allocate_mbarrier(stages, two_ctas=style == "pair")
    for stage in gl.static_range(stages):
        mbarrier.init(barriers.index(stage), count)
    return barriers


@gluon.jit
def load(a, b, lefts, rights, full, empty, steps, multicast: gl.constexpr):
    for step in range(2 * steps):
        stage, depth = step % STAGES, step % steps * a.block_shape[1]
        mbarrier.wait(empty.index(stage), step // STAGES + 1)
        mbarrier.expect(full.index(stage), a.nbytes_per_cta + b.nbytes_per_cta)
        row = step // steps * a.block_shape[0]
        tma.async_load(a, [row, depth], full.index(stage), lefts.index(stage), multicast=multicast)
        tma.async_load(b, [depth, 0], full.index(stage), rights.index(stage), multicast=multicast)


@gluon.jit
def multiply(lefts, rights, acc, full, empty, ready, drained, steps, multicast: gl.constexpr):
    for tile in range(2):
        mbarrier.wait(drained, tile + 1)
        for own in range(steps):
            step = tile * steps + own
            stage = step % STAGES
            mbarrier.wait(full.index(stage), step // STAGES)
            operands = lefts.index(stage), rights.index(stage), acc
            bw.tcgen05_mma(*operands, use_acc=own > 0, multicast=multicast, mbarriers=[empty.index(stage)])
        bw.tcgen05_commit(ready)


@gluon.jit
def drain(out, acc, ready, drained):
    for tile in range(2):
        mbarrier.wait(ready, tile)
        result = acc.load()
        mbarrier.arrive(drained)
        gl.store(out + tile * result.numel + offsets(acc.shape, result.type.layout), result)


@gluon.jit
def specialised(a, b, out, steps, layout: gl.constexpr, styles: gl.constexpr, multicast: gl.constexpr):
    """Computes two tiles, one below the other. `styles` are for the mbarriers that commits signal, and for the rest."""
    lefts = gl.allocate_shared_memory(a.dtype, [STAGES, *a.block_shape], a.layout)
    rights = gl.allocate_shared_memory(b.dtype, [STAGES, *b.block_shape], b.layout)
    acc = bw.allocate_tensor_memory(gl.float32, [a.block_shape[0], b.block_shape[1]], layout)
    readers: gl.constexpr = bw.tcgen05_mma_barrier_count([lefts.index(0), rights.index(0)], multicast, layout.two_ctas)
    empty, ready = initialised(readers, styles[0]), initialised(1, styles[0], 1).index(0)
    full, drained = initialised(1, styles[1]), initialised(1, styles[1], 1).index(0)
    gl.warp_specialize(
        [
            (drain, (out, acc, ready, drained)),
            (multiply, (lefts, rights, acc, full, empty, ready, drained, steps, multicast)),
            (load, (a, b, lefts, rights, full, empty, steps, multicast)),
        ],
        [1, 1],
    )


@pytest.mark.parametrize(
    ("pair", "cluster", "styles", "meetings"),
    [
        (False, (), ("own", "own"), 0),
        (True, (), ("own", "pair"), 0),
        (True, (), ("bare", "bare"), 1),
        (True, ((0, 1),), ("own", "pair"), 0),
        pytest.param(True, (), ("zero", "zero"), 0, marks=pytest.mark.long),
        pytest.param(False, ((1, 0), (0, 1)), ("own", "own"), 0, marks=pytest.mark.long),
        pytest.param(True, ((2, 0), (0, 1)), ("own", "pair"), 0, marks=pytest.mark.long),
    ],
)
def test_a_specialised_product(device, pair, cluster, styles, meetings):
    rows, columns = (size << sum(basis[dim] > 0 for basis in cluster) for dim, size in enumerate((128 << pair, 32)))
    case = Case(shape=(rows, columns, 16), majors="kn", pair=pair, cluster=cluster)
    (_, a_shape, a_layout), (_, b_shape, b_layout), (_, _, layout) = case.buffers()
    a, b, out = integers(2 * rows, 48), integers(48, columns), device.put(np.zeros((2 * rows, columns), np.float32))
    left = TensorDescriptor.from_tensor(device.put(a), a_shape, a_layout)
    right = TensorDescriptor.from_tensor(device.put(b), b_shape, b_layout)
    compiled = specialised[(1,)](left, right, out, 3, layout, styles, bool(cluster), **case.options())
    np.testing.assert_array_equal(device.get(out), a.astype(np.float32) @ b)
    assert sum("for a pair" in line for line in added(compiled, "cluster barrier")) == meetings
    if "zero" not in styles:  # The kernel has six mbarriers, and a partition that meets its twin has two more.
        assert compiled.asm["llir"].count("mbarrier.init") == 6 + 2 * meetings


@gluon.jit
def repeated(a, b, out, times, shapes: gl.constexpr, layouts: gl.constexpr):
    left, right = placed(a, shapes[0], layouts[0]), placed(b, shapes[1], layouts[1])
    acc, done = bw.allocate_tensor_memory(gl.float32, shapes[2], layouts[2]), initialised(1, stages=1).index(0)
    bw.fence_async_shared()
    for time in range(times):
        bw.tcgen05_mma(left, right, acc, use_acc=time > 0, pred=time != 1)
        bw.tcgen05_commit(done)
        mbarrier.wait(done, time)
    gl.store(out + offsets(shapes[2], acc.get_reg_layout()), acc.load())


def test_the_even_cta_does_not_run_a_phase_ahead_of_the_odd_one(device):
    case = Case(shape=(256, 32, 16), pair=True)
    (a, b, _), _ = case.data()
    out, (_, shapes, layouts) = device.put(np.zeros((256, 32), np.float32)), zip(*case.buffers())
    compiled = repeated[(1,)](device.put(a), device.put(b), out, 4, shapes, layouts, **case.options())
    np.testing.assert_array_equal(device.get(out), 3 * a.astype(np.float32) @ b)
    assert any("done with the mbarrier_wait" in line for line in added(compiled, "cluster barrier"))


@gluon.jit
def attention_like(q, k, v, out, waits: gl.constexpr):
    """Keeps P in the columns that S had, and gives the shared memory of the first product to the second."""
    done = initialised(1, stages=1).index(0)
    narrow: gl.constexpr = gl.NVMMASharedLayout(32, 16)
    queries, keys = placed(q, [128, 16], narrow), placed(k, [32, 16], narrow)
    scores = bw.allocate_tensor_memory(gl.float32, [128, 32], plain(32))
    bw.fence_async_shared()
    bw.tcgen05_mma(queries, keys.permute((1, 0)), scores, use_acc=False, mbarriers=[done])
    if waits:
        mbarrier.wait(done, 0)
    weights = scores.slice(0, 16)._reinterpret(gl.float16, [128, 32], plain(32))
    weights.store(gl.maximum(scores.load(), 0.0).to(gl.float16))
    values = placed(v, [32, 16], narrow)
    result = bw.allocate_tensor_memory(gl.float32, [128, 16], plain(16))
    bw.fence_async_shared()
    bw.tcgen05_mma(weights, values, result, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 1)
    gl.store(out + offsets([128, 16], result.get_reg_layout()), result.load())


@pytest.mark.parametrize("num_warps", [4, 8])
def test_an_operand_may_take_the_place_of_an_accumulator(device, num_warps):
    q, k, v = integers(128, 16), integers(32, 16), integers(32, 16, seed=1)
    out = device.put(np.zeros((128, 16), np.float32))
    compiled = attention_like[(1,)](*map(device.put, (q, k, v)), out, True, num_warps=num_warps)
    np.testing.assert_array_equal(device.get(out), np.maximum(q @ k.T, 0).astype(np.float32) @ v)
    assert "values (reuses bytes above)" in compiled.report()


@pytest.mark.long
def test_the_timeline_follows_the_tensor_cores(device, tmp_path):
    arrays = *(device.put(integers(rows, 16)) for rows in (128, 32, 32)), device.put(np.zeros((128, 16), np.float32))
    with gluon.timeline() as timeline:
        attention_like[(1,)](*arrays, True)
    timeline.save(tmp_path / "trace.json")
    for phrase in ("starting MMAs", "reading `scores`", "waits on `barriers[0]`"):
        assert phrase in (tmp_path / "trace.json").read_text()


@gluon.jit
def with_ring(a, b, out, steps, late: gl.constexpr):
    """Waits for each product one step later. The result may take the ring's bytes only after the last wait."""
    done, acc = initialised(1), bw.allocate_tensor_memory(gl.float32, [128, 16], plain(16))
    left, right = placed(a, [128, 16], gl.NVMMASharedLayout(32, 16)), placed(b, [16, 16], gl.NVMMASharedLayout(32, 16))
    bw.fence_async_shared()
    for step in range(steps):
        bw.tcgen05_mma(left, right, acc, use_acc=step > 0, mbarriers=[done.index(step % 2)])
        mbarrier.wait(done.index((step + 1) % 2), (step - 1) // 2, pred=step > 0)
    if late:
        mbarrier.wait(done.index((steps - 1) % 2), (steps - 1) // 2)
    other = placed(a, [128, 16], gl.NVMMASharedLayout(32, 16))
    if not late:
        mbarrier.wait(done.index((steps - 1) % 2), (steps - 1) // 2)
    gl.store(out + offsets([128, 16], None), acc.load() + other.load(None))


@pytest.mark.parametrize("late", [False, True])
def test_operands_live_until_the_last_wait_that_may_end_their_product(device, late):
    a, b, out = integers(128, 16), integers(16, 16), device.put(np.zeros((128, 16), np.float32))
    compiled = with_ring[(1,)](device.put(a), device.put(b), out, 3, late)
    np.testing.assert_array_equal(device.get(out), 3 * a.astype(np.float32) @ b + a)
    assert (compiled.metadata.shared < 2 * a.nbytes) == late


@gluon.jit
def tile_after_tile(a, b, out, steps):
    """Each tile allocates its operands, waits on a ring of mbarriers, and allocates its result before the last wait."""
    done, acc = initialised(1), bw.allocate_tensor_memory(gl.float32, [2, 128, 16], plain(16))
    narrow: gl.constexpr = gl.NVMMASharedLayout(32, 16)
    for tile in range(2):
        left, right = placed(a + tile * 128 * 16, [128, 16], narrow), placed(b, [16, 16], narrow)
        bw.fence_async_shared()
        first, end, sums = tile * steps, (tile + 1) * steps, acc.index(tile)
        for step in range(first, end):
            bw.tcgen05_mma(left, right, sums, use_acc=step > first, mbarriers=[done.index(step % 2)])
            mbarrier.wait(done.index((step + 1) % 2), (step - 1) // 2, pred=step > first)
        result = gl.allocate_shared_memory(gl.float16, [128, 16], narrow)
        mbarrier.wait(done.index((end - 1) % 2), (end - 1) // 2)
        result.store(sums.slice(0, 16).load().to(gl.float16))
        gl.store(out + tile * 128 * 16 + offsets([128, 16], None), result.load(None))


def test_a_result_takes_the_bytes_of_operands_once_their_accumulator_is_loaded(device):
    a, b, out = integers(256, 16), integers(16, 16), device.put(np.zeros((256, 16), np.float16))
    compiled = tile_after_tile[(1,)](device.put(a), device.put(b), out, 3)
    np.testing.assert_array_equal(device.get(out), 3 * a @ b)
    assert compiled.metadata.shared < 2 * 128 * 16 * a.itemsize


@gluon.jit
def both_kinds(layout: gl.constexpr):
    a = gl.allocate_shared_memory(gl.float16, [256, 16], gl.NVMMASharedLayout(32, 16, cga_layout=[[1, 0]]))
    b = a.permute((1, 0))
    bw.tcgen05_mma(a, b, bw.allocate_tensor_memory(gl.float32, [256, 256], layout))
    bw.tcgen05_mma(a, b, bw.allocate_tensor_memory(gl.float32, [256, 256], replace(layout, two_ctas=False)))


def test_a_kernel_cannot_mix_pairs_with_single_ctas():
    with reported(gluon.CompilationError, "two_ctas=False", "both with and without two_ctas"):
        both_kinds.warmup(bw.TensorMemoryLayout((128, 256), 1, [[1, 0]], True), grid=(1,), num_ctas=2)


def test_a_missing_wait_is_reported():
    q, k = integers(128, 16), integers(32, 16)
    with reported(gluon.KernelFault, "scores.load", "`scores`"):
        attention_like[(1,)](q, k, k, np.zeros((128, 16), np.float32), False)


@gluon.jit
def copied(source, out, shape: gl.constexpr, shared: gl.constexpr, layout: gl.constexpr):
    tile, done = bw.allocate_tensor_memory(source.dtype.element_ty, shape, layout), initialised(1, stages=1).index(0)
    buffer = placed(source, shape, shared)
    bw.fence_async_shared()
    bw.tcgen05_copy(buffer, tile)
    bw.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    gl.store(out + offsets(shape, tile.get_reg_layout()), tile.load())


@pytest.mark.parametrize(
    ("dtype", "shape", "swizzle", "block"),
    [(np.float32, (256, 16), 32, 8), (np.float16, (128, 64), 128, 64), (np.int32, (128, 4), 0, 4)],
)
def test_a_copy_fills_a_tile(device, dtype, shape, swizzle, block):
    x = np.arange(shape[0] * shape[1]).reshape(shape).astype(dtype)
    out, shared = device.put(np.zeros_like(x)), gl.NVMMASharedLayout(swizzle, 8 * x.itemsize)
    copied[(1,)](device.put(x), out, shape, shared, plain(block))
    np.testing.assert_array_equal(device.get(out), x)


def test_a_copy_refuses_what_it_cannot_do():
    with reported(gluon.CompilationError, "tcgen05_copy", "cannot fill `tile`", "128 rows"):
        copied.warmup(gl.float32, gl.float32, (64, 8), gl.NVMMASharedLayout(32, 32), plain(8, rows=64), grid=(1,))
    by_rows, scales = gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), bw.TensorMemoryScalesLayout()
    with reported(gluon.CompilationError, "tcgen05_copy", "cannot read `buffer`", "16 * (m % 32)"):
        copied.warmup(gl.uint8, gl.uint8, (128, 4), by_rows, scales, grid=(1,))


@gluon.jit
def fetched(descriptor, full):
    buffer = gl.allocate_shared_memory(descriptor.dtype, descriptor.block_shape, descriptor.layout)
    coordinates: gl.constexpr = [0, 64] if descriptor.layout.fp4_padded else [0] * len(descriptor.block_shape)
    tma.async_load(descriptor, coordinates, full, buffer)
    return buffer


@gluon.jit
def scales_from(blocks, extent: gl.constexpr, count: gl.constexpr):
    """Copies scales that lie in blocks of 128 rows by 4, as cuBLAS keeps them."""
    view = blocks.reshape((extent // 128, count // 4, 32, 4, 4)).permute((0, 3, 2, 1, 4)).reshape((extent, count))
    scales = bw.allocate_tensor_memory(blocks.dtype, [extent, count], bw.TensorMemoryScalesLayout())
    bw.tcgen05_copy(view, scales)
    return scales


@gluon.jit
def mixed(a, b, a_scale, b_scale, out, on_device: gl.constexpr):
    """Multiplies fp8 by fp4 that TMA pads. The fp4 starts 64 bytes into its rows."""
    if on_device:
        b = tma.make_tensor_descriptor(
            b, [256, 192], [192, 1], [256, 128], gl.NVMMASharedLayout(128, 8, fp4_padded=True)
        )
    barriers = initialised(1)
    full, done = barriers.index(0), barriers.index(1)
    mbarrier.expect(full, a.block_type.nbytes + b.block_type.nbytes + 3 * a_scale.block_type.nbytes)
    left, right = fetched(a, full), fetched(b, full)
    left_blocks, right_blocks = fetched(a_scale, full), fetched(b_scale, full)
    mbarrier.wait(full, 0)
    scales = scales_from(left_blocks, 128, 8), scales_from(right_blocks, 256, 8)
    acc = bw.allocate_tensor_memory(gl.float32, [128, 256], plain(256))
    bw.tcgen05_mma_scaled(left, right.permute((1, 0)), acc, *scales, "e4m3", "e2m1", use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0)
    gl.store(out + offsets([128, 256], acc.get_reg_layout()), acc.load())


@pytest.mark.parametrize("on_device", [False, pytest.param(True, marks=pytest.mark.long)])
def test_tma_brings_padded_fp4_and_blocks_of_scales(device, on_device):
    (a, b, start, *scales), expected = Case("e4m3 e2m1", (128, 256, 256), scale_block=32).data()
    b = device.put(np.pad(b.T, ((0, 0), (64, 0))).copy())
    padded = (
        b if on_device else TensorDescriptor.from_tensor(b, [256, 128], gl.NVMMASharedLayout(128, 8, fp4_padded=True))
    )
    descriptors = [TensorDescriptor.from_tensor(device.put(a), a.shape, gl.NVMMASharedLayout(128, 8)), padded]
    for scale in scales:
        blocks = scale.reshape(-1, 4, 32, 2, 4).transpose(0, 3, 2, 1, 4).reshape(1, -1, 2, 2, 256).copy()
        descriptors.append(
            TensorDescriptor.from_tensor(device.put(blocks), blocks.shape, gl.NVMMASharedLayout(0, 8, 5))
        )
    out = device.put(np.zeros_like(start))
    mixed[(1,)](*descriptors, out, on_device)
    np.testing.assert_array_equal(device.get(out), expected - start)
