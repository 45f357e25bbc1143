"""Tensor maps made on the device: filled in in shared memory, then published to the CTA's global scratch.

The first warp of the partition does the work, since only its leader hands the map to a copy of a tile. A copy reads its
map some time after it starts, so an op inside a loop goes round the slots of a ring, and counts its runs in scratch.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm

from gluonlite.core.program import Note
from gluonlite.ir import Kernel, Op, ops
from gluonlite.lowering.context import Context
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_builder import Number
from gluonlite.lowering.llvm_types import GENERIC, I32, I64
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.passes.dataflow import LOOPS, walk_with_warps
from gluonlite.lowering.rules.debug import require
from gluonlite.nvidia.lowering.ptx import lowers, ptx
from gluonlite.nvidia.tma_box import box_for

MAP_BYTES = 128
"""This is the size and the alignment of a tensor map."""
_RING_SLOTS = 8
_ADDRESS_OFFSET = 8
"""Scratch starts with the counter, and has room for an address this many bytes on."""

# The values of the fields, from the PTX ISA's table for `tensormap.replace`.
_ELEMENTS = {"uint8": 0, "uint16": 1, "uint32": 2, "int32": 3, "uint64": 4, "int64": 5}
_ELEMENTS |= {"fp16": 6, "fp32": 7, "fp64": 9, "bf16": 10, "padded fp4": 14}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}


def plan_slots(kernel: Kernel) -> dict[Op, range]:
    """Returns the maps of global scratch that each `make_descriptor` has."""
    slots, first = {}, 0
    for op, _, around in walk_with_warps(kernel):
        if op.declaration is ops.make_descriptor:
            repeats = any(outer.declaration in LOOPS for outer in around)
            slots[op] = range(first, first := first + (_RING_SLOTS if repeats else 1))
    return slots


def _scratch(hardware: Hardware, op: Op) -> Scratch:
    """Asks for a counter, and room to align a map.

    Only one warp touches it, so it needs no barriers if it is never reused.
    """
    return Scratch(2 * MAP_BYTES, synchronises=False, lasting=True)


def start_rings(cx: Context) -> None:
    """Zeroes the counters. A worker has met the kernel's own warps by the time it reads one."""
    note = cx.code.note
    for op, slots in plan_slots(cx.kernel).items():
        if len(slots) > 1:
            cx.annotate(Note(op.location, op.name, (cx.memory.buffers[op],)))
            cx.hardware.store_shared(cx.address_of(op), [cx.code.i32(0)], cx.code.equal(cx.thread, 0))
    cx.annotate(note)


def _fields(cx: Context, op: Op) -> Iterator[tuple[str, list[Any]]]:
    """Yields each field's name and operands. The map's dimensions start with the fastest."""
    code, type, size = cx.code, op.result.type, op.result.type.element.itemsize
    box, signed = box_for(type.shape, type.element, type.layout), op["signed"] or not type.element.is_int()
    element = type.element.name if signed and type.element.name in _ELEMENTS else f"uint{8 * size}"
    yield "global_address", [code.op("ptrtoint", cx.scalar(op["base"]), I64)]
    yield "rank", [type.rank - 1]
    for dim, (extent, step) in enumerate(zip(op["extents"][::-1], box.for_map(box.shape))):
        yield "box_dim", [dim, step]
        yield "global_dim", [dim, code.shift(cx.scalar(extent), box.is_padded and not dim)]
        yield "element_stride", [dim, 1]
    for dim, stride in enumerate(op["strides"][-2::-1]):
        yield "global_stride", [dim, code.op("mul", cx.scalar(stride), code.constant(I64, size))]
    yield "elemtype", [_ELEMENTS["padded fp4" if box.is_padded else element]]
    yield "interleave_layout", [0]
    yield "swizzle_mode", [_SWIZZLES[box.swizzle_bytes]]
    yield "fill_mode", [int(op["padding"] == "nan")]


def _next_slot(cx: Context, op: Op, slots: range) -> Number:
    if len(slots) == 1:
        return slots.start
    (runs,) = cx.hardware.load_shared(cx.address_of(op), 4)
    cx.hardware.warp_barrier()
    cx.hardware.store_shared(cx.address_of(op), [cx.code.plus(runs, 1)], cx.code.equal(cx.thread, 0))
    return cx.code.plus(cx.code.bits(runs, len(slots) - 1), slots.start)


def _slot_address(cx: Context, slot: Number) -> llvm.Value:
    code, block = cx.code, cx.code.constant(I64, 0)
    for axis in "zyx":
        index, count = (code.function_of(f"llvm.nvvm.read.ptx.sreg.{name}.{axis}", I32) for name in ("ctaid", "nctaid"))
        block = code.op("add", code.op("mul", block, code.op("zext", count, I64)), code.op("zext", index, I64))
    first = code.op("mul", block, code.constant(I64, cx.hardware.global_scratch_bytes))
    offset = code.op("add", first, code.op("zext", code.i32(code.times(slot, MAP_BYTES)), I64))
    return code.op("add", code.op("ptrtoint", code.function.args[-1], I64), offset)


def _acquire(cx: Context, address: llvm.Value) -> None:
    ptx(cx.code, "fence.proxy.tensormap::generic.acquire.gpu [{}], {}", address, MAP_BYTES)


def _publish(cx: Context, op: Op) -> list[llvm.Value]:
    code, hardware = cx.code, cx.hardware
    draft = code.plus(cx.address_of(op), MAP_BYTES - cx.memory.buffers[op].offset % MAP_BYTES)
    address = _slot_address(cx, _next_slot(cx, op, plan_slots(cx.kernel)[op]))
    hardware.store_shared(code.plus(draft, code.times(cx.thread, 4)), [code.i32(0)])
    hardware.warp_barrier()
    with code.only_if(code.equal(cx.thread, 0)):
        for name, operands in _fields(cx, op):
            bits = 64 if name in ("global_address", "global_stride") else 32
            ptx(code, "tensormap.replace.tile.{}.shared::cta.b1024.b{} [{}], {}", name, bits, draft, operands)
    hardware.warp_barrier()
    copy = "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [{}], [{}], {}"
    ptx(code, copy, address, draft, MAP_BYTES)
    _acquire(cx, address)
    hardware.warp_barrier()
    return [address]


def _tell_other_warps(cx: Context, op: Op, address: llvm.Value) -> llvm.Value:
    """Every warp issues gathers and scatters, so each needs the map's address, and must acquire the map for itself."""
    code, place = cx.code, cx.code.plus(cx.address_of(op), _ADDRESS_OFFSET)
    cx.hardware.store_shared(place, code.pack([address]), code.equal(cx.thread, 0))
    cx.barrier()
    (address,) = code.unpack(cx.hardware.load_shared(place, 8), I64)
    _acquire(cx, address)
    cx.barrier()
    return address


@lowers(ops.make_descriptor, scratch=_scratch)
def _make_descriptor(cx: Context, op: Op) -> llvm.Value:
    code, last = cx.code, op["strides"][-1]
    if last.constant is None:
        require(cx, code.equal(cx.scalar(last), code.constant(I64, 1)), "the last stride of a descriptor must be 1")
    if (is_first := code.equal(cx.warp, 0)) is None:
        (address,) = _publish(cx, op)
    else:
        (address,) = code.choose(is_first, lambda: _publish(cx, op), lambda: [code.constant(I64, 0)])
        by_rows = (user for user in cx.kernel.body.walk() if user.declaration in (ops.tma_gather, ops.tma_scatter))
        if any(user["descriptor"].type == op.result.type for user in by_rows):
            address = _tell_other_warps(cx, op, address)
    return code.op("inttoptr", address, GENERIC)
