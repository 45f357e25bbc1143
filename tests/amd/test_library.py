"""The AMD side of the library kernels. tests/kernels checks their values under `--target`."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels import attention, matmul
from gluonlite.kernels._common.cdna.tiles import place_in_line
from gluonlite.simulator import profile
from tests.amd.support import FP8, count
from tests.support import integers


def long(*cases):
    return [pytest.param(*case, marks=pytest.mark.long) for case in cases]


def measured(call):
    with gluon.record_launches() as kernels, profile() as counts:
        result = call()
    assert counts.total.bank_conflicts == 0
    assert count(kernels[-1], "scratch_") == 0
    return result, kernels[-1]


@pytest.mark.parametrize(("size", "orders"), [(128, "FF"), (512, "CC"), *long((128, "CC"), (512, "FC"), (512, "fp8"))])
def test_the_gemm_has_no_conflict_or_spill_and_one_barrier_a_step(device, size, orders):
    types, orders = (FP8[device.target], "CF") if orders == "fp8" else ([np.float16] * 2, orders)
    a, b = integers(size, 144, dtype=types[0]).copy(orders[0]), integers(144, size, dtype=types[1]).copy(orders[1])
    got, kernel = measured(lambda: matmul(device.put(a), device.put(b), out_dtype=np.float32))
    np.testing.assert_array_equal(device.get(got), a.astype(np.float32) @ b.astype(np.float32))
    assert count(kernel, "s_barrier") == 2


@pytest.mark.parametrize(
    ("dim", "dtype"), [(128, ml_dtypes.bfloat16), *long((64, np.float16), (256, ml_dtypes.bfloat16))]
)
def test_attention_has_no_conflict_or_spill(device, dim, dtype):
    q = device.put(integers(1, 1, 70, dim, dtype=dtype))
    _, kernel = measured(lambda: attention(q, q, q, causal=True, return_lse=True))
    assert (count(kernel, "ds_write") == 0) == (device.target == "gfx950")


def test_the_other_chips_fp8_is_refused(device):
    a = integers(16, 16, dtype=FP8["gfx950" if device.target == "gfx942" else "gfx942"][0])
    with pytest.raises(gluon.Error, match=np.dtype(FP8[device.target][1]).name):
        matmul(a, a)


def test_rows_beyond_a_buffers_reach_are_refused(device):
    far = np.lib.stride_tricks.as_strided(np.zeros(64, np.float16), (128, 64), (2**25, 2))
    with pytest.raises(gluon.UnsupportedError, match="too far apart"):
        matmul(far, np.zeros((64, 64), np.float16), out=np.zeros((128, 64), np.float16))


@pytest.mark.parametrize("blocks", [5, 16, 21])
def test_each_chiplet_takes_neighbouring_tiles(device, blocks):
    @gluon.jit
    def record(out):
        gl.store(out + gl.program_id(0), place_in_line())

    out = device.put(np.zeros(blocks, np.int32))
    record[(blocks,)](out)
    assert [place for chiplet in range(8) for place in device.get(out)[chiplet::8]] == list(range(blocks))
