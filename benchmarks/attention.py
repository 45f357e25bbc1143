"""Checks `kernels.attention`, then times it beside cuDNN. `python benchmarks/attention.py [length ...]`"""

import statistics
import sys
import warnings
from pathlib import Path

import torch
from timing import card, compare
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite as gluon

TOKENS, HIDDEN = 16384, 2048


def cudnn(q, k, v, causal):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=causal)


def check(q, k, v, causal):
    """Every head is compared with cuDNN, and the last with float64."""
    ours, theirs = gluon.kernels.attention(q, k, v, causal=causal), cudnn(q, k, v, causal)
    assert (ours - theirs).float().norm() < 5e-3 * theirs.float().norm()
    exact = scaled_dot_product_attention(*(x[-1:, -1:].double() for x in (q, k, v)), is_causal=causal)
    assert (ours[-1:, -1:] - exact).norm() <= 2 * (theirs[-1:, -1:] - exact).norm()


def measure(dim, length, causal):
    """Prints a row of the table, and returns how many times faster ours is."""
    shape = (TOKENS // length, HIDDEN // dim, length, dim)
    q, k, v = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    check(q, k, v, causal)
    times = compare(
        {"ours": lambda: gluon.kernels.attention(q, k, v, causal=causal), "theirs": lambda: cudnn(q, k, v, causal)}
    )
    rates = [4 * q.numel() * length / (1 + causal) / time / 1e9 for time in times.values()]
    case = f"{dim} | {length} | {'yes' if causal else 'no'}"
    print(f"| {case} | {rates[0]:.0f} | {rates[1]:.0f} | {rates[0] / rates[1]:.3f} |")
    return rates[0] / rates[1]


def main():
    warnings.simplefilter("error", gluon.PerformanceWarning)  # a spill, or a serialised wgmma
    torch.manual_seed(0)
    lengths = list(map(int, sys.argv[1:])) or [1024, 4096, 16384]
    print(
        f"{card()}, bf16, TFLOP/s\n\n| Dim | Length | Causal | gluonlite | cuDNN | Ratio |\n|---|---|---|---|---|---|"
    )
    ratios = [measure(dim, length, causal) for dim in (64, 128) for causal in (False, True) for length in lengths]
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


if __name__ == "__main__":
    main()
