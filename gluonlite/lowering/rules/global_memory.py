"""Loads and stores of global memory, as wide as the layout and what is known of the addresses allow."""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.ir import Op, TensorType, Value, element_of, ops, pointee_bytes
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, Registers, axis_units, keys_of, linear_of
from gluonlite.lowering.llvm_types import I1, llvm_type
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.debug import require


def vector_steps(
    cx: Context, addresses: Value, mask: Value | None, element_bytes: int, max_bytes: int = 16, trusting: bool = False
) -> list[int]:
    """Returns, for each doubling of the widest access, the XOR that leads from a key to the next ones in memory.

    `trusting` is for an instruction that has no narrower form. `require_vectors` must follow.
    """
    if not isinstance(addresses.type, TensorType):
        return []
    linear, facts, best = linear_of(addresses.type), cx.trusted_facts if trusting else cx.facts, list[int]()
    taken = gf2.reach(cx.thread_columns(addresses.type))
    for dim in range(linear.rank):
        length = min(facts[addresses].vector(dim, element_bytes), max_bytes // element_bytes)
        if mask is not None:
            length = min(length, facts[mask].dims[dim].constant)
        steps: list[int] = []
        for step in axis_units(linear, dim)[: length.bit_length() - 1]:
            if step & taken or not gf2.contains(linear.columns("register"), step):
                break
            steps.append(step)
        best = max(best, steps, key=len)
    return best


def require_vectors(cx: Context, pointer: Value, mask: Value | None, groups: list[list[int]], size: int) -> None:
    """Asserts that each group has one mask and, where that is true, pointers `size` bytes apart."""
    code, holds = cx.code, list[llvm.Value]()
    for first, *others in groups:
        for index, key in enumerate(others, 1):
            distance = code.op("sub", *(code.as_integer(cx[pointer][own]) for own in (key, first)))
            follows = code.equal(distance, code.constant(distance.type, index * size))
            if mask is not None:
                follows = code.either(cx[mask][first], follows, code.constant(I1, 1))
                holds.append(code.equal(cx[mask][key], cx[mask][first]))
            holds.append(follows)
    require(cx, code.all_of(*holds), "this copy needs `//` and `%` in its pointers and mask to divide nothing negative")


def vectors(keys: tuple[int, ...], steps: list[int]) -> list[list[int]]:
    """Returns the keys in groups, each in the order of memory."""
    within, bits = gf2.combinations(steps), gf2.reach(steps)
    return [[first | step for step in within] for first in keys if not first & bits]


def vectors_of(cx: Context, op: Op) -> list[list[int]]:
    """Returns the keys of each access of a load or a store."""
    pointer = op["pointer"]
    element_bytes = pointee_bytes(pointer.type)
    return vectors(keys_of(pointer.type), vector_steps(cx, pointer, op["mask"], element_bytes))


@lowers(ops.load)
def _load(cx: Context, op: Op) -> Registers:
    code, type, registers = cx.code, llvm_type(element_of(op.result.type)), Registers()
    for keys in vectors_of(cx, op):
        otherwise = [cx[op["other"]][key] if op["other"] else code.constant(type, None) for key in keys]
        mask = op["mask"] and cx[op["mask"]][keys[0]]
        words = cx.hardware.load_global(op, cx[op["pointer"]][keys[0]], code.pack(otherwise), mask)
        registers.update(zip(keys, code.unpack(words, type)))
    return registers


@lowers(ops.store)
def _store(cx: Context, op: Op) -> None:
    code, owner = cx.code, cx.owns(op["pointer"].type)
    for keys in vectors_of(cx, op):
        mask = code.all_of(owner, op["mask"] and cx[op["mask"]][keys[0]])
        cx.hardware.store_global(
            op, cx[op["pointer"]][keys[0]], code.pack([cx[op["value"]][key] for key in keys]), mask
        )
