"""Counts with atomic increments of bins in scratch memory."""

from __future__ import annotations

from gluonlite.ir import Op, ops
from gluonlite.layouts import gf2
from gluonlite.layouts.algebra.spread import replica_ctas
from gluonlite.lowering.cluster_tile import ClusterTile
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_types import I32
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.shared_tile import RANK_SHIFT, SharedTile


def _counting_ctas(op: Op) -> int:
    """Returns a mask of the bits of a CTA's rank that split the input."""
    linear = linear_of(op["x"].type)
    return linear.size("block") - 1 & ~replica_ctas(linear)


def _bins(hardware: Hardware, op: Op) -> Scratch:
    return Scratch(4 << linear_of(op.result.type).bits, cluster=_counting_ctas(op) != 0)


def _total_of_ctas(cx: Context, op: Op, bins: SharedTile) -> Registers:
    """Adds up the bins of the CTAs that counted different parts of the input."""
    code, type, rank, splits = cx.code, op.result.type, cx.hardware.cta_rank(), _counting_ctas(op)
    totals = dict.fromkeys(keys_of(type), code.i32(0))
    cx.barrier(cluster=True)
    for step in gf2.combinations(unit for unit in gf2.units(splits.bit_length()) if unit & splits):
        other = bins.moved(code.shift(code.flip(rank, step), RANK_SHIFT), cx.kernel.options.num_ctas - 1 << RANK_SHIFT)
        counts = ClusterTile(**vars(other)).load(linear_of(type), keys_of(type), I32)
        totals = {key: code.op("add", total, counts[key]) for key, total in totals.items()}
    cx.barrier(cluster=True)  # no CTA may reuse its bins, or exit, while another reads them
    return totals


@lowers(ops.histogram, scratch=_bins)
def _histogram(cx: Context, op: Op) -> Registers:
    code, type, base = cx.code, op.result.type, cx.address_of(op)

    (bins,), threads = type.shape, cx.threads
    for first in range(0, bins, threads):
        inside = code.below(cx.thread, bins - first) if bins - first < threads else None
        cx.hardware.store_shared(code.plus(code.plus(base, code.times(cx.thread, 4)), 4 * first), [code.i32(0)], inside)
    cx.barrier()
    owner = cx.owns(op["x"].type, in_each_cta=True)
    for key, value in cx[op["x"]].items():
        counts = code.all_of(owner, op["mask"] and cx[op["mask"]][key], code.below(value, bins))
        cx.hardware.increment_shared(code.plus(base, code.times(value, 4)), counts)
    counted = SharedTile.dense(cx, base, 4, cx.memory.scratch[op].size_bytes)
    if cx.memory.exchanges_in_cluster(op):
        return _total_of_ctas(cx, op, counted)
    cx.barrier()
    return counted.load(linear_of(type), keys_of(type), I32)
