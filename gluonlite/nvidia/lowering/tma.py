"""TMA and plain bulk copies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, Value, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_builder import Number, Predicate
from gluonlite.lowering.llvm_types import I16, I64
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering.ptx import l2_hint, lowers, ptx
from gluonlite.nvidia.lowering.sync import barrier_address, leader
from gluonlite.nvidia.swizzle import swizzle
from gluonlite.nvidia.tma_box import box_for

_COMPLETES = "shared::cluster.global.mbarrier::complete_tx::bytes"


def _sharing_bits(op: Op) -> list[int]:
    """Returns the bits of a CTA's rank in which CTAs with the same part of the tile differ."""
    block = op["descriptor"].type
    return [1 << bit for bit, column in enumerate(block.layout.to_linear(block.shape).columns("block")) if not column]


def _boxes(cx: Context, op: Op, buffer: Value, shared_out: bool) -> Iterator[tuple[Number, list[Any], Predicate]]:
    """Yields each instruction's shared address, its coordinates from the fastest, and whether this CTA issues it."""
    code, block, tile = cx.code, op["descriptor"].type, SharedTile.of(cx, buffer)
    box, linear = box_for(block.shape, block.element, block.layout), block.layout.to_linear(block.shape)
    known, unknown = tile.origin_parts
    splits = tuple(gf2.apply(ops.view_columns(buffer.type), column) for column in linear.columns("block"))
    if (
        not box.fits(lambda index: tile.byte_of(known ^ tile.offset(linear.flatten(index))), tile.element_bytes)
        or any(step % 128 or swizzle(step, box.swizzle_bytes) != step for step in map(tile.byte_of, unknown))
        or splits != buffer.type.placement.block_columns
    ):
        raise CompilationError(
            f"{buffer.describe('the buffer')} is not laid out as the descriptor writes it",
            cause=f"the buffer has {buffer.type.layout!r}{'' if buffer.type.is_whole else ' and is sliced'}\n"
            f"the descriptor has {block.layout!r}; each box must also start on a multiple of 128 bytes",
            fix="allocate it with the descriptor's `block_shape` and `layout`",
        )
    if (
        buffer.type.placement.alignment < 128
        and buffer.type.placement.size_bytes % 128
        and buffer.op is not None
        and buffer.op.viewed is not None
    ):
        raise CompilationError(
            f"{buffer.describe('the buffer')} may not start on a multiple of 128 bytes, as TMA needs",
            cause=f"each stage takes {buffer.type.placement.size_bytes} bytes in {buffer.type.layout!r}",
            fix="use an NVMMASharedLayout, which pads its stages",
        )
    own = cx.hardware.block_in_cluster()
    starts = [
        code.plus(cx.number(coordinate), code.linear([basis[dim] for basis in linear.bases["block"]], own))
        for dim, coordinate in enumerate(op["coordinates"])
    ]
    sharers = gf2.combinations(_sharing_bits(op) if shared_out else [])
    for index, origin in enumerate(box.origins()):
        coordinates = [code.i32(code.plus(start, offset)) for start, offset in zip(starts, origin)]
        issues = code.equal(code.bits(own, sharers[-1]), sharers[index % len(sharers)])
        yield tile.address(tile.offset(linear.flatten(origin))), coordinates[::-1], issues


def _tensor_map(cx: Context, op: Op) -> Any:
    return cx.code.op("ptrtoint", cx.scalar(op["descriptor"]), I64)


def _copy(cx: Context, op: Op, name: str, template: str, operands: Sequence[Any], when: Predicate) -> None:
    """Emits one copy instruction, with the op's L2 policy if it has one."""
    hint, policy = l2_hint(cx.code, op["eviction"])
    ptx(cx.code, f"{name}{hint} {template}", *operands, then=policy, when=when)


@lowers(ops.tma_load)
def _load(cx: Context, op: Op) -> None:
    code, sharing = cx.code, _sharing_bits(op) if op["multicast"] else []
    name, template, extra = (
        f"cp.async.bulk.tensor.{len(op['coordinates'])}d.{_COMPLETES}",
        "[{}], [{}, {{{}}}], [{}]",
        [],
    )
    if sharing:
        lowest = code.i32(code.bits(cx.hardware.block_in_cluster(), cx.kernel.options.num_ctas - 1 - sum(sharing)))
        receivers = code.op("shl", code.i32(sum(1 << block for block in gf2.combinations(sharing))), lowest)
        name, template, extra = name + ".multicast::cluster", template + ", {}", [code.op("trunc", receivers, I16)]
    with code.only_if(leader(cx, op["predicate"])):
        for address, coordinates, issues in _boxes(cx, op, op["destination"], bool(sharing)):
            _copy(
                cx,
                op,
                name,
                template,
                [address, _tensor_map(cx, op), coordinates, barrier_address(cx, op["barrier"]), *extra],
                issues,
            )


@lowers(ops.tma_store)
def _store(cx: Context, op: Op) -> None:
    name = f"async.bulk.tensor.{len(op['coordinates'])}d.global.shared::cta"
    name = f"cp.reduce.{name}.{op['reduction']}.bulk_group" if op["reduction"] else f"cp.{name}.bulk_group"
    with cx.code.only_if(leader(cx)):
        for address, coordinates, issues in _boxes(cx, op, op["source"], shared_out=not cx.per_cta):
            _copy(cx, op, name, "[{}, {{{}}}], [{}]", [_tensor_map(cx, op), coordinates, address], issues)
        ptx(cx.code, "cp.async.bulk.commit_group")


@lowers(ops.tma_store_wait)
def _store_wait(cx: Context, op: Op) -> None:
    """Only the leader has groups, so the others pass at once."""
    ptx(cx.code, "cp.async.bulk.wait_group{} {}", ".read" * op["read_only"], op["pending"])


def _whole(cx: Context, buffer: Value) -> tuple[Number, int]:
    return SharedTile.of(cx, buffer).address(), math.prod(buffer.type.shape) * buffer.type.element.itemsize


@lowers(ops.bulk_load)
def _bulk_load(cx: Context, op: Op) -> None:
    address, size = _whole(cx, op["destination"])
    operands = [address, cx.scalar(op["pointer"]), size, barrier_address(cx, op["barrier"])]
    _copy(cx, op, f"cp.async.bulk.{_COMPLETES}", "[{}], [{}], {}, [{}]", operands, leader(cx, op["predicate"]))


@lowers(ops.bulk_store)
def _bulk_store(cx: Context, op: Op) -> None:
    first_block = None if cx.per_cta else cx.code.equal(cx.hardware.block_in_cluster(), 0)
    with cx.code.only_if(leader(cx)):
        operands = [cx.scalar(op["pointer"]), *_whole(cx, op["source"])]
        _copy(cx, op, "cp.async.bulk.global.shared::cta.bulk_group", "[{}], [{}], {}", operands, first_block)
        ptx(cx.code, "cp.async.bulk.commit_group")


@lowers(ops.prefetch_descriptor)
def _prefetch(cx: Context, op: Op) -> None:
    ptx(cx.code, "prefetch.tensormap [{}]", _tensor_map(cx, op), when=leader(cx))
