"""`linear`: a product with a weight and a bias, over any leading dimensions."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.frameworks import is_tensor, needs_torch
from gluonlite.kernels._common.operands import batched, expect_dtype, reshaped, transposed, views, with_aligned_rows
from gluonlite.kernels._common.strided import sum_into
from gluonlite.kernels._gemm.dispatch import carry_out
from gluonlite.kernels._gemm.int4 import Int4Weight, checked_weight
from gluonlite.kernels._gemm.matmul import HALVES, vector
from gluonlite.kernels._gemm.product import PackedWeight, Product


def _merged(extents: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest (extent, stride) pairs that visit the same elements in the same order.

    >>> _merged([2, 1, 3, 4], [100, 7, 8, 2])
    [(2, 100), (12, 2)]
    """
    dimensions: list[tuple[int, int]] = []
    for extent, stride in zip(extents, strides):
        if dimensions and dimensions[-1][1] == extent * stride:
            dimensions[-1] = dimensions[-1][0] * extent, stride
        elif extent != 1:
            dimensions.append((extent, stride))
    return dimensions


def _as_rows(x: ArrayView, target: Any) -> ArrayView:
    """`x` as a batch of one matrix. It is a copy if no single stride leads from each row to the next."""
    M, K = math.prod(x.shape[:-1]), x.shape[-1]
    leading = _merged(x.shape[:-1], x.strides) or [(1, K)]
    if len(leading) == 1 or 0 in x.shape:
        return reshaped(x, (1, M, K), (0, leading[0][1], x.strides[-1]))

    # Each launch copies the last three dimensions.
    copy = with_aligned_rows((1, M, K), x.dtype, x)
    *outer, (batch, batch_stride), (rows, row_stride) = leading
    offsets = itertools.product(*([index * stride for index in range(extent)] for extent, stride in outer))
    source = reshaped(x, (batch, rows, K), (batch_stride, row_stride, x.strides[-1]))
    destination = reshaped(copy, (batch, rows, K), (rows * copy.strides[1], copy.strides[1], 1))
    for number, offset in enumerate(offsets):
        part = _moved(destination, number * batch * destination.strides[0])
        sum_into(part, _moved(source, sum(offset)), 1, Finish(), target)
    return copy


def _moved(view: ArrayView, elements: int) -> ArrayView:
    return dataclasses.replace(view, address=view.address + elements * view.dtype.itemsize)


def _linear(x: Any, weight: Any, packed: PackedWeight | None, bias: Any, target: str | None, tune: bool) -> Any:
    x, weight = views(x=x, weight=weight)
    expect_dtype("x", x, HALVES)
    expect_dtype("weight", weight, [x.dtype])
    if len(weight.shape) != 2 or x.shape[-1:] != weight.shape[1:]:
        raise gluon.LaunchError(
            "the shapes of `x` and `weight` do not match",
            cause=f"they are {x.shape} and {weight.shape}",
            fix="pass [..., K] and [N, K]",
        )
    N, finish, device = weight.shape[0], Finish(), gluon.device_info(x, target)
    if bias is not None:
        expect_dtype("bias", views(x=x, bias=bias)[1], [x.dtype, gl.float32])
        finish = Finish(bias=vector("bias", bias, N))
    out, rows = gluon.empty((*x.shape[:-1], N), like=x), _as_rows(x, device.target)
    result = reshaped(out, (1, rows.shape[1], N), (0, N, 1))
    carry_out(Product(rows, batched(transposed(weight)), result, finish, packed=packed), device, tune)
    return out


@gluon.planned
def launch_linear(x: Any, weight: Any, bias: Any, target: str | None, tune: bool) -> Any:
    """`linear` with a 16-bit weight, without torch's gradients, autocast and tracing."""
    return _linear(x, weight, None, bias, target, tune)


@gluon.planned
def launch_int4_linear(
    x: Any, words: Any, scales: Any, N: int, K: int, group: int, bias: Any, target: str | None, tune: bool
) -> Any:
    """The same with the parts of an `Int4Weight`."""
    packed = checked_weight(words, scales, (N, K), group)
    shape_only = reshaped(packed.scales, (N, K), (0, 0))
    return _linear(x, shape_only, packed, bias, target, tune)


def linear(x: Any, weight: Any, bias: Any = None, *, target: str | None = None, tune: bool = False) -> Any:
    """`x @ weight.T + bias`, as torch's `linear` computes it. `x` is [..., K], `weight` is [N, K] and `bias` is [N].

    `x` and `weight` are both float16 or both bfloat16, and `bias` has their type or is float32. Under torch's autocast,
    they are first converted to its type. `weight` may also be the result of `quantize_int4`. The sum and the bias are
    added in float32, and rounded once into a new row-major array of shape [..., N]. `tune` is as for `matmul`.
    """
    if needs_torch((x, weight, bias), follows_autocast=True) and is_tensor(x):
        from gluonlite.kernels._gemm.torch_ops import linear_in_torch

        return linear_in_torch(x, weight, bias, target, tune)
    if type(weight) is Int4Weight:
        return launch_int4_linear(x, weight.words, weight.scales, *weight.shape, weight.group, bias, target, tune)
    return launch_linear(x, weight, bias, target, tune)
