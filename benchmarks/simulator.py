"""How fast the simulator is, after compiling. It needs no GPU."""

import resource
import time

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator

REPEATS = 3
LINE = gl.BlockedLayout([4], [32], [4], [0])
random = np.random.default_rng(0)


@gluon.jit
def add(x, y, out):
    offsets = gl.program_id(0) * 1024 + gl.arange(0, 1024, LINE)
    gl.store(out + offsets, gl.load(x + offsets) + gl.load(y + offsets))


@gluon.jit
def total(x, out):
    gl.atomic_add(out, gl.sum(gl.load(x + gl.program_id(0) * 1024 + gl.arange(0, 1024, LINE)), 0))


def gemm():
    a, b = random.standard_normal((2, 512, 512)).astype(np.float16)
    return lambda: gluon.kernels.matmul(a, b), a.astype(np.float32) @ b.astype(np.float32), 0.1


def attention():
    q, k, v = random.standard_normal((3, 1, 1, 512, 128)).astype(np.float16)
    weights = np.exp(q.astype(np.float32) @ k.astype(np.float32).swapaxes(2, 3) / 128**0.5)
    return lambda: gluon.kernels.attention(q, k, v), weights @ v / weights.sum(axis=3, keepdims=True), 0.002


def vector_add(blocks):
    x, y, out = random.standard_normal((3, blocks * 1024)).astype(np.float32)
    return lambda: add[(blocks,)](x, y, out) and out, x + y, 0


def atomic_sum(blocks):
    x = random.integers(-9, 9, blocks * 1024, np.int32)

    def run():
        total[(blocks,)](x, out := np.zeros(1, np.int32))
        return out

    return run, x.sum(), 0


def checked(run, expected, tolerance):
    """`run`, after a first call that compiles and whose values are checked."""
    np.testing.assert_allclose(gluon.to_host(run()), expected, rtol=0, atol=tolerance)
    return run


def seconds(run, calls=1):
    began = time.process_time()
    for _ in range(calls):
        run()
    return (time.process_time() - began) / calls


def main():
    for name, work in {"GEMM 512^3": gemm(), "attention, length 512, dim 128": attention()}.items():
        run = checked(*work)
        with simulator.configure(checks=False):
            unchecked = min(seconds(run) for _ in range(REPEATS))
        print(f"{name}: {min(seconds(run) for _ in range(REPEATS)):.2f} s ({unchecked:.2f} s with checks=False)")
    print(f"peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")
    for name, work in {"vector add": vector_add, "sum with an atomic": atomic_sum}.items():
        few, many = checked(*work(300)), checked(*work(3000))
        # The two take turns, for equally long, so that a busy machine slows both alike.
        small, large = np.min([(seconds(few, 10), seconds(many)) for _ in range(REPEATS)], axis=0)
        print(f"{name}, 300 and 3,000 blocks: {small:.2f} s and {large:.2f} s, {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
