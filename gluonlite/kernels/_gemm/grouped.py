"""`grouped_matmul`: each group of rows is multiplied by a matrix of its own, as in a mixture of experts."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.frameworks import is_tensor, needs_torch
from gluonlite.kernels._common.operands import batched, expect_dtype, transposed, views
from gluonlite.kernels._gemm.dispatch import carry_out
from gluonlite.kernels._gemm.matmul import HALVES
from gluonlite.kernels._gemm.product import Product


@gluon.planned
def launch_grouped(a: Any, b: Any, ends: Any, target: str | None) -> Any:
    """`grouped_matmul`, without torch's gradients and tracing."""
    a, b, ends = views(a=a, b=b, ends=ends)
    expect_dtype("a", a, HALVES)
    expect_dtype("b", b, [a.dtype])
    expect_dtype("ends", ends, [gl.int32])
    if (len(a.shape), len(b.shape)) != (2, 3) or a.shape[1] != b.shape[1] or ends.shape != b.shape[:1]:
        raise gluon.LaunchError(
            "the shapes of `a`, `b` and `ends` do not make a grouped product",
            cause=f"they are {a.shape}, {b.shape} and {ends.shape}",
            fix="pass [tokens, K], [groups, K, N] and [groups]",
        )
    out = gluon.empty((a.shape[0], b.shape[2]), like=a)
    carry_out(Product(batched(a), b, batched(out), ends=ends), gluon.device_info(a, target))
    return out


@gluon.planned
def launch_sums_by_group(a: Any, gradient: Any, depths: Any, target: str | None) -> Any:
    """`a[rows].T @ gradient[rows]` for each range of rows in `depths`. `Product.depths` says what those must be."""
    out = gluon.empty((depths.shape[0] - 1, a.shape[1], gradient.shape[1]), like=a)
    carry_out(Product(batched(transposed(a)), batched(gradient), out, depths=depths), gluon.device_info(a, target))
    return out


def grouped_matmul(a: Any, b: Any, ends: Any, *, target: str | None = None) -> Any:
    """`a[ends[g - 1] : ends[g]] @ b[g]` for each group `g`, one below the other in a new [tokens, N] array.

    `a` is [tokens, K] and `b` is [groups, K, N], both float16 or both bfloat16. `ends` is int32 [groups], on their
    device, and the host never waits to read it. A group may have any size, zero included. The rows after the last end
    give zeros. An end below an earlier one, or below zero, makes an empty group, and one beyond `tokens` is cut short.
    """
    if needs_torch((a, b, ends)) and is_tensor(a):
        from gluonlite.kernels._gemm.torch_ops import grouped_in_torch

        return grouped_in_torch(a, b, ends, target)
    return launch_grouped(a, b, ends, target)
