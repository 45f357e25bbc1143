"""Multiplies two matrices with gluonlite's Hopper GEMM: on the GPU if there is one, else in the simulator."""

import time
from pathlib import Path

import numpy as np

import gluonlite as gluon

M, N, K = 384, 512, 256

random = np.random.default_rng(0)
a = random.standard_normal((M, K)).astype(np.float16)
b = random.standard_normal((K, N)).astype(np.float16)

device = gluon.device_info()
print(f"Multiplying {M}x{K} by {K}x{N} in fp16, compiled for {device.target.name}, on: {device.name}")
began = time.perf_counter()
with gluon.record_launches() as launched:
    product = gluon.to_host(gluon.kernels.matmul(gluon.to_device(a), gluon.to_device(b)))
print(f"That took {time.perf_counter() - began:.1f} s, compiling included")

expected = a.astype(np.float64) @ b.astype(np.float64)
np.testing.assert_allclose(product, expected, rtol=2e-3, atol=2e-3)
error, largest = np.abs(product - expected).max(), np.abs(expected).max()
print(f"It matches NumPy: the largest error is {error:.3f}, in values up to {largest:.0f}")

Path("build").mkdir(exist_ok=True)
for kernel in launched:
    path = Path("build", f"{kernel.name}.ptx")
    path.write_text(kernel.asm["ptx"], encoding="utf-8")
    print(f"The PTX is in {path}")
