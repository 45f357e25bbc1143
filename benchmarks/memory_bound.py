"""Kernels that only memory limits: against a device copy, and against the same source under Gluon.

    python benchmarks/memory_bound.py

It needs an NVIDIA GPU, torch and Triton 3.6. Vector add and transpose should reach 0.95 of the copy's bandwidth, and
softmax and layer norm should be no slower than under Gluon. Every result is checked against torch before it is timed.
Gluon's kernel is timed twice. The last column compares the two, and so shows the noise.
"""

import functools
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from timing import card, compare
from triton.experimental import gluon as peer
from triton.experimental.gluon import language as peer_language

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite

ELEMENTS = 1 << 27
ROWS = [(1024, 2), (4096, 4), (4096, 8), (12288, 16)]
"""The length of a row, and the warps that share it."""


def define(gluon, gl):
    """The kernels, for one implementation of the language."""

    @gluon.jit
    def add(x, y, out, n, VECTOR: gl.constexpr, WARPS: gl.constexpr):
        BLOCK: gl.constexpr = VECTOR * 32 * WARPS
        at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, gl.BlockedLayout([VECTOR], [32], [WARPS], [0]))
        gl.store(out + at, gl.load(x + at, at < n) + gl.load(y + at, at < n), at < n)

    @gluon.jit
    def transpose(
        x, out, rows, columns, TALL: gl.constexpr, WIDE: gl.constexpr, VECTOR: gl.constexpr, WARPS: gl.constexpr
    ):
        READ: gl.constexpr = gl.BlockedLayout([1, VECTOR], [32 * VECTOR // WIDE, WIDE // VECTOR], [WARPS, 1], [1, 0])
        WRITE: gl.constexpr = gl.BlockedLayout([VECTOR, 1], [TALL // VECTOR, 32 * VECTOR // TALL], [1, WARPS], [0, 1])
        top, left = gl.program_id(0) * TALL, gl.program_id(1) * WIDE
        row = top + gl.arange(0, TALL, gl.SliceLayout(1, READ))
        column = left + gl.arange(0, WIDE, gl.SliceLayout(0, READ))
        tile = gl.load(x + row[:, None] * columns + column[None, :])
        row = top + gl.arange(0, TALL, gl.SliceLayout(1, WRITE))
        column = left + gl.arange(0, WIDE, gl.SliceLayout(0, WRITE))
        gl.store(out + column[None, :] * rows + row[:, None], gl.convert_layout(tile, WRITE))

    @gluon.jit
    def softmax(x, out, n, BLOCK: gl.constexpr, VECTOR: gl.constexpr, WARPS: gl.constexpr):
        at, start = gl.arange(0, BLOCK, gl.BlockedLayout([VECTOR], [32], [WARPS], [0])), gl.program_id(0) * n
        row = gl.load(x + start + at, at < n, other=-float("inf")).to(gl.float32)
        powers = gl.exp(row - gl.max(row, 0))
        gl.store(out + start + at, powers / gl.sum(powers, 0), at < n)

    @gluon.jit
    def layer_norm(x, weight, bias, out, n, BLOCK: gl.constexpr, VECTOR: gl.constexpr, WARPS: gl.constexpr):
        at, start = gl.arange(0, BLOCK, gl.BlockedLayout([VECTOR], [32], [WARPS], [0])), gl.program_id(0) * n
        row = gl.load(x + start + at, at < n, other=0.0).to(gl.float32)
        centred = gl.where(at < n, row - gl.sum(row, 0) / n, 0.0)
        scale = gl.rsqrt(gl.sum(centred * centred, 0) / n + 1e-5)
        scaled = centred * scale * gl.load(weight + at, at < n).to(gl.float32)
        gl.store(out + start + at, scaled + gl.load(bias + at, at < n).to(gl.float32), at < n)

    return SimpleNamespace(add=add, transpose=transpose, softmax=softmax, layer_norm=layer_norm)


def cases(dtype):
    """For each: its name, the large arrays it moves, the kernel's name and grid, its arguments, and torch's result."""
    x, y, out = (torch.randn(ELEMENTS, dtype=dtype, device="cuda") for _ in range(3))
    vector = 16 // x.element_size()
    yield "add", (x, y, out), "add", (ELEMENTS // (vector * 128),), (x, y, out, ELEMENTS, vector, 4), x + y
    rows, columns = 8192, ELEMENTS // 8192
    tall, wide = 16 * vector, 128
    arguments, grid = (x, out, rows, columns, tall, wide, vector, 16), (rows // tall, columns // wide)
    yield "transpose", (x, out), "transpose", grid, arguments, x.view(rows, columns).T
    for n, warps in ROWS:
        rows, sizes = ELEMENTS // n, (n, gluonlite.next_power_of_2(n), vector, warps)
        matrix, weight, bias = x[: rows * n].view(rows, n), y[:n], y[n : 2 * n]
        moved, label = (matrix, out[: rows * n]), f"{n}, {warps} warps"
        yield f"softmax {label}", moved, "softmax", (rows,), (x, out, *sizes), matrix.softmax(1)
        normed = torch.nn.functional.layer_norm(matrix, [n], weight, bias)
        yield f"layer norm {label}", moved, "layer_norm", (rows,), (x, weight, bias, out, *sizes), normed


def main():
    languages = {"gluonlite": define(gluonlite, gluonlite.language), "Gluon": define(peer, peer_language)}
    print(f"{card()}: TB/s, and gluonlite's speed relative to the others")
    print(f"{'':36}{'gluonlite':>10}{'Gluon':>8}{'copy':>8}{'of copy':>9}{'of Gluon':>10}{'noise':>8}")
    for dtype in (torch.float32, torch.float16):
        for name, moved, kernel, grid, arguments, expected in cases(dtype):
            x, out, runs = moved[0].flatten(), moved[-1], {}
            for language, kernels in languages.items():
                runs[language] = functools.partial(getattr(kernels, kernel)[grid], *arguments, num_warps=arguments[-1])
                out.zero_()
                runs[language]()
                tolerance = 1e-4 if dtype == torch.float32 else 4e-3
                scale = expected.abs().mean().item()
                torch.testing.assert_close(out, expected.flatten(), rtol=tolerance, atol=tolerance * scale)
            times = compare(runs | {"again": runs["Gluon"], "copy": functools.partial(out.copy_, x)}, pause_s=0.02)
            ours, theirs = (x.nbytes * len(moved) / times[language] / 1e9 for language in languages)
            copy, label = 2 * x.nbytes / times["copy"] / 1e9, f"{name}, {str(dtype).removeprefix('torch.')}"
            ratios = f"{ours / copy:9.3f}{ours / theirs:10.3f}{times['Gluon'] / times['again']:8.3f}"
            print(f"{label:36}{ours:10.2f}{theirs:8.2f}{copy:8.2f}{ratios}")


if __name__ == "__main__":
    main()
