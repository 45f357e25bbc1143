"""The kernels of the comparison with Triton compute what they say, and our code stays within its bounds."""

import numpy as np
import pytest

from benchmarks import amd_codegen, amd_codegen_kernels
from tests.amd.support import version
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


def test_no_loop_falls_short_of_tritons(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    rows = list(amd_codegen.compare(tmp_path))
    assert min(own["instructions"] for _, _, own, _ in rows) > 64
    assert [row for row in rows if amd_codegen.shortfalls(*row[2:])] == []
