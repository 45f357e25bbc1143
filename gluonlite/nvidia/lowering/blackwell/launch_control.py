"""Cluster launch control."""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.ir import Op, ops
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_types import I1, I32, I64
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering.ptx import lowers, ptx
from gluonlite.nvidia.lowering.sync import barrier_address, leader

_TRY_CANCEL = "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes{}.b128 [{}], [{}]"
# The ids in a refusal are undefined, so the instruction that reads them is skipped, and they keep their zeros.
_DECODE = (
    "{{ .reg .b128 answer; mov.b128 answer, {{{}}}; "
    "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 $0, answer; "
    "@$0 clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{$1, $2, $3, _}}, answer; }}"
)


@lowers(ops.clc_try_cancel)
def _try_cancel(cx: Context, op: Op) -> None:
    to_all = ".multicast::cluster::all" * (cx.kernel.options.num_ctas > 1)
    asks = cx.code.all_of(leader(cx), cx.code.equal(cx.hardware.cta_rank(), 0))
    addresses = SharedTile.of(cx, op["result"]).address(), barrier_address(cx, op["barrier"])
    ptx(cx.code, _TRY_CANCEL, to_all, *addresses, when=asks)


@lowers(ops.clc_load_result)
def _load_result(cx: Context, op: Op) -> list[llvm.Value]:
    """The answer numbers CTAs, and a program is a cluster of them along x."""
    code = cx.code
    halves = code.unpack(SharedTile.of(cx, op["source"]).get(0, 16), I64)
    canceled, x, y, z = ptx(code, _DECODE, halves, results=[I1, *[code.constant(I32, 0)] * 3])
    return [canceled, code.shift(x, 1 - cx.kernel.options.num_ctas.bit_length()), y, z]
