"""Masked loads and stores through pointers.

No instruction has a predicate, so a mask is a branch. LLVM's time grows with the square of the number of branches, and
so all the accesses that have one mask, such as those of a row, share one.
"""

from __future__ import annotations

from functools import partial

from gluonlite.amd.lowering.instructions import lowers, masked, opaque
from gluonlite.ir import Op, element_of, ops
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.interface import Words
from gluonlite.lowering.llvm_builder import Predicate
from gluonlite.lowering.llvm_types import llvm_type
from gluonlite.lowering.rules.global_memory import vectors_of


def _by_mask(cx: Context, op: Op) -> list[tuple[Predicate, list[list[int]]]]:
    """Returns each distinct mask, with the keys of every access that it guards."""
    groups: dict[int, tuple[Predicate, list[list[int]]]] = {}
    for keys in vectors_of(cx, op):
        mask = op["mask"] and cx[op["mask"]][keys[0]]
        groups.setdefault(id(mask), (mask, []))[1].append(keys)
    return list(groups.values())


@lowers(ops.load)
def _load(cx: Context, op: Op) -> Registers:
    code, type, registers = cx.code, llvm_type(element_of(op.result.type)), Registers()

    def other(keys: list[int]) -> Words:
        return code.pack([cx[op["other"]][key] if op["other"] else code.constant(type, None) for key in keys])

    def load_all(accesses: list[list[int]]) -> Words:
        loads = (cx.hardware.load_global(op, cx[op["pointer"]][keys[0]], other(keys), None) for keys in accesses)
        return [word for words in loads for word in words]

    for mask, accesses in _by_mask(cx, op):
        # If LLVM saw a constant here, it would move the first use of each load into its branch. The wave would then
        # wait for one load before it issued the next.
        otherwise = [] if mask is None else [opaque(code, word) for keys in accesses for word in other(keys)]
        words = masked(code, mask, partial(load_all, accesses), otherwise)
        registers.update(zip((key for keys in accesses for key in keys), code.unpack(words, type)))
    return registers


@lowers(ops.store)
def _store(cx: Context, op: Op) -> None:
    code, owner = cx.code, cx.owns(op["pointer"].type)
    for mask, accesses in _by_mask(cx, op):
        with code.only_if(code.all_of(owner, mask)):
            for keys in accesses:
                words = code.pack([cx[op["value"]][key] for key in keys])
                cx.hardware.store_global(op, cx[op["pointer"]][keys[0]], words, None)
