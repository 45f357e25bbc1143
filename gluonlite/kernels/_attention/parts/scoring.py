"""What happens to the products `q @ k.T` before the softmax: the scale, the soft cap and the caller's mask.

The softmax multiplies its logits by a positive factor at no cost. So plain products are logits as they stand, and only
a negative scale, a cap or an additive mask spends instructions here.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._attention.parts.softmax import LOG2_E, Temperature

_LEAST_FACTOR = 2.0**-126
"""This is the least normal float32. A factor of zero would turn a masked logit into NaN."""
_LOWEST_BIAS = -2e38
"""Models mask with the lowest finite float, which must stay finite when it is multiplied by log2(e)."""


class Scoring(NamedTuple):
    """The kernel argument that says how products become logits. Make it with `Scoring.of`."""

    temperature: Temperature
    before: float | None
    """This multiplies the products first."""
    cap: str | None
    """This is "tanh" for a soft cap, and else None."""
    after: float | None
    """This multiplies the logits before an additive mask joins them."""
    mask: Any
    mask_strides: tuple[Any, ...]

    @staticmethod
    def of(scale: float, softcap: float | None = None, mask: ArrayView | None = None) -> Scoring:
        """`mask` is [batch, heads, queries, keys], with strides of 0 to broadcast."""
        before, cap, after, factor = -1.0 if scale < 0 else None, None, None, abs(scale) * LOG2_E
        if softcap is not None:
            before, cap, factor = scale / softcap, "tanh", softcap * LOG2_E
        factor = max(factor, _LEAST_FACTOR)
        if mask is not None and mask.dtype != gl.int1:
            after, factor = factor, 1.0
        strides: tuple[Any, ...] = ()
        if mask is not None:
            strides = (*mask.strides[:3], gl.constexpr(1) if mask.strides[3] == 1 else mask.strides[3])
        return Scoring(Temperature.of(factor), before, cap, after, mask, strides)


@gluon.jit
def _tanh(x: Any) -> Any:
    """NVIDIA has an instruction, which an H200 gets right to within 1e-5. Elsewhere a series serves near zero."""
    if gl.target_info.is_cuda():
        return gl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], gl.float32, True, 1)
    series = x - x * x * x * (1 / 3)
    return gl.where(
        gl.abs(x) < 0.04, series, 1 - 2 / (1 + gl.exp2(gl.minimum(x, 16, gl.PropagateNan.ALL) * (2 * LOG2_E)))
    )


@gluon.jit
def cap_products(scoring: Any, products: Any) -> Any:
    """Applies the sign of the scale, or the soft cap. Capped values lie between -1 and 1."""
    if scoring.before is not None:
        products *= scoring.before
    if scoring.cap is not None:
        products = _tanh(products)
    return products


@gluon.jit
def apply_mask(scoring: Any, capped: Any, segment: Any, heads: Any, queries: Any, keys: Any) -> Any:
    """Turns the result of `cap_products` into logits. `heads`, `queries` and `keys` broadcast to its shape."""
    if scoring.mask is None:
        return capped
    strides, band = scoring.mask_strides, segment.band
    inside = (queries.to(gl.uint32) < band.rows.to(gl.uint32)) & (keys.to(gl.uint32) < band.columns.to(gl.uint32))
    head = scoring.mask + (segment.batch.to(gl.int64) * strides[0] + heads.to(gl.int64) * strides[1])
    mask = gl.load(head + queries.to(gl.int64) * strides[2] + keys.to(gl.int64) * strides[3], inside, 0)
    if scoring.after is None:
        return gl.where(mask, capped, -math.inf)
    bias = mask.to(gl.float32)
    bias = gl.where(bias > -math.inf, gl.maximum(bias, _LOWEST_BIAS), bias)
    return capped * scoring.after + bias * LOG2_E


@gluon.jit
def recover_weights(scoring: Any, capped: Any, logits: Any, log_totals: Any) -> Any:
    """Gives the softmax again for the backward pass, and its product with the slope of the cap.

    `log_totals` is the base-2 log of each query's denominator. No weight may exceed 1, however that was rounded.
    """
    exponents = gl.fma(logits, scoring.temperature.factor, -log_totals)
    weights = gl.exp2(gl.minimum(exponents, 0.0, gl.PropagateNan.ALL))
    return weights, weights if scoring.cap is None else weights * (1 - capped * capped)
