"""Counts with atomic increments of bins in scratch memory."""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.core.errors import UnsupportedError
from gluonlite.ir import Op, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_types import I32
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.shared_tile import SharedTile


def _bins(hardware: Hardware, op: Op) -> Scratch:
    if gf2.rank(linear_of(op["x"].type).columns("register", "lane", "warp")) < linear_of(op["x"].type).bits:
        raise UnsupportedError(
            "cannot count across the blocks of a cluster",
            cause="the cga_layout splits the input of histogram",
            fix="give the input a cga_layout of zero bases, so that each block holds all of it",
        )
    return Scratch(4 << linear_of(op.result.type).bits)


@lowers(ops.histogram, scratch=_bins)
def _histogram(cx: Context, op: Op) -> Registers:
    code, type, base = cx.code, op.result.type, cx.address_of(op)

    def below(number: llvm.Value, limit: int) -> llvm.Value:
        return code.op("icmp_unsigned", "<", number, code.i32(limit))

    (bins,), threads = type.shape, cx.threads
    for first in range(0, bins, threads):
        inside = below(cx.thread, bins - first) if bins - first < threads else None
        cx.hardware.store_shared(code.plus(code.plus(base, code.times(cx.thread, 4)), 4 * first), [code.i32(0)], inside)
    cx.barrier()
    owner = cx.owns(op["x"].type, in_each_block=True)
    for key, value in cx[op["x"]].items():
        counts = code.all_of(owner, op["mask"] and cx[op["mask"]][key], below(value, bins))
        cx.hardware.increment_shared(code.plus(base, code.times(value, 4)), counts)
    cx.barrier()
    return SharedTile.dense(cx, base, 4, cx.memory.scratch[op].size_bytes).load(linear_of(type), keys_of(type), I32)
