"""Copies from global memory straight to LDS.

One instruction writes the lanes' data side by side, in lane order, from one LDS address. So the lanes must between them
hold one contiguous run of the tile. Where a swizzle puts that run in another order, they trade source addresses first.
"""

from __future__ import annotations

from collections.abc import Callable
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
    """Why each lane cannot copy `count` elements at once, if it cannot."""
    linear, bits = linear_of(_source_type(op)), count.bit_length() - 1
    if not count:
        return "an element is wider"
    if len(steps) < bits:
        return f"a thread has runs of only {1 << len(steps)} that are known to be contiguous, aligned and masked alike"
    others = [column & ~gf2.reach(steps[:bits]) for column in linear.columns()]
    in_order = (
        tuple(map(tile.offset, steps[:bits])) == gf2.units(bits) and count * tile.element_bytes <= tile.vector_bytes
    )
    if not in_order or gf2.reach([*map(tile.offset, others), tile.origin_bits]) % count:
        return f"the shared layout does not keep a thread's {count} neighbours together and aligned"
    lanes = gf2.basis(map(tile.offset, linear.columns("lane")))
    if lanes != tuple(count * unit for unit in gf2.units(len(lanes))):
        return f"the lanes, taking {count} elements each, do not fill one contiguous run of shared memory"
    if any(weight != tile.element_bytes << bit for bit, weight in enumerate(tile.weights[: bits + len(lanes)])):
        return f"padding breaks the run of {count << len(lanes)} elements that a wave writes"
    return ""


def _steps(cx: Context, op: Op, tile: SharedTile) -> list[int]:
    """Those of the widest instruction that fits. Failing any, indices are trusted not to be negative, and checked."""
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


def _trader(cx: Context, lanes: list[int], wanted: Number, needless: bool) -> Callable[[llvm.Value], llvm.Value]:
    """Fetches a value from the lane that the columns `lanes` take to the offset `wanted`."""
    if needless:
        return lambda value: value
    run = gf2.basis(lanes)
    source = cx.code.linear([0] * (run[0].bit_length() - 1) + [*gf2.preimages(lanes, run)], wanted)
    return lambda value: cx.code.exchange([value], cx.hardware.shuffle, source)[0]


@lowers(ops.direct_copy)
def _copy(cx: Context, op: Op) -> None:
    code, hardware, type, tile = cx.code, amd(cx), _source_type(op), SharedTile.of(cx, op["destination"])
    steps, linear, mask, other = _steps(cx, op, tile), linear_of(type), op["mask"], op["other"]
    count, groups = 1 << len(steps), vectors(keys_of(type), steps)
    lanes, warps = ([*map(tile.offset, linear.columns(name))] for name in ("lane", "warp"))
    writers = 1 << gf2.rank(lanes)
    inside = count * (writers - 1)  # the bits of an offset that say which lane writes it
    waves = tile.moved(code.linear(warps, cx.warp), gf2.reach(warps))
    starts = replace(waves, origin=code.bits(waves.origin, ~inside), origin_bits=waves.origin_bits & ~inside)
    in_order = lanes[: writers.bit_length() - 1] == [*gf2.basis(lanes)] and not waves.origin_bits & inside
    branches = mask is not None and not (op["offsets"] and buffers.fills_with_zero(op))
    hardware.copies.issued[op] = 0 if branches else len(groups)
    for keys in groups:
        offset = tile.offset(keys[0])
        wanted = code.flip(code.flip(code.times(cx.thread, count), waves.origin), offset)
        trade = _trader(cx, lanes, wanted, writers == 1 or (in_order and not offset & inside))
        place = [hardware.lds(starts.address(offset & ~inside)), code.i32(count * tile.element_bytes)]
        if op["offsets"]:
            source = trade(buffers.byte_offset(cx, op, op["pointer"], keys[0]))
            name, arguments = (
                "raw.ptr.buffer.load.lds",
                [buffers.resource(cx, op["pointer"]), *place, source, code.i32(0)],
            )
        else:
            name, arguments = "global.load.lds", [trade(cx[op["pointer"]][keys[0]]), *place]
        writes = cx.thread_bits_clear(64 - writers)
        with code.only_if(code.all_of(writes, trade(cx[mask][keys[0]]) if branches else None)):
            call = code.external(f"llvm.amdgcn.{name}", VOID, [*arguments, code.i32(0), buffers.caching(code, op)])
            mark_lds(call, copy=True)
        if branches:
            zero = code.constant(llvm_type(op["destination"].type.element), None)
            words = code.pack([cx[other][key] if other else zero for key in keys])
            address = tile.by_thread(lanes + warps).address(offset)
            hardware.store_shared(address, words, code.equal(code.op("zext", cx[mask][keys[0]], I32), 0))


@lowers(ops.async_commit)
def _commit(cx: Context, op: Op) -> None:
    """Groups exist only in the counts of the waits."""


@lowers(ops.async_wait)
def _wait(cx: Context, op: Op) -> None:
    amd(cx).copies.wait(cx.code, op)
