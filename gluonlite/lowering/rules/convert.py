"""`convert_layout`: carries out the plan that `layouts.plan_conversion` makes."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, ops
from gluonlite.layouts.plans.conversion import Conversion, plan_conversion
from gluonlite.layouts.plans.shuffles import Exchange, Swap
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_types import I1, llvm_type, stored_bits
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.lowering.staging import crosses_ctas, stage, staging_for


def _check_not_trivial(op: Op, reason: str) -> None:
    if op["assert_trivial"]:
        raise CompilationError(
            "this conversion is not trivial: it moves data between threads",
            cause=reason,
            fix="drop `assert_trivial`, or choose layouts that keep each element in its thread",
        )


def _plan(hardware: Hardware, op: Op) -> Conversion:
    old, new = op["x"].type, op.result.type
    means = {"matrix_load": hardware.matrix_load, "matrix_store": hardware.matrix_store}
    plan = plan_conversion(
        old.layout, new.layout, old.shape, old.element.itemsize, banks=hardware.target.banks, **means
    )
    if plan.kind not in ("nothing", "registers"):
        _check_not_trivial(op, plan.cost.reason)
    return plan


def _scratch(hardware: Hardware, op: Op) -> Scratch | None:
    old, new = op["x"].type, op.result.type
    if crosses_ctas(linear_of(old), linear_of(new)):
        _check_not_trivial(op, "elements move between the CTAs of the cluster")
        return staging_for(linear_of(old), old.element.itemsize, reader=linear_of(new))
    plan = _plan(hardware, op)
    return Scratch(plan.scratch_bytes, plan.block_barrier) if plan.kind == "shared" else None


def _swapped(cx: Context, registers: Registers, swaps: Sequence[Swap], travelling: Sequence[int]) -> Registers:
    """Makes the swaps. Elements that share a word, as the keys `travelling` do, are selected together."""
    code, type = cx.code, next(iter(registers.values())).type
    word = [key ^ travelling[0] for key in travelling[: 32 // stored_bits(type)]]
    # With an extent such as 80, the first word's pattern may lead from other keys out of the tile.
    tiles_the_keys = all(key ^ within in registers for key in registers for within in word)
    for mask, step in ((swap.thread_mask, swap.key_xor) for swap in swaps):
        stays = code.equal(cx.by_thread([mask >> bit & 1 for bit in range(mask.bit_length())]), 0)
        if len(word) < 2 or not tiles_the_keys or step in word or type == I1:
            registers = {key: code.either(stays, own, registers[key ^ step]) for key, own in registers.items()}
            continue
        swapped = Registers()
        for first in sorted(registers):
            if first not in swapped:
                keys = [first ^ within for within in word]
                (own,), (other,) = (code.pack([registers[key ^ flip] for key in keys]) for flip in (0, step))
                swapped.update(zip(keys, code.unpack([code.either(stays, own, other)], type)))
        registers = swapped
    return registers


def _within_warps(cx: Context, exchange: Exchange, source: Registers) -> Registers:
    sent, received = next(((shuffle.sent, shuffle.received) for shuffle in exchange.shuffles), ((), ()))
    source = _swapped(cx, source, exchange.before, sent)
    result = {new: source[old] for new, old in exchange.kept}
    for shuffle in exchange.shuffles:
        lane = cx.code.flip(cx.by_thread(exchange.source_lanes), shuffle.lane_xor)
        values = cx.code.exchange([source[key] for key in shuffle.sent], cx.hardware.shuffle, lane)
        result.update(zip(shuffle.received, values))
    return _swapped(cx, result, exchange.after, received)


def _through_scratch(cx: Context, op: Op, plan: Conversion) -> Registers:
    element, result = op.result.type.element, Registers()
    tile = SharedTile.dense(cx, cx.address_of(op), element.itemsize, plan.scratch_bytes)
    barrier = cx.barrier if plan.block_barrier else cx.hardware.warp_barrier
    for index, part in enumerate(plan.rounds):
        if index:
            barrier()
        for turn, access in part.stores:
            tile.write(access, cx[op["x"]], cx.code.equal(cx.by_thread(plan.writer_turns), turn))
        barrier()
        result |= tile.read(part.load, llvm_type(element))
    return result


def _across_ctas(cx: Context, op: Op) -> Registers:
    new = op.result.type
    (tile,) = stage(cx, op, linear_of(op["x"].type), [cx[op["x"]]], reader=linear_of(new))
    return tile.load(linear_of(new), keys_of(new), llvm_type(new.element))


@lowers(ops.convert_layout, scratch=_scratch)
def _convert(cx: Context, op: Op) -> Registers:
    if cx.memory.exchanges_in_cluster(op):
        return _across_ctas(cx, op)
    plan, registers = _plan(cx.hardware, op), cx[op["x"]]
    if plan.kind == "shared":
        registers = _through_scratch(cx, op, plan)
    elif plan.exchange is not None:
        registers = _within_warps(cx, plan.exchange, registers)
    return {key: registers[key] for key in keys_of(op.result.type)}
