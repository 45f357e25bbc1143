"""Adds a residual, applies RMSNorm, and quantises each row to fp8 with a scale of its own, in one pass over memory."""

import ml_dtypes
import numpy as np

import gluonlite as gluon
from gluonlite import language as gl

FP8_MAX = 448.0


@gluon.jit
def rmsnorm_fp8_kernel(x, residual, weight, out, scales, width, epsilon, BLOCK: gl.constexpr, layout: gl.constexpr):
    row = gl.program_id(0)
    columns = gl.arange(0, BLOCK, layout)
    inside = columns < width
    offsets = row.to(gl.int64) * width + columns

    # The whole row stays in registers, so both reductions cost no further traffic.
    total = gl.load(x + offsets, inside, 0.0).to(gl.float32) + gl.load(residual + offsets, inside, 0.0)
    gl.store(residual + offsets, total, inside)
    normed = total * gl.rsqrt(gl.sum(total * total) / width + epsilon) * gl.load(weight + columns, inside, 0.0)

    largest = gl.max(gl.abs(normed))
    scale = gl.where(largest > 0, largest / FP8_MAX, 1.0)
    gl.store(scales + row, scale)
    gl.store(out + offsets, (normed / scale).to(gl.float8e4nv), inside)


def rmsnorm_fp8(x, residual, weight, epsilon=1e-6):
    """Adds `x` to `residual` in place. Returns the normalised sum as `(out, scales)`, meaning `out * scales[:, None]`.

    `x` and `residual` are dense [rows, width] arrays.
    """
    rows, width = x.shape
    out = gluon.empty((rows, width), gl.float8e4nv, like=x)
    scales = gluon.empty(rows, gl.float32, like=x)
    lanes = gluon.device_info(x).target.warp_size
    block = gluon.next_power_of_2(width)
    warps = min(max(block // (16 * lanes), 1), 16)
    layout = gl.BlockedLayout([16], [lanes], [warps], [0])  # 16 values in fp8 make one 16-byte store.
    rmsnorm_fp8_kernel[(rows,)](x, residual, weight, out, scales, width, epsilon, block, layout, num_warps=warps)
    return out, scales


def reference(x, residual, weight, epsilon=1e-6):
    """The normalised sum, unquantised, by NumPy."""
    total = x.astype(np.float64) + residual.astype(np.float64)
    return total / np.sqrt((total**2).mean(axis=1, keepdims=True) + epsilon) * weight.astype(np.float64)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, residual = random.standard_normal((2, 16, 3000)).astype(ml_dtypes.bfloat16)
    weight = random.standard_normal(3000).astype(ml_dtypes.bfloat16)
    expected = reference(x, residual, weight)
    out, scales = map(gluon.to_host, rmsnorm_fp8(*map(gluon.to_device, (x, residual, weight))))
    got = out.astype(np.float64) * scales[:, None]
    np.testing.assert_allclose(got, expected, rtol=2**-4, atol=1e-4)  # e4m3 keeps three bits after the point.
    print(f"RMSNorm of {x.shape} to {out.dtype} matches NumPy, on: {gluon.device_info().name}")
