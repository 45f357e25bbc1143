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


def atomic_scratch(hardware: Hardware, op: Op) -> Scratch | None:
    """Returns the scratch that `once_each` needs."""
    if op.result not in hardware.used:
        return None
    linear = _layout_of(hardware, op.result.type)
    scratch = staging_for(linear, element_of(op.result.type).itemsize)
    if replica_ctas(linear) and op not in hardware.per_cta.ops:
        return replace(scratch, cluster=True)
    return None if isinstance(op.result.type, TensorType) and _owner_lanes(linear) is not None else scratch


def once_each(
    cx: Context,
    op: Op,
    groups: Sequence[Sequence[int]],
    access: Callable[[Sequence[int], Predicate], Sequence[llvm.Value]],
) -> Registers:
    """Returns the op's result.

    `access(keys, mask)` emits the instruction for one of the `groups`, and gives the old values.
    """
    code, type = cx.code, op.result.type
    owner, old = cx.owns(type), Registers()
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


@lowers(ops.atomic_poll)
def _poll(cx: Context, op: Op) -> None:
    def look(pointer: llvm.Value, expected: llvm.Value, _: llvm.Value) -> tuple[llvm.Value, llvm.Value]:
        seen = cx.hardware.load_ordered(op, pointer, expected.type)
        return seen, cx.code.equal(seen, expected)

    for key, expected in cx[op["expected"]].items():
        cx.code.until(expected, partial(look, cx[op["pointer"]][key], expected))
