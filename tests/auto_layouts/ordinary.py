"""Small launches of the ordinary Triton kernels in benchmarks/, each with NumPy's answer."""

from dataclasses import dataclass, field

import numpy as np

from tests.support import integers


@dataclass
class Launch:
    """`expected` has the right values of some arguments afterwards, by their positions."""

    grid: tuple
    arguments: tuple
    expected: dict
    tolerance: float = 0.0
    options: dict = field(default_factory=dict)

    def run(self, kernel, device, **options):
        arguments = [device.put(x) if isinstance(x, np.ndarray) else x for x in self.arguments]
        compiled = kernel[self.grid](*arguments, **self.options, **options)
        for position, expected in self.expected.items():
            found = device.get(arguments[position]).astype(np.float64)
            np.testing.assert_allclose(found, expected, rtol=self.tolerance, atol=self.tolerance)
        return compiled

    def compile(self, kernel, target):
        return kernel.warmup(*self.arguments, grid=self.grid, target=target, **self.options)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def blank(*shape, dtype=np.float32):
    return np.full(shape, 77, dtype)


def softmax_of(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def add():
    x, y = integers(2000), integers(2000, seed=1)
    return Launch((2,), (x, y, blank(2000, dtype=np.float16), 2000, 1024), {2: x + y})


def softmax():
    x = normal(2, 781)
    return Launch((2,), (x, blank(2, 781), 781, 1024), {1: softmax_of(x)}, 1e-6)


def _normed(x):
    mean, scale = x.mean(1), 1 / np.sqrt(x.var(1) + 1e-5)
    return mean, scale, (x - mean[:, None]) * scale[:, None]


def layer_norm():
    x, weight, bias = normal(2, 400), normal(400), normal(400, seed=1)
    mean, scale, normed = _normed(x)
    arguments = x, weight, bias, blank(2, 400), blank(2), blank(2), 400, 512
    return Launch((2,), arguments, {3: normed * weight + bias, 4: mean, 5: scale}, 1e-5)


def layer_norm_backward():
    x, weight, incoming = normal(13, 208), normal(208), normal(13, 208, seed=1)
    mean, scale, normed = _normed(x)
    weighted = incoming * weight
    correction = normed * (normed * weighted).mean(1, keepdims=True) + weighted.mean(1, keepdims=True)
    sums = np.zeros(208, np.float32), np.zeros(208, np.float32)
    expected = {5: (weighted - correction) * scale[:, None], 6: (incoming * normed).sum(0), 7: incoming.sum(0)}
    return Launch((2,), (x, weight, mean, scale, incoming, blank(13, 208), *sums, 13, 208, 4, 256), expected, 1e-4)


def _uniform(seed, count):
    """Philox4x32-10, from its paper, made into floats in [0, 1) as `tl.rand` makes them."""
    low = 0xFFFFFFFF
    c0, (c1, c2, c3), k0, k1 = np.arange(count, dtype=np.uint64), np.zeros((3, count), np.uint64), seed, 0
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = second >> 32 ^ c1 ^ k0, second & low, first >> 32 ^ c3 ^ k1, first & low
        k0, k1 = k0 + 0x9E3779B9 & low, k1 + 0xBB67AE85 & low
    signed = c0.astype(np.uint32).view(np.int32)
    return np.where(signed < 0, ~signed, signed) / 2.0**31


def dropout():
    x = normal(1008)
    return Launch((2,), (x, blank(1008), 1008, 0.5, 7, 512), {1: np.where(_uniform(7, 1008) > 0.5, 2 * x, 0)}, 1e-6)


def transpose():
    x = normal(48, 80, dtype=np.float16)
    return Launch((2, 2), (x, blank(80, 48, dtype=np.float16), 48, 80, 32, 64), {1: x.T})


def sort():
    x = normal(8, 64)
    return Launch((1,), (x, blank(8, 64), 8, 64), {1: np.sort(x)})


def quantise():
    levels = np.random.default_rng(0).integers(-7, 8, (32, 64))
    levels[:, 5] = 7
    scale = 2.0 ** (np.arange(32) % 5 - 2)
    codes = levels[:, ::2] + 8 | levels[:, 1::2] + 8 << 4
    arguments = (levels * scale[:, None]).astype(np.float16), blank(32, 32, dtype=np.uint8), blank(32), 16, 64
    return Launch((2,), arguments, {1: codes, 2: scale}, 1e-6)


def matmul():
    a, b = integers(70, 48), integers(48, 80)
    arguments = a, b, blank(70, 80, dtype=np.float16), 70, 80, 48, 48, 1, 80, 1, 64, 64, 32, 8
    return Launch((4,), arguments, {2: a.astype(float) @ b})


def grouped_matmul():
    a, b, starts = integers(90, 64), integers(3, 64, 32), np.int32([0, 70, 70, 90])
    expected = np.concatenate([a[:70].astype(float) @ b[0], a[70:].astype(float) @ b[2]])
    return Launch((2,), (a, b, blank(90, 32, dtype=np.float16), starts, 3, 32, 64, 64, 32, 32), {2: expected})


def attention():
    q, k, v = (normal(128, 32, dtype=np.float16, seed=seed) for seed in range(3))
    scores = np.where(np.tri(128, dtype=bool), q.astype(float) @ k.T * 0.2, -np.inf)
    arguments = q, k, v, blank(128, 32, dtype=np.float16), 128, 0.2, 64, 64, 32, True
    return Launch((2, 1), arguments, {3: softmax_of(scores) @ v}, 3e-3)


LAUNCHES = {
    make.__name__: make
    for make in (
        add, softmax, layer_norm, layer_norm_backward, dropout, transpose, sort, quantise, matmul, grouped_matmul,
        attention,
    )
}  # fmt: skip
