"""Atomics on shared memory, at the places that a scatter would write."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.ir import Op, ops
from gluonlite.ir.effects import Access
from gluonlite.lowering.cluster_tile import ClusterTile
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_builder import Predicate
from gluonlite.lowering.llvm_types import I1
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.atomics import atomic_scratch, once_each
from gluonlite.lowering.rules.debug import require
from gluonlite.lowering.rules.gather import indexed_places
from gluonlite.lowering.shared_tile import SharedTile


def _is_remote(op: Op) -> bool:
    return any(effect.remote for effect in op.effects_of(Access))


def _scratch(hardware: Hardware, op: Op) -> Scratch | None:
    return atomic_scratch(hardware, op, in_each_cta=not _is_remote(op))


def _require_indices_in_range(cx: Context, op: Op) -> None:
    code, extent, checks = cx.code, op["destination"].type.shape[op["axis"]], []
    for key, index in cx[op["indices"]].items():
        is_inside = code.op("icmp_unsigned", "<", index, code.i32(extent))
        checks.append(code.either(op["mask"] and cx[op["mask"]][key], is_inside, code.constant(I1, 1)))
    require(cx, code.all_of(*checks), f"the indices of this atomic must be from 0 to {extent - 1}")


@lowers(ops.shared_atomic, scratch=_scratch)
def _shared_atomic(cx: Context, op: Op) -> Registers:
    """Each CTA updates its own memory if it can. Otherwise one thread updates every copy of an element."""
    view, is_remote = op["destination"], _is_remote(op)
    tile = (
        ClusterTile.over(SharedTile.with_ranks(cx, view), view.type.spread, 0) if is_remote else SharedTile.of(cx, view)
    )
    places = {key: (own, offset) for key, own, offset in indexed_places(cx, tile, view, op)}
    _require_indices_in_range(cx, op)

    def access(keys: Sequence[int], mask: Predicate) -> list[llvm.Value]:
        (own, offset), value = places[keys[0]], cx[op["value"]][keys[0]]
        offsets = own.each_copy(offset) if isinstance(own, ClusterTile) else [offset]
        return [cx.hardware.atomic_shared(op, own.address(each), value, mask, is_remote) for each in offsets][:1]

    return once_each(cx, op, [[key] for key in places], access, in_each_cta=not is_remote)
