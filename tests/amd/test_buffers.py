import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.amd import cdna3
from tests.amd.support import ROW, count, reported
from tests.support import integers


@gluon.jit
def shifted_copy(x, out, n, shift, OTHER: gl.constexpr, CACHE: gl.constexpr = None):
    index = gl.arange(0, 1024, ROW)
    values = cdna3.buffer_load(x, index + shift, index < n, OTHER, cache=CACHE)
    cdna3.buffer_store(values, out, index, index < 1008, cache=CACHE)


@pytest.mark.parametrize(
    ("dtype", "n", "other", "load"),
    [
        (np.float32, 992, None, "dwordx4"),
        (np.float16, 992, -0.0, "dwordx2"),
        (np.int8, 991, 7, "[us]byte"),
        (np.float64, 992, 2.5, "dwordx4"),
        (np.bool_, 992, True, "dword "),
    ],
)
def test_masks_need_no_branch(device, dtype, n, other, load):
    x, out = integers(n, dtype=dtype), device.put(np.ones(1024, dtype))
    kernel = shifted_copy[(1,)](device.put(x), out, n, 0, other)
    expected = np.concatenate([x, np.full(1008 - n, 0 if other is None else other, dtype), np.ones(16, dtype)])
    assert device.get(out).tobytes() == expected.tobytes()
    assert count(kernel, f"buffer_load_{load}") == count(kernel, "buffer_load") > 0
    assert count(kernel, "s_cbranch") == 0


def test_a_streaming_access_is_marked_so(device):
    x, out = np.arange(1, 1025, dtype=np.int32), device.put(np.ones(1024, np.int32))
    kernel = shifted_copy[(1,)](device.put(x), out, 1024, 0, None, ".cs")
    np.testing.assert_array_equal(device.get(out)[:1008], x[:1008])
    assert count(kernel, "buffer_.* nt") == 2


def test_an_offset_past_the_array_is_a_fault(device):
    with reported("outside `x`", "buffer_load", gluon.KernelFault):
        shifted_copy[(1,)](np.zeros(1000, np.float32), np.zeros(1024, np.float32), 1024, 0, None)


@gluon.jit
def update(x, values, old, OPERATION: gl.constexpr, SIZE: gl.constexpr, LAYOUT: gl.constexpr = ROW):
    index = gl.arange(0, SIZE, LAYOUT)
    gl.store(old + index, OPERATION(x, index, gl.load(values + index), index < SIZE - 16, scope="sys"))


@pytest.mark.parametrize(
    ("kind", "dtype", "size", "combine"),
    [
        ("add", np.float32, 1024, np.add),
        ("add", np.float16, 1024, np.add),
        ("add", np.float64, 32, np.add),
        ("add", np.int64, 32, np.add),
        ("max", np.int32, 32, np.maximum),
        ("max", np.float64, 1024, np.maximum),
        ("min", np.uint32, 1024, np.minimum),
        ("and", np.int32, 1024, np.bitwise_and),
        ("or", np.uint64, 1024, np.bitwise_or),
        ("xor", np.int32, 32, np.bitwise_xor),
        ("xchg", np.float32, 1024, lambda old, new: new),
    ],
)
def test_atomics_act_once_and_give_the_old_values(device, kind, dtype, size, combine):
    before, values = integers(size, dtype=dtype), integers(size, dtype=dtype, seed=1)
    x, old, inside = device.put(before), device.put(before), np.arange(size) < size - 16
    update[(1,)](x, device.put(values), old, getattr(cdna3, f"buffer_atomic_{kind}"), size)
    np.testing.assert_array_equal(device.get(x), np.where(inside, combine(before, values), before))
    np.testing.assert_array_equal(device.get(old)[inside], before[inside])


def test_only_gfx950_adds_bfloat16(device):
    x, values = (device.put(integers(1024, dtype=ml_dtypes.bfloat16)) for _ in range(2))
    if device.target == "gfx942":
        with reported("bf16 is not supported on gfx942", "OPERATION("):
            update[(1,)](x, values, values, cdna3.buffer_atomic_add, 1024)
    else:
        update[(1,)](x, values, values, cdna3.buffer_atomic_add, 1024)
        np.testing.assert_array_equal(device.get(x)[:1008], 2 * integers(1024, dtype=ml_dtypes.bfloat16)[:1008])


@pytest.mark.parametrize(
    ("operation", "dtype", "message"),
    [(cdna3.buffer_atomic_add, np.float16, "in pairs"), (cdna3.buffer_atomic_max, np.float32, "no atomic max on fp32")],
)
def test_a_missing_atomic_is_refused(device, operation, dtype, message):
    x = np.zeros(256, dtype)
    with reported(message, "OPERATION("):
        update[(1,)](x, x, x, operation, 256, gl.BlockedLayout([1], [64], [4], [0]))


def test_a_releasing_atomic_passes_data_to_an_acquiring_one(device):
    @gluon.jit
    def last_block_sums(data, flag, out, SEM: gl.constexpr):
        one = gl.arange(0, 1, ROW)
        gl.store(data + gl.program_id(0), 5)
        if gl.sum(cdna3.buffer_atomic_add(flag, one, 1, sem=SEM)) == 1:
            gl.store(out, gl.load(data) + gl.load(data + 1))

    def total(sem):
        data, flag, out = (np.zeros(size, np.int32) for size in (2, 1, 1))
        last_block_sums[(2,)](data, flag, out, sem)
        return out[0]

    assert total("acq_rel") == 10
    with pytest.raises(gluon.KernelFault, match="race"):
        total("relaxed")


def test_reading_what_another_wave_stored_needs_a_barrier(device):
    @gluon.jit
    def bounce(scratch, out, BARRIER: gl.constexpr):
        index = gl.arange(0, 2048, gl.BlockedLayout([4], [64], [8], [0]))
        cdna3.buffer_store(index, scratch, index)
        if BARRIER:
            gl.barrier()
        index = gl.arange(0, 2048, gl.BlockedLayout([1], [64], [8], [0]))
        cdna3.buffer_store(cdna3.buffer_load(scratch, index), out, index)

    scratch, out = np.zeros((2, 2048), np.int32)
    bounce[(1,)](scratch, out, True, num_warps=8)
    np.testing.assert_array_equal(out, np.arange(2048))
    with reported("races with the store", "buffer_load(scratch", gluon.KernelFault):
        bounce[(1,)](scratch, out, False, num_warps=8)


def test_offsets_must_have_32_bits(device):
    with reported("32-bit offsets", "buffer_load"):
        shifted_copy[(1,)](np.zeros(8, np.float32), np.zeros(8, np.float32), 8, 2**40, None)


def test_nvidia_refuses_them():
    @gluon.jit
    def kernel(x):
        cdna3.buffer_store(1.0, x, 0)

    with reported("buffer_store is not supported on sm_90a", "buffer_store"):
        kernel.warmup(gl.float32, grid=(1,), target="sm_90a")
