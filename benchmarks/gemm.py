"""Checks `kernels.matmul`, then times it beside cuBLAS. `python benchmarks/gemm.py [MxNxK ...]`"""

import statistics
import sys
import warnings
from pathlib import Path

import torch
from timing import card, compare

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite as gluon

SHAPES = [
    *[(size,) * 3 for size in (1024, 2048, 4096, 8192)],
    (8192, 8192, 1024),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (128, 8192, 8192),
    (5000, 3000, 2008),
]
FP8_SHAPES = [(4096,) * 3, (8192,) * 3]


def measure(label, shape, exact, out, ours, theirs):
    """Prints a row of the table, and returns how many times faster ours is."""
    for run in (ours, theirs):
        out.fill_(float("nan"))
        run()
        error = (out - exact).norm() / exact.norm()
        assert error < 4e-3, f"{label} {shape}: the relative error is {error}"
    times = compare({"ours": ours, "theirs": theirs})
    rates = [2 * shape[0] * shape[1] * shape[2] / time / 1e9 for time in times.values()]
    print(f"| {'×'.join(map(str, shape))} | {label} | {rates[0]:.0f} | {rates[1]:.0f} | {rates[0] / rates[1]:.3f} |")
    return rates[0] / rates[1]


def bf16(shape, column_major):
    M, N, K = shape
    a, b, out = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in [(M, K), (K, N), (M, N)])
    b = b.T.contiguous().T if column_major else b
    return measure(
        f"bf16, B {'column' if column_major else 'row'}-major",
        *(shape, a.float() @ b.float(), out),
        lambda: gluon.kernels.matmul(a, b, out=out),
        lambda: torch.matmul(a, b, out=out),
    )


def fp8(shape, fast):
    M, N, K = shape
    a, b = (torch.randn(rows, K, device="cuda").to(torch.float8_e4m3fn) for rows in (M, N))
    out, scale = torch.empty(M, N, device="cuda", dtype=torch.bfloat16), torch.tensor(0.5, device="cuda")
    return measure(
        f"fp8, {'fast' if fast else 'float32'} accumulation",
        *(shape, a.float() @ b.float().T / 4, out),
        lambda: gluon.kernels.matmul(a, b.T, out=out, scale_a=scale, scale_b=scale, fast_accum=fast),
        lambda: torch._scaled_mm(a, b.T, scale, scale, out_dtype=out.dtype, use_fast_accum=fast, out=out),
    )


def main():
    warnings.simplefilter("error", gluon.PerformanceWarning)  # a spill, or a serialised wgmma
    torch.manual_seed(0)
    chosen = [tuple(map(int, argument.split("x"))) for argument in sys.argv[1:]]
    print(f"{card()}, TFLOP/s\n\n| M×N×K | Operands | gluonlite | cuBLAS | Ratio |\n|---|---|---|---|---|")
    ratios = [bf16(shape, column_major) for shape in chosen or SHAPES for column_major in (False, True)]
    for shape in [] if chosen else FP8_SHAPES:
        for fast in (False, True):
            fp8(shape, fast)
    print(f"\nbf16: geometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
