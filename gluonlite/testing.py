"""Helpers for benchmarks."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gluonlite.core.errors import Error
from gluonlite.runtime import devices, timing

__all__ = ["do_bench"]

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn()` takes on the current GPU, with its L2 cache flushed before each call.

    `fn` runs for about `warmup` ms untimed, then for about `rep` ms. The result is the times' `quantiles` if given
    (a list, or a number for just one), else their "min", "max", "mean" or "median", or "all" of them. The `grad` of
    each tensor in `grad_to_none` is dropped before each call. With no GPU, the times are the host's.
    """
    import numpy as np

    if return_mode not in _SUMMARIES:
        raise Error(f"there is no return_mode {return_mode!r}", fix=f"use one of {', '.join(_SUMMARIES)}")
    tensors = list(grad_to_none or ())

    def drop_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    times = timing.measure(fn, devices.current_gpu(), warmup, rep, drop_gradients)
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    chosen = np.quantile(times, quantiles).tolist()
    return chosen[0] if len(chosen) == 1 else chosen
