"""Kernels that only memory limits: against a device copy, and against the same source under Gluon.

    python benchmarks/memory_bound.py

It needs an NVIDIA GPU, torch and Triton 3.6. Vector add and transpose should reach 0.95 of the copy's bandwidth, and
softmax and layer norm should be no slower than under Gluon. Every result is checked against torch before it is timed.
Gluon's kernel is timed twice. The last column compares the two, and so shows the noise.
"""

import functools
import sys
import tempfile
from pathlib import Path

import torch
from sources import PACKAGES, load_kernels
from timing import card, compare

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite

ELEMENTS = 1 << 27
ROWS = [(1024, 2), (4096, 4), (4096, 8), (12288, 16)]
"""The length of a row, and the warps that share it."""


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


def main(folder):
    languages = {language: load_kernels("memory_bound_kernels", language, folder) for language in PACKAGES}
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
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
