"""Loading and storing whole tensors in any layout, and drawing the parts of a kernel."""

import math

import numpy as np
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.layouts import strategies
from tests.support import offsets

MOST_REGISTERS = 64
DTYPES = st.sampled_from([np.int32, np.float16, np.int8, np.float32, np.int64, np.int16])
SHAPES = strategies.shapes(max_elements=8192)


@gluon.jit
def load(pointer, SHAPE: gl.constexpr, LAYOUT: gl.constexpr):
    return gl.load(pointer + offsets(SHAPE, LAYOUT))


@gluon.constexpr_function
def with_copies_apart(layout, size):
    """A layout of shape [copies, size] whose slice is `layout`, and in which no two threads hold the same element."""
    linear = layout.to_linear([size])
    free, copies, bases = linear.free_bits(), 1, {"register": [[0, key] for key in linear.columns("register")]}
    for name in ("lane", "warp", "block"):
        bases[name] = []
        for bit, column in enumerate(linear.columns(name)):
            is_copy = free[name] >> bit & 1
            bases[name].append([copies * is_copy, column])
            copies <<= is_copy
    return gl.DistributedLinearLayout(*bases.values(), [copies, *linear.shape])


@gluon.jit
def store(pointer, x):
    """Stores every thread's copy of `x`, one after another. A plain store would show only the first."""
    if len(x.shape) == 0:
        gl.store(pointer, x)
    else:
        flat = x.reshape([x.numel])
        APART: gl.constexpr = with_copies_apart(flat.type.layout, x.numel)
        flat = gl.convert_layout(flat, gl.SliceLayout(0, APART), assert_trivial=True)
        gl.store(pointer + offsets([APART.shape[0], x.numel], APART), flat[None, :])


class Case:
    """Draws the parts of one kernel, and runs it."""

    def __init__(self, device, data, warps, ctas=1):
        self.device, self.draw, self.warps, self.ctas = device, data and data.draw, warps, ctas
        self.lanes = gluon.device_info(target=device.target).target.warp_size
        self.random = np.random.default_rng(0)

    def layout(self, shape):
        return self.draw(strategies.distributed_layouts(shape, self.warps, self.lanes))

    def fitted(self, shape, *used):
        """`shape`, halved until no thread holds so much that compiling is slow."""
        shape = list(shape)
        while max(len(layouts.registers(layout, shape)) for layout in used) > MOST_REGISTERS:
            shape[shape.index(max(shape))] //= 2
        return tuple(shape)

    def tile(self):
        shape = self.draw(SHAPES)
        layout = self.layout(shape)
        return self.fitted(shape, layout), layout

    def values(self, shape, dtype=None):
        """Random bits, so that every byte of an element counts; but no NaNs."""
        dtype = np.dtype(dtype or self.draw(DTYPES))
        x = np.frombuffer(self.random.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
        return np.where(x != x, dtype.type(1), x)

    def check(self, kernel, inputs, expected, *constants):
        """Runs the kernel, with room in each output for as many copies as the threads could hold."""
        threads = self.lanes * self.warps * self.ctas
        wanted = [np.ascontiguousarray(array).reshape(-1).view(f"i{array.itemsize}") for array in expected]
        blank = [np.tile(~bits, (min(threads, 2 * MOST_REGISTERS * threads // bits.size + 1), 1)) for bits in wanted]
        outputs = [self.device.put(bits.view(array.dtype)) for bits, array in zip(blank, expected)]
        arrays = [self.device.put(np.ascontiguousarray(array)) for array in inputs]
        compiled = kernel[(1,)](*arrays, *outputs, *constants, num_warps=self.warps, num_ctas=self.ctas)
        for output, bits in zip(outputs, wanted):
            copies = self.device.get(output).view(bits.dtype)
            written = copies[: max(1, np.count_nonzero((copies != ~bits).any(axis=1)))]
            np.testing.assert_array_equal(written, np.broadcast_to(bits, written.shape))
        return compiled


def line(device, size_per_thread=4, warps=4):
    return gl.BlockedLayout([size_per_thread], [gluon.device_info(target=device.target).target.warp_size], [warps], [0])


@gluon.jit
def _each(fn: gl.constexpr, inputs, out, n, LAYOUT: gl.constexpr):
    at = gl.program_id(0) * 1024 + gl.arange(0, 1024, LAYOUT)
    gl.store(out + at, fn(*[gl.load(x + at, at < n) for x in inputs]), at < n)


def each(device, fn, inputs, dtype, **options):
    """A function of tensors applied to vectors of any length, with its result stored as `dtype`."""
    n, layout = len(inputs[0]), line(device, 4)
    out = device.put(np.zeros(n, dtype))
    _each[(gluon.cdiv(n, 1024),)](fn, tuple(map(device.put, inputs)), out, n, layout, **options)
    return device.get(out)


def with_oldest(device):
    """The device's target and, for NVIDIA, the oldest too, which lacks many instructions. A newer card runs both."""
    return list(dict.fromkeys([device.target, "sm_80"] if device.target.startswith("sm_") else [device.target]))
