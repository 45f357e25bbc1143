"""What a timeline costs the library's kernels, and how much of their time it spans. It needs a GPU and torch."""

import statistics
import time
from functools import partial

import torch

import gluonlite as gluon

ROUNDS = 7


def operand(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def cases():
    """Yields the name of each call, the call, and the array that it fills."""
    for size in (2048, 4096, 8192):
        a, out = operand(size, size), operand(size, size)
        yield f"matmul {size}^3", partial(gluon.kernels.matmul, a, a.T, out=out), out
    for dim, causal in ((128, False), (128, True), (64, False)):
        q, out = operand(1, 32, 4096, dim), operand(1, 32, 4096, dim)
        name = f"attention 32 x 4096 x {dim}" + " causal" * causal
        yield name, partial(gluon.kernels.attention, q, q, q, causal=causal, out=out), out


@gluon.jit
def nothing(unused):
    pass


def all_microseconds(run):
    time.sleep(0.02)  # A hot GPU slows down.
    return [1000 * own for own in gluon.testing.do_bench(run, warmup=1, rep=5, return_mode="all")]


def measure(run, out):
    """Returns the median times without and with a timeline, the share of the latter that it spans, and the timeline."""
    run()
    expected = out.clone()
    plain, timed, spanned = [], [], []
    for _ in range(ROUNDS):
        plain.append(statistics.median(all_microseconds(run)))
        with gluon.timeline(launches=3) as timeline:
            times = all_microseconds(run)
        timed.append(statistics.median(times))
        # A GPU's speed drifts within a round, so each launch is set against its own time.
        spanned.append(statistics.median(x.microseconds / own for x, own in zip(timeline.launches[::-1], times[::-1])))
    assert torch.equal(out, expected)
    return *map(statistics.median, (plain, timed, spanned)), timeline


def main():
    launch = statistics.median(all_microseconds(partial(nothing[(1,)], operand(1))))
    print(f"An empty kernel takes {launch:.1f} µs. The second share leaves that out of the time.")
    print(f"{gluon.device_info().name:34}{'plain µs':>10}{'timed µs':>10}{'cost':>8}{'spanned':>18}  notes")
    for name, run, out in cases():
        plain, timed, spanned, timeline = measure(run, out)
        notes = " ".join(timeline.launches[-1].notes)
        shares = f"{spanned:9.0%}{spanned * timed / (timed - launch):9.0%}"
        print(f"{name:34}{plain:10.0f}{timed:10.0f}{timed / plain - 1:8.1%}{shares}  {notes}", flush=True)
    print(timeline)


if __name__ == "__main__":
    main()
