"""`st.async`: stores to any CTA's shared memory, whose bytes count on an mbarrier in that CTA."""

from __future__ import annotations

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, ops
from gluonlite.lowering.cluster_tile import cluster_tile_of
from gluonlite.lowering.context import Context, linear_of
from gluonlite.nvidia.lowering.ptx import lowers, ptx
from gluonlite.nvidia.lowering.sync import barrier_address

_NAME = "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"


@lowers(ops.async_store)
def _async_store(cx: Context, op: Op) -> None:
    code, value, linear = cx.code, op["value"], linear_of(op["value"].type)
    tile = cluster_tile_of(cx, op["destination"], linear)
    access = tile.plan(linear, sorted(cx[value]), matrix=False)
    size = len(access.steps[0][1]) * tile.element_bytes
    if size < 4:
        raise CompilationError(
            "async_store moves 4, 8 or 16 bytes at a time",
            cause=f"only {size} of a thread's are consecutive in {op['destination'].type.layout!r}",
            fix=f"give each thread {4 // tile.element_bytes} or more neighbours, in the shared layout's order",
        )
    own = tile.by_thread(access.thread_offsets + access.block_offsets)
    # Every store counts its bytes, so even lanes that hold the same element must not both make it.
    with code.only_if(code.all_of(cx.owns(value.type, in_each_cta=True), tile.writes)):
        for first, keys in access.steps:
            words = code.pack([cx[value][key] for key in keys])
            form = f".v{len(words)}.b32 [{{}}], {{{{{{}}}}}}, [{{}}]" if size > 4 else ".b32 [{}], {}, [{}]"
            for offset in own.each_copy(first):
                mbarrier = cx.hardware.address_in_cta(barrier_address(cx, op["barrier"]), own.rank(offset))
                ptx(code, _NAME + form, own.address(offset), words, mbarrier)
