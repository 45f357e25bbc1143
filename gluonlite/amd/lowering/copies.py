"""Lowers the copies from global memory straight to LDS.

One instruction writes the lanes' data side by side, in lane order, from one LDS address. So the lanes must between them
hold one contiguous run of the tile. Where a swizzle puts that run in another order, they trade source addresses first.
For example, if lanes 0 to 3 hold the elements that belong at the offsets 2, 3, 0 and 1, then lane 0 takes lane 2's
address, and so writes at offset 0 the element that belongs there.
"""

from __future__ import annotations

from dataclasses import replace

from llvmlite import ir as llvm

from gluonlite.amd.lowering import buffers
from gluonlite.amd.lowering.hardware import amd
from gluonlite.amd.lowering.instructions import lowers, mark_lds
from gluonlite.core.errors import UnsupportedError
from gluonlite.ir import Op, TensorType, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, keys_of, linear_of
from gluonlite.lowering.llvm_builder import Number
from gluonlite.lowering.llvm_types import I32, VOID, llvm_type
from gluonlite.lowering.rules.global_memory import require_vectors, vector_steps, vectors
from gluonlite.lowering.shared_tile import SharedTile


def _source_type(op: Op) -> TensorType:
    return (op["offsets"] or op["pointer"]).type


def _obstacle(op: Op, tile: SharedTile, steps: list[int], count: int) -> str:
    """Says why each lane cannot copy `count` elements at once. The text is empty if it can."""
    linear, bits = linear_of(_source_type(op)), count.bit_length() - 1
    if not count:
        return "an element is wider"
    if len(steps) < bits:
        return f"a thread has runs of only {1 << len(steps)} that are known to be contiguous, aligned and masked alike"
    is_contiguous = tuple(map(tile.offset, steps[:bits])) == gf2.units(bits)
    run_starts = [tile.offset(column & ~gf2.reach(steps[:bits])) for column in linear.columns()]
    is_aligned = gf2.reach([*run_starts, tile.origin_bits]) % count == 0
    if not (is_contiguous and is_aligned and count * tile.element_bytes <= tile.vector_bytes):
        return f"the shared layout does not keep a thread's {count} neighbours together and aligned"
    lanes = gf2.basis(map(tile.offset, linear.columns("lane")))
    if lanes != tuple(count * unit for unit in gf2.units(len(lanes))):
        return f"the lanes, taking {count} elements each, do not fill one contiguous run of shared memory"
    if any(weight != tile.element_bytes << bit for bit, weight in enumerate(tile.weights[: bits + len(lanes)])):
        return f"padding breaks the run of {count << len(lanes)} elements that a wave writes"
    return ""


def _steps(cx: Context, op: Op, tile: SharedTile) -> list[int]:
    """Returns the `vector_steps` of the widest instruction that fits.

    If none does, it tries again on trust that no index is negative, and asserts that this holds.
    """
    widths, size = [16] * ("load_to_lds.b128" in cx.target.features) + [4], tile.element_bytes
    for trusting in (False, True):
        if op["offsets"]:
            steps = buffers.offset_steps(cx, op, op["pointer"], trusting=trusting)
        else:
            steps = vector_steps(cx, op["pointer"], op["mask"], size, trusting=trusting)
        obstacles = [_obstacle(op, tile, steps, width // size) for width in widths]
        if "" in obstacles:
            steps = steps[: (widths[obstacles.index("")] // size).bit_length() - 1]
            if trusting:
                groups = vectors(keys_of(_source_type(op)), steps)
                require_vectors(cx, op["offsets"] or op["pointer"], op["mask"], groups, 1 if op["offsets"] else size)
            return steps
    raise UnsupportedError(
        f"on {cx.target.name} a copy to shared memory moves {' or '.join(map(str, widths))} bytes in each lane",
        cause="\n".join(f"for {width} bytes: {obstacle}" for width, obstacle in zip(widths, obstacles)),
        fix="give each thread that many contiguous bytes, and the next lane the next ones in shared memory\n"
        "or load into registers and call `.store`, which works for any layout and mask",
    )


def _writing_lane(cx: Context, lanes: list[int], offset: Number) -> Number:
    """Returns the lane that holds the element which belongs at `offset`. `lanes` has the offset of each lane bit."""
    run = gf2.basis(lanes)
    within_lane = [0] * (run[0].bit_length() - 1)
    return cx.code.linear([*within_lane, *gf2.preimages(lanes, run)], offset)


def _issue(cx: Context, op: Op, source: llvm.Value, destination: Number, size_bytes: int) -> None:
    """Emits one copy. `source` is a lane's offset or pointer, and `destination` is where the wave's run starts."""
    code, zero = cx.code, cx.code.i32(0)
    place = [amd(cx).lds(destination), code.i32(size_bytes)]
    if op["offsets"]:
        name, arguments = "raw.ptr.buffer.load.lds", [buffers.resource(cx, op["pointer"]), *place, source, zero]
    else:
        name, arguments = "global.load.lds", [source, *place]
    mark_lds(code.external(f"llvm.amdgcn.{name}", VOID, [*arguments, zero, buffers.caching(code, op)]), copy=True)


def _fill_masked_off(cx: Context, op: Op, keys: list[int], address: Number) -> None:
    """Stores `other`, or zeros, in the lanes that the mask kept from copying."""
    code, other = cx.code, op["other"]
    zero = code.constant(llvm_type(op["destination"].type.element), None)
    is_masked_off = code.equal(code.op("zext", cx[op["mask"]][keys[0]], I32), 0)
    cx.hardware.store_shared(address, code.pack([cx[other][key] if other else zero for key in keys]), is_masked_off)


@lowers(ops.direct_copy)
def _copy(cx: Context, op: Op) -> None:
    code, type, tile = cx.code, _source_type(op), SharedTile.of(cx, op["destination"])
    steps, linear = _steps(cx, op, tile), linear_of(type)
    count, groups = 1 << len(steps), vectors(keys_of(type), steps)
    lanes, warps = ([tile.offset(column) for column in linear.columns(name)] for name in ("lane", "warp"))
    writers = 1 << gf2.rank(lanes)  # The other lanes hold replicas.
    lane_bits = count * (writers - 1)  # These bits of an offset say which lane writes there.
    own_wave = tile.moved(code.linear(warps, cx.warp), gf2.reach(warps))
    run_origin, run_origin_bits = code.bits(own_wave.origin, ~lane_bits), own_wave.origin_bits & ~lane_bits
    runs = replace(own_wave, origin=run_origin, origin_bits=run_origin_bits)
    lanes_in_order = lanes[: writers.bit_length() - 1] == [*gf2.basis(lanes)] and not own_wave.origin_bits & lane_bits
    # A buffer's range check fills with zeros by itself. Any other mask is a branch, which a whole wave may take.
    branches = op["mask"] is not None and not (op["offsets"] and buffers.fills_with_zero(op))
    amd(cx).copies.issued[op] = 0 if branches else len(groups)
    for keys in groups:
        offset = tile.offset(keys[0])
        source = buffers.byte_offset(cx, op, op["pointer"], keys[0]) if op["offsets"] else cx[op["pointer"]][keys[0]]
        mask = cx[op["mask"]][keys[0]] if branches else None
        if writers > 1 and (not lanes_in_order or offset & lane_bits):
            written = code.flip(code.flip(code.times(cx.thread, count), own_wave.origin), offset)
            lane = _writing_lane(cx, lanes, written)
            (source,) = code.exchange([source], cx.hardware.shuffle, lane)
            mask = None if mask is None else code.exchange([mask], cx.hardware.shuffle, lane)[0]
        with code.only_if(code.all_of(cx.thread_bits_clear(64 - writers), mask)):
            _issue(cx, op, source, runs.address(offset & ~lane_bits), count * tile.element_bytes)
        if branches:
            _fill_masked_off(cx, op, keys, tile.by_thread(lanes + warps).address(offset))


@lowers(ops.async_commit)
def _commit(cx: Context, op: Op) -> None:
    """Groups exist only in the counts of the waits."""


@lowers(ops.async_wait)
def _wait(cx: Context, op: Op) -> None:
    amd(cx).copies.wait(cx.code, op)
