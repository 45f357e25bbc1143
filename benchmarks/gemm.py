"""Checks the matrix products, then times them beside cuBLAS and torch.

    python benchmarks/gemm.py [--tune] [--seed N] [SUBJECT or MxNxK ...]

The subjects are few_rows, many_rows and any_shape, with 30 shapes each that the fit has not seen; table and fp8;
block_scaled, grouped and four_bit; and host. With none, it runs them all.
"""

import argparse
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import gemm_shapes
import torch
from timing import card, compare

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite as gluon
from gluonlite import kernels

TABLE = [
    *[(size,) * 3 for size in (1024, 2048, 4096, 8192)],
    (8192, 8192, 1024),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (128, 8192, 8192),
    (5000, 3000, 2008),
]


PAUSES_S = {"table": 0.1, "few_rows": 0.02, "many_rows": 0.02, "any_shape": 0.02}
"""The rest between turns, which is shorter where there are many shapes."""


class Case(NamedTuple):
    """One row of a table. `ours` and `theirs` each return the result."""

    label: str
    shape: tuple
    ours: Any
    theirs: Any


def random(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16).to(dtype)


def bf16(shape, column_major, tune=False):
    M, N, K = shape
    a, b = random(M, K), random(N, K).T if column_major else random(K, N)
    label = f"bf16, B {'column' if column_major else 'row'}-major"
    return Case(label, shape, lambda: kernels.matmul(a, b, tune=tune), lambda: torch.mm(a, b))


def fp8(shape, fast):
    M, N, K = shape
    a, b = random(M, K, dtype=torch.float8_e4m3fn), random(N, K, dtype=torch.float8_e4m3fn).T
    scale = torch.tensor(0.5, device="cuda")
    return Case(
        f"fp8, {'fast' if fast else 'float32'} accumulation",
        shape,
        lambda: kernels.matmul(a, b, scale_a=scale, scale_b=scale, fast_accum=fast),
        lambda: torch._scaled_mm(a, b, scale, scale, out_dtype=torch.bfloat16, use_fast_accum=fast),
    )


def block_scaled(shape):
    M, N, K = shape
    a, b = random(M, K, dtype=torch.float8_e4m3fn), random(N, K, dtype=torch.float8_e4m3fn).T
    scale_a, scale_b = torch.rand(K // 128, M, device="cuda").T, torch.rand(N // 128, K // 128, device="cuda").T
    return Case(
        "fp8, block scales",
        shape,
        lambda: kernels.matmul(a, b, scale_a=scale_a, scale_b=scale_b),
        lambda: torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16),
    )


def grouped(groups, shape):
    """The largest group has up to six times the rows of the smallest."""
    tokens, N, K = shape
    sizes = torch.rand(groups, generator=torch.Generator().manual_seed(0)) + 0.2
    ends = (sizes.cumsum(0) / sizes.sum() * tokens).round().int().cuda()
    a, b = random(tokens, K), random(groups, N, K).mT
    label = f"bf16, {groups} groups"
    return Case(label, shape, lambda: kernels.grouped_matmul(a, b, ends), lambda: torch._grouped_mm(a, b, ends))


def four_bit(shape):
    """The peer has the same weights in bf16."""
    M, N, K = shape
    x, small = random(M, K), kernels.quantize_int4(random(N, K))
    dense = small.dequantize()
    return Case(
        "four-bit weight", shape, lambda: kernels.linear(x, small), lambda: torch.nn.functional.linear(x, dense)
    )


def cases(subject, seed=2, tune=False):
    """The rows of a subject, each as a function and its arguments. A model's weights are column-major."""
    if subject in ("few_rows", "many_rows", "any_shape"):
        shapes = gemm_shapes.shapes(getattr(gemm_shapes, subject), 30, seed)
        return [(bf16, shape, subject != "any_shape" or index % 2 == 0, tune) for index, shape in enumerate(shapes)]
    fixed = {
        "table": [(bf16, shape, order, tune) for shape in TABLE for order in (False, True)],
        "fp8": [(fp8, (size,) * 3, fast) for size in (4096, 8192) for fast in (False, True)],
        "block_scaled": [
            (block_scaled, shape)
            for shape in [(4096, 7168, 16384), (4096, 24576, 1536), (4096, 4096, 7168), (128, 7168, 16384)]
        ],
        "grouped": [
            (grouped, 8, (16384, 14336, 4096)),
            (grouped, 64, (32768, 1536, 2048)),
            (grouped, 128, (2048, 1536, 2048)),
        ],
        "four_bit": [(four_bit, (M, 28672, 8192)) for M in (1, 16, 64, 256, 2048)],
    }
    return fixed.get(subject) or [(bf16, tuple(map(int, subject.split("x"))), order, tune) for order in (False, True)]


def measure(case, **timing):
    """Prints a row of the table, and returns how many times faster ours is."""
    expected = case.theirs().float()
    error = (case.ours() - expected).norm() / expected.norm()
    assert error < 5e-3, f"{case.label} {case.shape}: the relative error is {error}"
    ours, theirs = compare({"ours": case.ours, "theirs": case.theirs}, **timing).values()
    shape = "×".join(map(str, case.shape))
    print(f"| {shape} | {case.label} | {1000 * ours:.1f} | {1000 * theirs:.1f} | {theirs / ours:.3f} |", flush=True)
    return theirs / ours


def host():
    """Prints the host's time for a call whose operands and result are at new addresses."""
    operands = [(random(16, 2048), random(512, 2048), random(512)) for _ in range(300)]
    pairs = {
        "matmul": (kernels.matmul, torch.mm, [(x, weight.T) for x, weight, _ in operands]),
        "linear": (kernels.linear, torch.nn.functional.linear, operands),
    }

    def microseconds(function, calls):
        torch.cuda.synchronize()
        began = time.perf_counter()
        results = [function(*arguments) for arguments in calls]
        return (time.perf_counter() - began) / len(results) * 1e6

    for name, (ours, theirs, calls) in pairs.items():
        turns = [(microseconds(ours, calls), microseconds(theirs, calls)) for _ in range(10)][1:]
        times = [statistics.median(column) for column in zip(*turns)]
        print(f"{name}: {times[0]:.1f} µs on the host, which is {times[0] / times[1]:.2f} times torch's {times[1]:.1f}")


def main():
    subjects = ["few_rows", "many_rows", "any_shape", "table", "fp8", "block_scaled", "grouped", "four_bit", "host"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", default=subjects)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("error", gluon.PerformanceWarning)  # a spill, or a serialised wgmma
    torch.manual_seed(0)
    for subject in options.subjects:
        print(f"\n{subject} on {card()}\n")
        if subject == "host":
            host()
            continue
        print("| M×N×K | Operands | gluonlite, µs | Peer, µs | Ratio |\n|---|---|---|---|---|")
        rows = cases(subject, options.seed, options.tune)
        ratios = [measure(make(*arguments), pause_s=PAUSES_S.get(subject, 0.05)) for make, *arguments in rows]
        print(f"\nThe geometric mean is {statistics.geometric_mean(ratios):.3f}, and the least is {min(ratios):.3f}.")


if __name__ == "__main__":
    main()
