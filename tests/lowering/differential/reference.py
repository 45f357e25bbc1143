"""What the NumPy form of a random kernel calls, and its data."""

import ml_dtypes
import numpy as np

from tests.lowering.differential.kernels import DTYPES, PROGRAMS

TYPES = {name: np.dtype(getattr(ml_dtypes, name, name)).type for name in [*DTYPES, "float8_e4m3fn", "float8_e5m2"]}
_ATOMICS = {"add": np.add, "max": np.maximum, "min": np.minimum, "xchg": lambda old, new: new}


def store(array, offsets, x, mask):
    array[offsets] = x if mask is None else np.where(mask, x, array[offsets])


def atomic(kind, array, offsets, x, mask):
    old = array[offsets]
    store(array, offsets, (_ATOMICS.get(kind) or getattr(np, f"bitwise_{kind}"))(old, x), mask)
    return np.where(mask, old, x)


def quotient(x, y):
    return (x - np.fmod(x, y)) // y


def toward_zero(x, dtype):
    nearest = x.astype(dtype)
    return np.where(abs(nearest.astype(x.dtype)) > abs(x), np.nextafter(nearest, dtype(0)), nearest)


def saturated(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x.astype(np.float32), -largest, largest).astype(dtype).astype(np.float32)


def recurrence(scales, shifts, axis, reverse):
    """`y[i] = y[i - 1] * scales[i] + shifts[i]` along an axis."""
    result = shifts.copy()
    scales, y = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in (scales, result))
    for i in range(1, len(y)):
        y[i] += y[i - 1] * scales[i]
    return result


def _region(random, dtype, size_bytes):
    """Mostly small numbers, and some from the whole range, its ends included."""
    count = size_bytes // np.dtype(dtype).itemsize
    if issubclass(dtype, np.integer):
        limits = np.iinfo(dtype)
        wide = random.integers(limits.min, limits.max, count, dtype, endpoint=True)
        usual, ends = random.integers(-20, 20, count).astype(dtype), np.array([limits.min, limits.max, 0], dtype)
    else:
        wide = (random.normal(size=count) * 2.0 ** random.integers(-30, 30, count)).astype(dtype)
        usual, ends = random.normal(0, 9, count).astype(dtype), np.array([np.inf, -np.inf, np.nan, 0], dtype)
    return np.choose(random.choice(3, count, p=[0.7, 0.28, 0.02]), [usual, wide, random.choice(ends, count)])


@np.errstate(all="ignore")
def run(kernel, seed):
    """The bytes of the source, of `out` beforehand, and of `out` as the kernel should leave it."""
    random, names = np.random.default_rng(seed), globals() | TYPES
    source = np.concatenate([_region(random, TYPES[name], kernel.region_bytes).view(np.uint8) for name in DTYPES])
    before = random.integers(0, 256, PROGRAMS * len(kernel.outputs) * kernel.slot_bytes, np.uint8)
    after = before.copy()
    exec(kernel.numpy_source(), names)
    for pid in range(PROGRAMS):
        names["kernel"](source, after, kernel.n, pid)
    return source, before, after


@np.errstate(all="ignore")
def differences(kernel, got, want):
    """A sentence about each output that differs, by its number. All NaNs are equal, and so are both zeros."""
    found = {}
    for index, output in enumerate(kernel.outputs):
        x, y = (memory.reshape(len(kernel.outputs), -1)[index].view(TYPES[output.dtype]) for memory in (got, want))
        if (wrong := np.flatnonzero((x != y) & ((x == x) | (y == y)))).size:
            found[index] = f"{wrong.size} wrong, first {x[wrong[0]]} for {y[wrong[0]]}, after\n{output.text}"
    return found
