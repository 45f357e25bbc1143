"""The kernels of the comparison with Triton compute what they say, and our code stays within its bounds."""

import ml_dtypes
import numpy as np
import pytest

from benchmarks import amd_codegen, amd_codegen_kernels
from tests.amd.support import FP8, e2m1, only_gfx950, version
from tests.support import integers


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def test_gemm(device):
    a, b, c = (
        integers(128, 192),
        integers(256, 192),
        device.put(np.ones((128, 256), np.float16)),
    )
    amd_codegen_kernels.gemm[(1, 2)](device.put(a), device.put(b), c, 256, 192, version(device))
    np.testing.assert_array_equal(device.get(c), a.astype(np.float32) @ b.T)


def test_attention(device):
    q, k, v = np.random.default_rng(0).standard_normal((3, 128, 128)).astype(np.float16)
    out = device.put(np.ones_like(q))
    amd_codegen_kernels.attention[(1,)](*map(device.put, (q, k, v)), out, 128, 0.125 / np.log(2), version(device))
    np.testing.assert_allclose(device.get(out), softmax(q.astype(np.float64) @ k.T / 8) @ v, atol=2e-3)


def test_softmax(device):
    x = np.random.default_rng(0).standard_normal((3, 4000)).astype(np.float32)
    out = device.put(np.ones_like(x))
    amd_codegen_kernels.softmax[(2,)](device.put(x), out, *x.shape)
    np.testing.assert_allclose(device.get(out), softmax(x.astype(np.float64)), rtol=1e-5)


def test_fp8_gemm(device):
    a, b = integers(128, 256, dtype=FP8[device.target][0]), integers(128, 256, dtype=FP8[device.target][0], seed=1)
    c = device.put(np.ones((128, 128), np.float16))
    amd_codegen_kernels.fp8_gemm[(1, 1)](device.put(a), device.put(b), c, 128, 256, version(device))
    np.testing.assert_array_equal(device.get(c), a.astype(np.float32) @ b.astype(np.float32).T)


@only_gfx950
def test_mxfp4_gemm(device):
    random = np.random.default_rng(0)
    codes, scales = random.integers(0, 256, (2, 128, 256), np.uint8), random.integers(125, 128, (2, 128, 16), np.uint8)
    a, b = (e2m1(x, 1) * np.repeat(2.0 ** (e - 127.0), 32, 1) for x, e in zip(codes, scales))
    c, operands = device.put(np.ones((128, 128), np.float16)), (codes[0], scales[0], codes[1], scales[1])
    amd_codegen_kernels.mxfp4_gemm[(1, 1)](*map(device.put, operands), c, 128, 512)
    np.testing.assert_array_equal(device.get(c), (a @ b.T).astype(np.float16))


def test_paged_decode(device):
    random, pages, length = np.random.default_rng(0), np.array([2, 0], np.int32), 200
    q = random.standard_normal((16, 128)).astype(ml_dtypes.bfloat16)
    k, v = random.standard_normal((2, 3, 128, 128)).astype(FP8[device.target][0])
    out = device.put(np.ones_like(q))
    arguments = [*map(device.put, (q, k, v, pages)), out, length, 0.125 / np.log(2), version(device)]
    amd_codegen_kernels.paged_decode[(1,)](*arguments)
    keys, values = (x[pages].astype(np.float64).reshape(-1, 128)[:length] for x in (k, v.transpose(0, 2, 1)))
    expected = softmax(q.astype(np.float64) @ keys.T / 8) @ values
    np.testing.assert_allclose(device.get(out).astype(np.float64), expected, atol=1e-2)


@pytest.mark.long
def test_no_loop_falls_short_of_tritons(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    rows = list(amd_codegen.compare(tmp_path))
    assert min(own["instructions"] for _, _, own, _ in rows) > 64
    assert [row for row in rows if amd_codegen.shortfalls(row[0], *row[2:])] == []
