"""The online softmax, which sees the scores of a row one tile at a time.

Each row keeps its `peak`, the greatest logit so far, and the sum of its weights `2 ** (factor * (logit - peak))`. When
a tile raises the peak, all that was summed before shrinks to match. The kernel does the same to its sum of values.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import language as gl

LOG2_E = math.log2(math.e)
_LARGEST_FLOAT = 3.4028234663852886e38
_LARGEST_EXACT_PEAK = 2.0**27
"""Below this, rounding a peak to float32 moves its weights by at most a factor of 16, which float16 can hold."""


class Temperature(NamedTuple):
    """The positive `factor` that turns logits into powers of two, and what keeps the largest logits finite.

    An exponent takes one instruction, `fma(logit, factor, -(peak * factor))`, in which only the second product is
    rounded. For a peak of 1e10 that rounding is as much as 512, and the weights would overflow. So a row whose peak is
    beyond `limit` uses `coarse`, a power of two that multiplies exactly. Neighbouring floats are so far apart there
    that either factor gives nearly all the weight to the peak.

    >>> Temperature.of(0.75)[:2]
    (0.75, 0.5)
    """

    factor: float
    coarse: float
    limit: float
    lowest: float
    """The peak of no logits. It is finite so that a row of minus infinities gets weights of zero, not NaN."""

    @staticmethod
    def of(factor: float) -> Temperature:
        """Works out the other fields on the host, so that they take no registers."""
        coarse = 2.0 ** math.floor(math.log2(factor))
        limit = min(_LARGEST_EXACT_PEAK / factor, _LARGEST_FLOAT / 2)
        return Temperature(factor, coarse, limit, -_LARGEST_FLOAT / max(coarse, 1))


@gluon.jit
def by_row(vector: Any, like: Any) -> Any:
    """Makes a value for each row into a column that broadcasts against the matrix `like`. No data moves."""
    return gl.convert_layout(vector, gl.SliceLayout(1, like.type.layout), assert_trivial=True)[:, None]


@gluon.jit
def _partial_sums(weights: Any) -> Any:
    """Sums each row as far as needs no shuffle. On NVIDIA four lanes share a row, so that leaves four columns."""
    if gl.target_info.is_hip():
        return gl.sum(weights, 1)[:, None]
    by_lane = weights.reshape(weights.shape[0], weights.shape[1] // 8, 4, 2)
    return gl.sum(gl.sum(by_lane, 1), 2)


@gluon.aggregate
class Softmax:
    """The state of the softmax of some rows. For each tile of logits, call `raise_peak`, `weigh` and `add`."""

    peak: gl.tensor
    sums: gl.tensor

    @gluon.jit
    def start(shape: gl.constexpr, layout: gl.constexpr, temperature: Any) -> Any:
        """Gives the state before any tile. The tiles will have this `shape`, and the `layout` of an MMA's result."""
        peak = gl.full([shape[0]], temperature.lowest, gl.float32, gl.SliceLayout(1, layout))
        return Softmax(peak, _partial_sums(gl.zeros(shape, gl.float32, layout)))

    @gluon.jit
    def raise_peak(self, logits: Any, temperature: Any) -> Any:
        """Returns the state with a peak that covers this tile, and the factor by which earlier sums must shrink."""
        peak = gl.maximum(self.peak, gl.max(logits, 1))
        return Softmax(peak, self.sums), gl.exp2((self.peak - peak) * temperature.factor)

    @gluon.jit
    def weigh(self, logits: Any, temperature: Any) -> Any:
        """Gives the weights of a tile that the peak covers."""
        factor = gl.where(gl.abs(self.peak) < temperature.limit, temperature.factor, temperature.coarse)
        return gl.exp2(gl.fma(logits, factor[:, None], (self.peak * -factor)[:, None]))

    @gluon.jit
    def add(self, weights: Any, shrink: Any = None) -> Any:
        """Returns the state with the weights counted. The first tile needs no `shrink`."""
        sums = _partial_sums(weights)
        if shrink is not None:
            sums += self.sums * by_row(shrink, sums)
        return Softmax(self.peak, sums)

    @gluon.jit
    def finish(self, temperature: Any, sink: Any = None) -> Any:
        """Returns the factor that normalises each row's sum of values, and the natural log of its denominator.

        `sink` is a natural logit that joins the denominator. With no weight and no sink, they are 0 and minus infinity.
        """
        total = gl.convert_layout(gl.sum(self.sums, 1), self.peak.type.layout, assert_trivial=True)
        shift = self.peak * temperature.factor
        log_total = shift + gl.log2(total)
        denominator = total
        if sink is not None:
            sink *= LOG2_E
            denominator += gl.exp2(sink - shift)
            higher = gl.maximum(log_total, sink, propagate_nan=gl.PropagateNan.ALL)
            lower = gl.minimum(log_total, sink)
            log_total = gl.where(lower == -math.inf, higher, higher + gl.log2(1 + gl.exp2(lower - higher)))
        return gl.where(total == 0, 0.0, 1 / denominator), log_total * math.log(2)
