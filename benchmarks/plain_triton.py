"""Kernels with no layouts, against Triton compiling the same source.

    python benchmarks/plain_triton.py [KERNEL ...]

It needs an NVIDIA GPU, torch and Triton 3.6. The kernels that memory limits should have a geometric mean of 0.97 of
Triton's speed. Those with products should each reach 0.8 of Triton's at `num_stages=1`, since gluonlite pipelines no
loops; the last column is against Triton's default of 3 stages. Each result is checked against torch first.
"""

# ruff: noqa: B023  (each case is finished with before its generator goes on)

import functools
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from sources import load_kernels
from timing import card, compare

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

ELEMENTS = 1 << 26
PRODUCTS = ("matmul", "grouped_matmul", "attention")


class Case(NamedTuple):
    """One launch. `pairs` returns each result with what it should be."""

    kernel: str
    label: str
    grid: tuple
    arguments: tuple
    num_warps: int
    pairs: Callable


def normal(*shape, dtype=torch.float16):
    return torch.randn(*shape, dtype=dtype, device="cuda")


def add():
    for dtype in (torch.float16, torch.float32):
        x, y, out = (normal(ELEMENTS, dtype=dtype) for _ in range(3))
        yield str(dtype)[6:], (ELEMENTS // 1024,), (x, y, out, ELEMENTS, 1024), 4, lambda: [(out, x + y)]


def softmax():
    for n, block, warps in ((781, 1024, 4), (4096, 4096, 8)):
        x, out = normal(ELEMENTS // n, n), normal(ELEMENTS // n, n)
        yield f"rows of {n}", (len(x),), (x, out, n, block), warps, lambda: [(out, x.softmax(1))]


def layer_norm():
    for n, block, warps in ((1024, 1024, 4), (5120, 8192, 8)):
        x, out, weight, bias = normal(ELEMENTS // n, n), normal(ELEMENTS // n, n), normal(n), normal(n)
        means, scales = normal(2, len(x), dtype=torch.float32)
        expected = functools.partial(torch.nn.functional.layer_norm, x, (n,), weight, bias)
        arguments = x, weight, bias, out, means.clone(), scales.clone(), n, block
        yield f"rows of {n}", (len(x),), arguments, warps, lambda: [(out, expected())]


def layer_norm_backward():
    n, rows = 2048, ELEMENTS // 2048
    x, incoming, x_grad, weight = normal(rows, n), normal(rows, n), normal(rows, n), normal(n)
    means, scales = x.float().mean(1), (x.float().var(1, unbiased=False) + 1e-5).rsqrt()
    weight_grad, bias_grad = normal(2, n, dtype=torch.float32)

    def pairs():
        inputs = [each.float().requires_grad_() for each in (x, weight, weight)]
        result = torch.nn.functional.layer_norm(inputs[0], (n,), *inputs[1:])
        return zip((x_grad, weight_grad, bias_grad), torch.autograd.grad(result, inputs, incoming.float()))

    arguments = x, weight, means, scales, incoming, x_grad, weight_grad, bias_grad, rows, n, 2, n
    yield f"rows of {n}", (528,), arguments, 8, pairs


def dropout():
    x, out = normal(ELEMENTS, dtype=torch.float32), normal(ELEMENTS, dtype=torch.float32)

    def pairs():
        kept = out != 0
        return [(out, x * kept / 0.75), (kept.float().mean(), torch.tensor(0.75))]

    yield "float32", (ELEMENTS // 1024,), (x, out, ELEMENTS, 0.25, 7, 1024), 4, pairs


def transpose():
    for dtype, side in ((torch.float16, 64), (torch.float32, 32)):
        x, out = normal(8192, 8192, dtype=dtype), normal(8192, 8192, dtype=dtype)
        grid = (8192 // side,) * 2
        yield f"{str(dtype)[6:]}, tiles of {side}", grid, (x, out, 8192, 8192, side, side), 4, lambda: [(out, x.T)]


def sort():
    x, out = normal(2, ELEMENTS // 256, 64, dtype=torch.float32)
    yield "rows of 64", (len(x) // 16,), (x, out, 16, 64), 4, lambda: [(out, x.sort().values)]


def quantise():
    x, scales = normal(ELEMENTS // 128, 128), normal(ELEMENTS // 128, dtype=torch.float32)
    codes = normal(len(x), 64).to(torch.uint8)

    def pairs():
        # A value that lies halfway may round either way, so this compares how far each moved.
        levels = torch.stack([codes & 15, codes >> 4], -1).view_as(x) - 8.0
        moved = (levels - x / scales[:, None]).abs().max()
        return [(scales, x.float().abs().amax(1) / 7), (moved, torch.tensor(0.5))]

    yield "groups of 128", (len(x) // 32,), (x, codes, scales, 32, 128), 4, pairs


def matmul():
    n = 4096
    a, b, c = normal(3, n, n)
    for tall, wide, deep, warps, right in ((128, 128, 32, 4, b), (128, 128, 64, 8, b.T), (128, 256, 64, 8, b)):
        label = f"{tall} x {wide} x {deep}" + ", B transposed" * (right is not b)
        arguments = a, right, c, n, n, n, *a.stride(), *right.stride(), tall, wide, deep, 8
        yield label, (n // tall * n // wide,), arguments, warps, lambda: [(c, a @ right)]


def grouped_matmul():
    sizes, n = [1000, 3000, 300, 2048, 1500, 77, 4000, 2500], 2048
    starts = torch.tensor([0, *sizes]).cumsum(0).to(normal(1).device, torch.int32)
    a, b, c = normal(sum(sizes), n), normal(len(sizes), n, n), normal(sum(sizes), n)
    arguments = a, b, c, starts, len(sizes), n, n, 128, 128, 64
    yield "8 groups", (264,), arguments, 4, lambda: [(c, torch.cat([x @ w for x, w in zip(a.split(sizes), b)]))]


def attention():
    for head, causal, warps in ((64, False, 4), (128, True, 8)):
        q, k, v, out = normal(4, 1, 32, 4096, head)
        expected = functools.partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, is_causal=causal)
        arguments = q, k, v, out, 4096, head**-0.5, 128, 64, head, causal
        yield f"heads of {head}" + ", causal" * causal, (32, 32), arguments, warps, lambda: [(out, expected())]


KERNELS = (
    add, softmax, layer_norm, layer_norm_backward, dropout, transpose, sort, quantise, matmul, grouped_matmul, attention
)  # fmt: skip


def cases(names):
    """Yields the cases one at a time, since each one's arrays and its check last only until the next."""
    for kernel in KERNELS:
        if not names or kernel.__name__ in names:
            yield from (Case(kernel.__name__, *fields) for fields in kernel())


def check(case, run):
    for result, _ in case.pairs():
        result.zero_()
    run()
    for result, expected in case.pairs():
        expected = expected.to(result.device).float()
        error = (result.float() - expected).abs().max() / expected.abs().max()
        assert error < 5e-3, f"{case.kernel}, {case.label}: the error is {error:.2g} of the largest value"


def main(names):
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (load_kernels("plain_triton_kernels", name, folder) for name in ("gluonlite", "Triton"))
        print(f"{card():50}{'ours, ms':>10}{'Triton, ms':>12}{'speed':>7}{'of 3 stages':>13}")
        for case in cases(names):
            launches = {"ours": (ours, 1), "Triton": (theirs, 1 if case.kernel in PRODUCTS else 3)}
            launches |= {"pipelined": (theirs, 3)} if case.kernel in PRODUCTS else {}
            runs = {}
            for name, (module, stages) in launches.items():
                launch = getattr(module, case.kernel)[case.grid]
                runs[name] = functools.partial(launch, *case.arguments, num_warps=case.num_warps, num_stages=stages)
                check(case, runs[name])
            times = compare(runs, turns=3, pause_s=0.03)
            speed = times["Triton"] / times["ours"]
            line = f"{case.kernel + ', ' + case.label:50}{times['ours']:10.4f}{times['Triton']:12.4f}{speed:7.2f}"
            print(line + (f"{times['pipelined'] / times['ours']:13.2f}" if "pipelined" in times else ""), flush=True)
            ratios += [] if case.kernel in PRODUCTS else [speed]
    if ratios:
        print(f"geometric mean of the kernels without products: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
