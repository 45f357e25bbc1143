"""Tells mbarriers when the tensor cores are done."""

from __future__ import annotations

from gluonlite.ir import Op, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_types import I16
from gluonlite.nvidia.lowering.blackwell.instructions import issuing
from gluonlite.nvidia.lowering.ptx import lowers, ptx
from gluonlite.nvidia.lowering.sync import barrier_address


@lowers(ops.tcgen05_commit)
def _commit(cx: Context, op: Op) -> None:
    """The receivers of a group are a fixed pattern of bits, shifted to the group's lowest rank."""
    code, count, receivers = cx.code, cx.kernel.options.num_ctas, None
    for mask in sorted({mask | op["pair"] for mask in op["groups_of_ctas"] or (0,)} - {0}):
        pattern = sum(1 << rank for rank in gf2.span(bit & mask for bit in gf2.units(count.bit_length())))
        own = code.op("shl", code.i32(pattern), code.i32(code.bits(cx.hardware.cta_rank(), count - 1 - mask)))
        receivers = own if receivers is None else code.op("or_", receivers, own)
    multicast = [] if receivers is None else [code.op("trunc", receivers, I16)]
    with issuing(cx, op, op["predicate"]) as group:
        name = f"tcgen05.commit.{group}.mbarrier::arrive::one.shared::cluster{'.multicast::cluster' * len(multicast)}"
        ptx(code, "{}.b64 [{}]", name, barrier_address(cx, op["barrier"]), then=multicast)
