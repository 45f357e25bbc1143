"""What the tutorials share: test data, ways to show a picture and an expected error, and a stopwatch."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np
from rich.console import Console

import gluonlite as gluon

DEVICE = gluon.device_info()
ON_BLACKWELL = DEVICE.is_gpu and "tcgen05" in DEVICE.target.features
BLACKWELL = DEVICE.target.name if ON_BLACKWELL else "sm_100a"
"""The target of the tutorials on tensor memory."""
_random = np.random.default_rng(0)


def normal(*shape: int, dtype: Any = ml_dtypes.bfloat16) -> np.ndarray:
    """An array of random numbers."""
    return _random.standard_normal(shape, np.float32).astype(dtype)


def blank(*shape: int, dtype: Any = ml_dtypes.bfloat16) -> Any:
    """An array for a kernel to fill. It starts as NaN, so that a check notices any element left out."""
    return gluon.to_device(np.full(shape, np.nan, dtype))


def to_blackwell(array: np.ndarray) -> Any:
    """A copy of an array: on the card if that has tensor memory, and otherwise on the host, for the simulator."""
    return gluon.to_device(array) if ON_BLACKWELL else gluon.to_host(array)


def check(result: Any, expected: np.ndarray, tolerance: float = 1e-2) -> None:
    """Fails unless every element is right to within `tolerance` times the largest."""
    error = np.abs(gluon.to_host(result).astype(np.float32) - expected).max() / np.abs(expected).max()
    assert error <= tolerance, f"the largest error is {error:.2g} of the largest value"


def show(picture: Any) -> None:
    """Draws a `layouts.view` or a timeline: as an image in a notebook, and as text in a terminal."""
    console = Console(soft_wrap=True)
    if console.is_jupyter:
        from IPython.display import display

        display(picture)
    else:
        console.print(picture, markup=False, highlight=False)


@contextmanager
def must_fail(text: str) -> Iterator[None]:
    """Prints the error that the code inside raises. Fails unless there is one, and it says `text`."""
    try:
        yield
    except gluon.Error as error:
        if text not in str(error):
            raise
        print(error)
    else:
        raise AssertionError(f"expected an error that says {text!r}")


def compare(contenders: dict[str, Callable[[], Any]], *, flops: int = 0, size_bytes: int = 0) -> None:
    """Prints the speed of each function on the GPU, given the arithmetic that it does or the bytes that it moves."""
    if not DEVICE.is_gpu:
        print("Timings need a GPU.")
        return
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(3):
        for name, run in contenders.items():
            time.sleep(0.05)  # A hot GPU slows down, so the contenders take short turns, with rests between.
            times[name].append(gluon.testing.do_bench(run, warmup=1, rep=5, return_mode="median"))
    work, unit = (flops / 1e9, "TFLOP/s") if flops else (size_bytes / 1e6, "GB/s")
    print(f"{DEVICE.name:40}{unit:>8}")
    for name, milliseconds in times.items():
        print(f"{name:40}{work / statistics.median(milliseconds):8.0f}")
