"""Atomics. Of the threads that hold an element, one makes the access and tells the others what it saw."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from llvmlite import ir as llvm

from gluonlite.ir import Op, TensorType, Type, element_of, ops
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.layouts.algebra.spread import replica_ctas
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_builder import Predicate
from gluonlite.lowering.llvm_types import I1, llvm_type, stored_bits
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.global_memory import vector_steps, vectors
from gluonlite.lowering.staging import stage, staging_for


def _layout_of(hardware: Hardware, type: Type) -> LinearLayout:
    """A scalar is one element, which every CTA holds."""
    if isinstance(type, TensorType):
        return linear_of(type)
    copies = (0,) * (hardware.kernel.options.num_ctas.bit_length() - 1)
    return LinearLayout.from_columns([1], register=(), lane=(), warp=(), block=copies)


def _owner_lanes(linear: LinearLayout) -> tuple[int, ...] | None:
    """Returns, by lane bit, the lane that makes the access.

    It is None if that may be in another warp, or use another key.
    """
    registers, lanes = linear.columns("register"), linear.columns("lane")
    found = gf2.preimages([*registers, *lanes], lanes)
    if linear.free_bits()["warp"] or any(bits % (1 << len(registers)) for bits in found):
        return None
    return tuple(bits >> len(registers) for bits in found)


def atomic_scratch(hardware: Hardware, op: Op, in_each_cta: bool = False) -> Scratch | None:
    """Returns the scratch that `once_each` needs."""
    if op.result not in hardware.used:
        return None
    linear = _layout_of(hardware, op.result.type)
    scratch = staging_for(linear, element_of(op.result.type).itemsize)
    if replica_ctas(linear) and not in_each_cta and op not in hardware.per_cta.ops:
        return replace(scratch, cluster=True)
    return None if isinstance(op.result.type, TensorType) and _owner_lanes(linear) is not None else scratch


def once_each(
    cx: Context,
    op: Op,
    groups: Sequence[Sequence[int]],
    access: Callable[[Sequence[int], Predicate], Sequence[llvm.Value]],
    in_each_cta: bool = False,
) -> Registers:
    """Returns the op's result.

    `access(keys, mask)` emits the instruction for one of the `groups`, and gives the old values.
    """
    code, type = cx.code, op.result.type
    owner, old = cx.owns(type, in_each_cta), Registers()
    for keys in groups:
        old.update(zip(keys, access(keys, code.all_of(owner, op.inputs.get("mask") and cx[op["mask"]][keys[0]]))))
    if owner is None or op.result not in cx.hardware.used:
        if not isinstance(type, TensorType) and op["sem"] in ("acquire", "acq_rel"):
            cx.barrier()  # the one thread has acquired for them all
        return old
    linear = _layout_of(cx.hardware, type)
    if op in cx.memory.scratch:
        (tile,) = stage(cx, op, linear, [old], owner)
        if isinstance(type, TensorType):
            return tile.load(linear, sorted(old), old[0].type)
        return {0: tile.element(0, old[0].type)}
    lane = code.linear(_owner_lanes(linear) or (), cx.thread)
    return {key: code.exchange([value], cx.hardware.shuffle, lane)[0] for key, value in old.items()}


@lowers(ops.atomic, scratch=atomic_scratch)
def _atomic(cx: Context, op: Op) -> Registers:
    pointers, size = cx[op["pointer"]], element_of(op.result.type).itemsize
    steps = vector_steps(cx, op["pointer"], op["mask"], size, max(cx.hardware.atomic_bytes(op), size))

    def access(keys: Sequence[int], mask: Predicate) -> list[llvm.Value]:
        values, expected = [cx[op["value"]][key] for key in keys], op["expected"] and cx[op["expected"]][keys[0]]
        return cx.hardware.atomic_global(op, pointers[keys[0]], values, expected, mask)

    return once_each(cx, op, vectors(keys_of(op.result.type), steps), access)


def _unless_masked(cx: Context, mask: Predicate, type: llvm.Type, access: Callable[[], llvm.Value]) -> list[llvm.Value]:
    """Returns what `access` gives where `mask` is true, and elsewhere zero."""
    if mask is None:
        return [access()]
    return cx.code.choose(mask, lambda: [access()], lambda: [cx.code.constant(type, None)])


@lowers(ops.atomic_load, scratch=atomic_scratch)
def _load(cx: Context, op: Op) -> Registers:
    type = llvm_type(element_of(op.result.type))

    def load(pointer: llvm.Value) -> llvm.Value:
        return cx.code.from_integer(cx.hardware.load_ordered(op, pointer, llvm.IntType(stored_bits(type))), type)

    def access(keys: Sequence[int], mask: Predicate) -> list[llvm.Value]:
        return _unless_masked(cx, mask, type, partial(load, cx[op["pointer"]][keys[0]]))

    return once_each(cx, op, vectors(keys_of(op.result.type), []), access)


@lowers(ops.atomic_store)
def _store(cx: Context, op: Op) -> None:
    owner = cx.owns(op["pointer"].type)
    for key, pointer in cx[op["pointer"]].items():
        mask = cx.code.all_of(owner, op["mask"] and cx[op["mask"]][key])
        cx.hardware.store_ordered(op, pointer, cx.code.as_integer(cx[op["value"]][key]), mask)


@lowers(ops.timed_poll, scratch=atomic_scratch)
def _timed_poll(cx: Context, op: Op) -> Registers:
    """Clocks differ between threads, so one holder of each element polls, and tells the others what came of it."""
    code, began = cx.code, cx.hardware.nanoseconds()

    def look(key: int, _: llvm.Value) -> tuple[llvm.Value, llvm.Value]:
        expected = cx[op["expected"]][key]
        is_there = code.equal(cx.hardware.load_ordered(op, cx[op["pointer"]][key], expected.type), expected)
        is_late = code.op("icmp_signed", ">=", code.op("sub", cx.hardware.nanoseconds(), began), timeout)
        return is_there, code.op("or_", is_there, is_late)

    def access(keys: Sequence[int], mask: Predicate) -> list[llvm.Value]:
        return _unless_masked(cx, mask, I1, lambda: code.until(code.constant(I1, 0), partial(look, keys[0])))

    timeout = cx.scalar(op["timeout_ns"])
    return once_each(cx, op, vectors(keys_of(op.result.type), []), access)


@lowers(ops.atomic_poll)
def _poll(cx: Context, op: Op) -> None:
    def look(pointer: llvm.Value, expected: llvm.Value, _: llvm.Value) -> tuple[llvm.Value, llvm.Value]:
        seen = cx.hardware.load_ordered(op, pointer, expected.type)
        return seen, cx.code.equal(seen, expected)

    for key, expected in cx[op["expected"]].items():
        cx.code.until(expected, partial(look, cx[op["pointer"]][key], expected))
