"""The kernels of operations.py, which runs this file under both gluonlite and Gluon by changing only its imports."""

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def each_tile(x, out, operation: gl.constexpr, ROWS: gl.constexpr, COLUMNS: gl.constexpr, WARPS: gl.constexpr):
    """A single row is shared by the warps. Otherwise each warp has whole rows."""
    LANES: gl.constexpr = min(COLUMNS // 8, 32)
    LAYOUT: gl.constexpr = gl.BlockedLayout(
        [1, 8], [32 // LANES, LANES], [1, WARPS] if ROWS == 1 else [WARPS, 1], [1, 0]
    )
    row = gl.program_id(0) * ROWS + gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    at = row[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]
    gl.store(out + at, operation(gl.load(x + at).to(gl.float32)))


@gluon.jit
def add(x, y):
    return x + y


@gluon.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@gluon.jit
def merge_moments(mean, squares, count, other_mean, other_squares, other_count):
    gap, share = other_mean - mean, other_count / (count + other_count)
    return mean + gap * share, squares + other_squares + gap * gap * count * share, count + other_count


@gluon.jit
def sine(x):
    return gl.sin(x)


@gluon.jit
def error_function(x):
    return gl.erf(x)


@gluon.jit
def remainder(x):
    return x % 0.25


@gluon.jit
def column_sum(x):
    return x - gl.sum(x, 0)[None, :]


@gluon.jit
def row_variance(x):
    _, squares, count = gl.reduce((x, gl.zeros_like(x), gl.zeros_like(x) + 1), 1, merge_moments)
    return x * (count / squares)[:, None]


@gluon.jit
def row_scan(x):
    return gl.associative_scan(x, 1, add)


@gluon.jit
def reverse_row_scan(x):
    return gl.associative_scan(x, 1, add, reverse=True)


@gluon.jit
def column_scan(x):
    return gl.associative_scan(x, 0, add)


@gluon.jit
def linear_recurrence(x):
    return gl.associative_scan((x * 0.125, x), 1, compose)[1]


@gluon.jit
def row_gather(x):
    return gl.gather(x, (x.to(gl.int32, bitcast=True) >> 13) & (x.shape[1] - 1), 1)
