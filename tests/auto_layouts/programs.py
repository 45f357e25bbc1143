"""Random kernels with no layouts. Each step is written twice, for the kernel and for NumPy, on exact integers."""

import math
import random

import numpy as np

ELEMENTS = 4096
"""No tensor has more elements, and each array has twice as many."""


class Program:
    """`source` is a module with `kernel(x, out, count)`. `expected` is what `out` holds after it ran with `count` 3."""

    def __init__(self, seed, steps=10):
        self.random = random.Random(seed)
        self.x = np.random.default_rng(seed).integers(-9, 10, 2 * ELEMENTS).astype(np.int32)
        self.lines, self.values = [], {}
        self.extents = self.random.sample([1, 2, 4, 8, 16, 16, 32, 32, 64, 64], 3)
        self.load(self.shape())
        moves = [self.load, self.mix, self.mix, self.reduce, self.permute, self.reshape, self.pair, self.outer]
        moves += [self.along_axis, self.dot, self.loop, self.branch]
        for _ in range(steps):
            self.random.choice(moves)()
        stored = list(self.values)[-3:] + self.random.sample(list(self.values), 1)
        self.expected = np.zeros((len(stored), 2 * ELEMENTS), np.int32)
        for row, name in enumerate(stored):
            text, offsets = self.offsets(self.values[name].shape)
            self.lines.append(f"tl.store(out + {row * 2 * ELEMENTS} + {text}, {name}, {text} != count)")
            self.expected[row, offsets] = np.where(offsets != 3, self.values[name], 0)
        header = "import gluonlite as triton\nimport gluonlite.language as tl\n@triton.jit\ndef kernel(x, out, count):"
        self.source = "\n    ".join([header, *self.lines]) + "\n"

    def shape(self):
        shape = self.random.choices(self.extents, k=self.random.choice([1, 2, 2, 2, 3]))
        return tuple(shape if math.prod(shape) <= ELEMENTS else shape[:2])

    def define(self, text, value):
        name = f"v{len(self.values)}"
        self.lines.append(f"{name} = {text}")
        self.values[name] = np.asarray(value).astype(np.int32)
        return name

    def pick(self, wanted=lambda value: True):
        """Returns a recent tensor that is wanted, as its name and value, or else two Nones."""
        names = [name for name, value in self.values.items() if wanted(value)][-4:]
        name = self.random.choice(names) if names else None
        return name, self.values.get(name)

    def like(self, shape):
        """Returns some tensor of this shape."""
        name = self.pick(lambda value: value.shape == shape)[0] if self.random.random() < 0.8 else None
        name = name or self.load(shape)
        return name, self.values[name]

    def offsets(self, shape):
        """Returns the offsets of a dense array with its dimensions in any order, which may not be aligned."""
        text, offsets = self.random.choice([("0", 0), ("0", 0), ("count", 3)])
        stride = 1
        for dim in self.random.sample(range(len(shape)), len(shape)):
            axes = ", ".join(":" if other == dim else "None" for other in range(len(shape)))
            text += f" + tl.arange(0, {shape[dim]})[{axes}] * {stride}"
            offsets = offsets + np.indices(shape)[dim] * stride
            stride *= shape[dim]
        return f"({text})", offsets

    def load(self, shape=None):
        text, offsets = self.offsets(shape or self.shape())
        return self.define(f"tl.load(x + {text})", self.x[offsets])

    def mix(self):
        a, x = self.pick()
        b, y = self.like(tuple(self.random.choice([extent, extent, 1]) for extent in x.shape))
        text, value = self.random.choice(
            [
                (f"{a} - {b}", x - y),
                (f"tl.where({b} > 0, {a}, {b})", np.where(y > 0, x, y)),
                (f"tl.load(x + ({a} & 63)) + {b}", self.x[x & 63] + y),
            ]
        )
        self.define(text, value)

    def reduce(self):
        a, x = self.pick()
        axis, keeps = self.random.randrange(x.ndim), x.ndim == 1 or self.random.random() < 0.5
        how = self.random.choice(["sum", "max", "argmin"])
        self.define(f"tl.{how}({a}, {axis}, keep_dims={keeps})", getattr(np, how)(x, axis, keepdims=keeps))

    def permute(self):
        a, x = self.pick()
        order = self.random.sample(range(x.ndim), x.ndim)
        self.define(f"tl.permute({a}, {order})", x.transpose(order))

    def reshape(self):
        a, x = self.pick()
        first = math.gcd(x.size, self.random.choice(self.extents))
        shape = self.random.choice([(x.size,), (first, x.size // first), (x.size // first, 1, first)])
        self.define(f"tl.reshape({a}, {shape})", x.reshape(shape))

    def pair(self):
        a, x = self.pick()
        if x.shape[-1] > 1 and self.random.random() < 0.6:
            shape, half = (*x.shape[:-1], x.shape[-1] // 2, 2), self.random.randrange(2)
            self.define(f"tl.split(tl.reshape({a}, {shape}))[{half}]", x.reshape(shape)[..., half])
        elif x.size < ELEMENTS and x.ndim < 4:
            b, y = self.like(x.shape)
            self.define(f"tl.join({a}, {b})", np.stack([x, y], -1))

    def outer(self):
        (a, x), (b, y) = (
            self.pick(lambda v: v.ndim < 3 and v.size <= 64),
            self.pick(lambda v: v.size == len(v) <= 64 and v.ndim == 1),
        )
        if a and b:
            self.define(f"tl.expand_dims({a}, -1) - {b}", x[..., None] - y)

    def along_axis(self):
        a, x = self.pick()
        axis = self.random.randrange(x.ndim)
        (b, y), last = self.like(x.shape), x.shape[axis] - 1
        choices = [
            (f"tl.cumsum({a}, {axis})", x.cumsum(axis)),
            (f"tl.gather({a}, {b} & {last}, {axis})", np.take_along_axis(x, y & last, axis)),
            *[(f"tl.flip({a}, {axis})", np.flip(x, axis)), (f"tl.sort({a}, {axis})", np.sort(x, axis))]
            * (x.size <= 256),
        ]
        self.define(*self.random.choice(choices))

    def dot(self):
        a, x = self.pick(
            lambda value: (
                value.ndim in (2, 3)
                and value.size * 64 <= ELEMENTS * min(*value.shape[-2:], 64)
                and value.shape[-1] <= 64
            )
        )
        if a:
            b, y = self.like((*x.shape[:-2], x.shape[-1], self.random.choice(self.extents)))
            element = self.random.choice(["float16", "bfloat16", "float32", "int8", "float8e5", "float64"])
            left, right = (f"({name} & 3).to(tl.float32).to(tl.{element})" for name in (a, b))
            self.define(f"tl.dot({left}, {right}).to(tl.int32)", (x & 3) @ (y & 3))

    def loop(self):
        a, x = self.pick()
        b, y = self.like(x.shape)
        order = self.random.choice([(1, 0)] * (x.ndim == 2 and len(x) == len(x.T)) + [tuple(range(x.ndim))])
        name, axis = self.define(a, x), self.random.randrange(x.ndim)
        self.lines += [
            "for i in range(count):",
            f"    {name} = {name}.permute({order}) + tl.max({name} - {b}, {axis}, keep_dims=True) * i",
        ]
        for i in range(3):
            x = x.transpose(order) + (x - y).max(axis, keepdims=True) * i
        self.values[name] = x

    def branch(self):
        a, x = self.pick()
        b, y = self.like(x.shape)
        limit = self.random.choice([2, 4])
        self.define(f"{a} if count > {limit} else {b} + 1", x if limit < 3 else y + 1)
