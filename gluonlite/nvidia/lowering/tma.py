"""TMA and plain bulk copies."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from gluonlite.core.errors import CompilationError, UnsupportedError
from gluonlite.ir import DescriptorType, Op, Value, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_builder import Number, Predicate
from gluonlite.lowering.llvm_types import I16, I64
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering.ptx import elected, l2_hint, lowers, ptx
from gluonlite.nvidia.lowering.sync import barrier_address, leader
from gluonlite.nvidia.swizzle import swizzle
from gluonlite.nvidia.tma_box import Box, box_for


def _completes(cx: Context, leaves_cta: bool) -> str:
    """Returns a load's state spaces, and how it ends. On sm_120a, ptxas makes a call of one that names the cluster."""
    space = "cluster" if leaves_cta or "tma.shared::cta" not in cx.target.features else "cta"
    return f"shared::{space}.global.mbarrier::complete_tx::bytes"


def sharing_bits(block_columns: Sequence[int]) -> list[int]:
    """Returns the bits of a CTA's rank in which CTAs with the same part of a tile differ."""
    return [1 << bit for bit, column in enumerate(block_columns) if not column]


def receivers(cx: Context, sharing: Sequence[int]) -> Any:
    """Returns the mask of a multicast to the CTAs whose ranks differ from this one's only in the bits `sharing`."""
    code = cx.code
    lowest = code.i32(code.bits(cx.hardware.cta_rank(), cx.kernel.options.num_ctas - 1 - sum(sharing)))
    mask = code.op("shl", code.i32(sum(1 << block for block in gf2.combinations(sharing))), lowest)
    return code.op("trunc", mask, I16)


def signalled(cx: Context, op: Op) -> tuple[str, Number]:
    """Returns the modifier and the address by which a load signals its mbarrier. A pair's is in its even CTA."""
    address = barrier_address(cx, op["barrier"])
    if not ops.sharing_mask(op["barrier"].type):
        return "", address
    return ".cta_group::2", cx.hardware.address_in_cta(address, cx.code.bits(cx.hardware.cta_rank(), ~1))


def check_fit(buffer: Value, block: DescriptorType, tile: SharedTile, box: Box, fits_otherwise: bool) -> None:
    """Refuses a buffer that does not have each `box` of the descriptor's `block` where TMA puts it."""
    known, unknown = tile.origin_parts

    def byte_at(index: Sequence[int]) -> int:
        number = 0
        for extent, at in zip(block.shape, index):
            number = number << (extent - 1).bit_length() | at
        return tile.byte_of(known ^ tile.offset(number))

    if (
        not fits_otherwise
        or not box.fits(byte_at, tile.element_bytes)
        or any(step % 128 or swizzle(step, box.swizzle_bytes) != step for step in map(tile.byte_of, unknown))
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


def check_padding(cx: Context, op: Op, box: Box) -> None:
    """Refuses a copy of padded fp4 unless it is a load, on a chip whose tensor cores read that."""
    if box.is_padded and ("tcgen05" not in cx.target.features or "destination" not in op.inputs):
        raise UnsupportedError(
            f"TMA cannot make this copy of padded fp4 on {cx.target.name}",
            cause="only a load can pad, and only on a chip with tensor memory",
            fix="use a layout without `fp4_padded`",
        )


def _boxes(cx: Context, op: Op, buffer: Value, shared_out: bool) -> Iterator[tuple[Number, list[Any], Predicate]]:
    """Yields each instruction's shared address, its coordinates from the fastest, and whether this CTA issues it."""
    code, block, tile = cx.code, op["descriptor"].type, SharedTile.of(cx, buffer)
    box = box_for(block.shape, block.element, block.layout, im2col=op.declaration is ops.tma_load_im2col)
    linear = block.layout.to_linear(block.shape)
    splits = tuple(gf2.apply(ops.view_columns(buffer.type), column) for column in linear.columns("block"))
    check_fit(buffer, block, tile, box, splits == buffer.type.placement.block_columns)
    check_padding(cx, op, box)
    own = cx.hardware.cta_rank()
    # A block in im2col mode has fewer dimensions than coordinates, but it is only ever cut along the last of both.
    leading = [cx.code.i32(cx.number(coordinate)) for coordinate in op["coordinates"][: -block.rank]]
    starts = [
        code.plus(cx.number(coordinate), code.linear([basis[dim] for basis in linear.bases["block"]], own))
        for dim, coordinate in enumerate(op["coordinates"][-block.rank :])
    ]
    sharers = gf2.combinations(sharing_bits(linear.columns("block")) if shared_out else [])
    for index, origin in enumerate(box.origins()):
        coordinates = [code.i32(code.plus(start, offset)) for start, offset in zip(starts, origin)]
        issues = code.equal(code.bits(own, sharers[-1]), sharers[index % len(sharers)])
        coordinates[-1] = code.shift(coordinates[-1], box.is_padded)
        yield tile.address(tile.offset(linear.flatten(origin))), (leading + coordinates)[::-1], issues


def tensor_map(cx: Context, op: Op) -> Any:
    return cx.code.op("ptrtoint", cx.scalar(op["descriptor"]), I64)


def _copy(cx: Context, op: Op, name: str, template: str, operands: Sequence[Any], when: Predicate) -> None:
    """Emits one copy instruction, with the op's L2 policy if it has one."""
    hint, policy = l2_hint(cx.code, op["eviction"])
    ptx(cx.code, f"{name}{hint} {template}", *operands, then=policy, when=when)


@lowers(ops.tma_load, ops.tma_load_im2col)
def _load(cx: Context, op: Op) -> None:
    code, sharing = cx.code, sharing_bits(op["destination"].type.placement.block_columns) if op["multicast"] else []
    leaves_cta = bool(sharing or ops.sharing_mask(op["barrier"].type))
    name = f"cp.async.bulk.tensor.{len(op['coordinates'])}d.{_completes(cx, leaves_cta)}"
    template = "[{}], [{}, {{{}}}], [{}]"
    extra: list[Any] = []
    if op.declaration is ops.tma_load_im2col:
        name, template = name.replace(".mbarrier", ".im2col.mbarrier"), template + ", {{{}}}"
        extra.append([cx.scalar(offset) for offset in reversed(op["offsets"])])
    if sharing:
        name, template = name + ".multicast::cluster", template + ", {}"
        extra.append(receivers(cx, sharing))
    with code.only_if(leader(cx, op["predicate"])):
        for address, coordinates, issues in _boxes(cx, op, op["destination"], bool(sharing)):
            descriptor, (group, barrier) = tensor_map(cx, op), signalled(cx, op)
            _copy(cx, op, name + group, template, [address, descriptor, coordinates, barrier, *extra], issues)


def _commit_in_other_warps(cx: Context) -> None:
    """A wait counts a thread's own groups. If the kernel scatters, every warp has some, and must count each store."""
    if any(op.declaration is ops.tma_scatter for op in cx.kernel.body.walk()):
        is_other = cx.code.all_of(cx.code.below(0, cx.warp), elected(cx.code))
        ptx(cx.code, "cp.async.bulk.commit_group", when=is_other)


@lowers(ops.tma_store)
def _store(cx: Context, op: Op) -> None:
    name = f"async.bulk.tensor.{len(op['coordinates'])}d.global.shared::cta"
    name = f"cp.reduce.{name}.{op['reduction']}.bulk_group" if op["reduction"] else f"cp.{name}.bulk_group"
    with cx.code.only_if(leader(cx)):
        for address, coordinates, issues in _boxes(cx, op, op["source"], shared_out=not cx.per_cta):
            _copy(cx, op, name, "[{}, {{{}}}], [{}]", [tensor_map(cx, op), coordinates, address], issues)
        ptx(cx.code, "cp.async.bulk.commit_group")
    _commit_in_other_warps(cx)


@lowers(ops.tma_store_wait)
def _store_wait(cx: Context, op: Op) -> None:
    """A thread that has committed no groups passes at once."""
    ptx(cx.code, "cp.async.bulk.wait_group{} {}", ".read" * op["read_only"], op["pending"])


def _whole(cx: Context, buffer: Value) -> tuple[Number, int]:
    return SharedTile.of(cx, buffer).address(), math.prod(buffer.type.shape) * buffer.type.element.itemsize


@lowers(ops.bulk_load)
def _bulk_load(cx: Context, op: Op) -> None:
    address, size = _whole(cx, op["destination"])
    operands = [address, cx.scalar(op["pointer"]), size, barrier_address(cx, op["barrier"])]
    name = f"cp.async.bulk.{_completes(cx, leaves_cta=False)}"
    _copy(cx, op, name, "[{}], [{}], {}, [{}]", operands, leader(cx, op["predicate"]))


def _bulk_store_name(op: Op) -> str:
    """Without a tensor map, the instruction must name the type that it reduces. Only min and max care for the sign."""
    name, kind, element = "async.bulk.global.shared::cta.bulk_group", op["reduction"], op["source"].type.element
    if not kind:
        return f"cp.{name}"
    if element.is_floating():
        type = ("noftz." if kind == "add" and element.itemsize == 2 else "") + element.name.replace("fp", "f")
    else:
        letter = "b" if kind in ("and", "or", "xor") else "s" if op["signed"] and kind != "add" else "u"
        type = f"{letter}{element.int_bitwidth}"
    return f"cp.reduce.{name}.{kind}.{type}"


@lowers(ops.bulk_store)
def _bulk_store(cx: Context, op: Op) -> None:
    first_cta = None if cx.per_cta else cx.code.equal(cx.hardware.cta_rank(), 0)
    with cx.code.only_if(leader(cx)):
        operands = [cx.scalar(op["pointer"]), *_whole(cx, op["source"])]
        _copy(cx, op, _bulk_store_name(op), "[{}], [{}], {}", operands, first_cta)
        ptx(cx.code, "cp.async.bulk.commit_group")
    _commit_in_other_warps(cx)


@lowers(ops.prefetch_descriptor)
def _prefetch(cx: Context, op: Op) -> None:
    ptx(cx.code, "prefetch.tensormap [{}]", tensor_map(cx, op), when=leader(cx))
