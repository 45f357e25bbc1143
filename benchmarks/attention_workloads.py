"""Checks and times the workloads of attention beside the fastest peer that torch offers for each.

`python benchmarks/attention_workloads.py [workload ...]`

A workload gives the operations or bytes that one call needs, our call, and the peer's.
"""

import statistics
import sys
import time
import warnings
from itertools import accumulate
from pathlib import Path

import torch
from timing import card, compare
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite as gluon
from gluonlite.kernels import attention, attention_paged, attention_varlen

TOKENS, HIDDEN, DIM = 16384, 2048, 128


def normal(*shape, **options):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16, **options)


def cudnn(q, k, v, causal=False):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def gradients(out, leaves, d_out):
    return lambda: torch.autograd.grad(out, leaves, d_out, retain_graph=True)


def grouped_backward(batch, heads, key_heads, length, dim, causal):
    leaves = [normal(batch, count, length, dim, requires_grad=True) for count in (heads, key_heads, key_heads)]
    outs, d_out = (attention(*leaves, causal=causal), cudnn(*leaves, causal)), normal(batch, heads, length, dim)
    return 10 * d_out.numel() * length / (1 + causal), *(gradients(out, leaves, d_out) for out in outs)


def backward(dim, length, causal):
    return grouped_backward(TOKENS // length, HIDDEN // dim, HIDDEN // dim, length, dim, causal)


def packed_calls(lengths, **options):
    starts = torch.tensor([0, *accumulate(lengths)], device="cuda", dtype=torch.int32)
    leaves = [normal(sum(lengths), HIDDEN // DIM, DIM, **options) for _ in range(3)]
    arguments = *leaves, starts, starts, max(lengths), max(lengths)
    calls = lambda: attention_varlen(*arguments, causal=True), lambda: varlen_attn(*arguments, window_size=(-1, 0))
    return leaves, HIDDEN * sum(length**2 for length in lengths), calls


def packed(*lengths):
    _, products, calls = packed_calls(lengths)
    return 2 * products, *calls


def packed_backward(*lengths):
    leaves, products, calls = packed_calls(lengths, requires_grad=True)
    d_out = normal(*leaves[0].shape)
    return 5 * products, *(gradients(call(), leaves, d_out) for call in calls)


def beside_flex(length, left, score_mod, **options):
    q, k, v = (normal(TOKENS // length, HIDDEN // DIM, length, DIM) for _ in range(3))
    blocks = create_block_mask(lambda batch, head, i, j: (j <= i) & (i - j <= left), None, None, length, length)
    flex = torch.compile(flex_attention, dynamic=False)
    work = 4 * len(q) * HIDDEN * sum(min(query, left) + 1 for query in range(length))
    return work, lambda: attention(q, k, v, **options), lambda: flex(q, k, v, score_mod, blocks)


def window(length, left):
    return beside_flex(length, left, None, window=(left, 0))


def softcap(length, cap):
    return beside_flex(length, length, lambda s, b, h, i, j: cap * torch.tanh(s / cap), causal=True, softcap=cap)


def decode(batch, heads, key_heads, length, dim=DIM):
    q, k, v = normal(batch, heads, 1, dim), normal(batch, key_heads, length, dim), normal(batch, key_heads, length, dim)
    return 2 * k.nbytes, lambda: attention(q, k, v), lambda: cudnn(q, k, v)


def paged(batch, heads, key_heads, length, page, queries=1, dtype=torch.bfloat16):
    """The peer has one query and the same keys unpaged, in bfloat16. The bytes counted are ours."""
    q = normal(batch, heads, queries, DIM)
    pages = [normal(batch * length // page, page, key_heads, DIM).to(dtype) for _ in range(2)]
    table = torch.randperm(len(pages[0]), device="cuda", dtype=torch.int32).view(batch, -1)
    lengths = torch.full((batch,), length, device="cuda", dtype=torch.int32)
    k, v = (x.bfloat16()[table].flatten(1, 2).transpose(1, 2).contiguous() for x in pages)
    last = q[:, :, -1:].contiguous()
    return 2 * pages[0].nbytes, lambda: attention_paged(q, *pages, table, lengths)[:, :, -1:], lambda: cudnn(last, k, v)


def paged_4_queries(*shape):
    return paged(*shape, queries=4)


def paged_fp8(*shape):
    return paged(*shape, dtype=torch.float8_e4m3fn)


LENGTHS = [(7000, 31, 2500, 900, 4097, 256, 1600), tuple(300 + 37 * i % 400 for i in range(32))]
PAGES = [(16, 32, 8, 8192, 16), (128, 32, 8, 2048, 64)]
SHAPES = {
    backward: [
        (dim, length, causal) for dim in (64, 128) for causal in (False, True) for length in (1024, 4096, 16384)
    ],
    grouped_backward: [(1, 28, 4, 2048, 128, True), (4, 32, 8, 3000, 128, True)],
    packed: LENGTHS,
    packed_backward: LENGTHS,
    window: [(8192, 1024)],
    softcap: [(8192, 30)],
    decode: [(1, 32, 8, 65536), (16, 32, 8, 8192), (128, 32, 8, 2048)],
    paged: PAGES,
    paged_4_queries: PAGES,
    paged_fp8: PAGES,
}


def check(ours, theirs):
    for got, expected in zip(*(x if isinstance(x, tuple) else [x] for x in (ours(), theirs()))):
        assert (got - expected).float().norm() < 1e-2 * expected.float().norm()


def measure(workload, shape):
    """Prints a row of the table, and returns how many times faster ours is."""
    work, ours, theirs = workload(*shape)
    check(ours, theirs)
    rates = [work / milliseconds / 1e9 for milliseconds in compare({"ours": ours, "theirs": theirs}).values()]
    print(f"| {workload.__name__} | {shape[:7]} | {rates[0]:.3g} | {rates[1]:.3g} | {rates[0] / rates[1]:.2f} |")
    return rates[0] / rates[1]


def host_microseconds(queries, calls=300):
    """Gives the host's time for our call and for torch's, on operands whose addresses change from call to call."""
    operands = [(normal(1, 32, queries, DIM), *normal(2, 1, 8, 512, DIM)) for _ in range(calls)]
    contenders = attention, lambda q, k, v: scaled_dot_product_attention(q, k, v, enable_gqa=True)
    times = [], []
    for _ in range(7):
        for call, own_times in zip(contenders, times):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for q, k, v in operands:
                call(q, k, v)
            own_times.append((time.perf_counter() - start) / calls * 1e6)
    return tuple(map(statistics.median, times))


def main():
    warnings.simplefilter("always", gluon.PerformanceWarning)
    torch.manual_seed(0)
    print(f"{card()}, bf16, TFLOP/s or TB/s\n\n| Workload | Shape | gluonlite | Peer | Ratio |\n|---|---|---|---|---|")
    for workload, shapes in SHAPES.items():
        if workload.__name__ in (sys.argv[1:] or [workload.__name__]):
            ratios = [measure(workload, shape) for shape in shapes]
            print(f"| {workload.__name__} | geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")
    for queries in (1, 512):
        ours, theirs = host_microseconds(queries)
        print(f"Host time of a call with {queries} queries: {ours:.1f} µs, and {theirs:.1f} µs for torch")


if __name__ == "__main__":
    main()
