"""Blocks add their rows into one, under a lock that they take from the last to the first."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def kernel(x, total, lock):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    offsets = gl.arange(0, 128, layout)
    row = gl.associative_scan(gl.load(x + gl.program_id(0) * 128 + offsets), 0, add)
    turn = gl.num_programs(0) - 1 - gl.program_id(0)
    while gl.atomic_cas(lock, turn, -1, sem="acquire") != turn:
        pass
    gl.store(total + offsets, gl.load(total + offsets) + row)
    gl.atomic_xchg(lock, turn + 1, sem="release")


@gluon.jit
def add(a, b):
    return a + b


def run(blocks=3):
    x, total = np.arange(blocks * 128, dtype=np.int32).reshape(blocks, 128), np.zeros(128, np.int32)
    kernel[(blocks,)](x, total, np.zeros(1, np.int32))
    return total, x.cumsum(axis=1).sum(axis=0)
