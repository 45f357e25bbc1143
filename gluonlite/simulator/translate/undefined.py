"""Finds undefined behaviour and poison in the LLVM IR, which is always a bug of the compiler's.

The simulator runs the IR before it is optimised. Its verdict holds on the card only if the optimiser must keep the
IR's meaning, and it need not wherever LLVM leaves that meaning open: after a division by zero, it may delete the very
mask that guarded the result. So every instruction whose meaning has a precondition is checked where it runs.

>>> by_zero, overflow = rules_of("sdiv", flags=[], dtype=np.dtype("uint32"))
>>> by_zero.what, by_zero.is_broken(np.array([7, 0], np.uint32)).tolist()
('divides by zero', [False, True])

The constants `undef` and `poison` are harmless until they are used, so `Undefined` follows them through the program.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.core.program import Note
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.translate.arithmetic import signed
from gluonlite.simulator.values import BOOL, F64, SIGNED, Numbers, select

if TYPE_CHECKING:
    from gluonlite.simulator.translate.steps import Register, StepCode

_DIVISIONS, _SHIFTS = ("sdiv", "srem", "udiv", "urem"), ("shl", "lshr", "ashr")
_EXACT_RESULTS: dict[str, Callable[..., Numbers]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "shl": lambda x, count: x << count % 64,
    "trunc": lambda x: x,
}


class Precondition(NamedTuple):
    """An instruction does `what` in the threads where `is_broken` holds for the operands at these positions."""

    what: str
    is_broken: Callable[..., Numbers]
    operands: Sequence[int]


def _is_least(x: Numbers) -> Numbers:
    return signed(x) == np.iinfo(SIGNED[x.itemsize]).min


def _overflows(name: str, dtype: np.dtype, is_signed: bool) -> Callable[..., Numbers]:
    limits = np.iinfo(SIGNED[dtype.itemsize] if is_signed else dtype)
    # 64 bits hold the exact result, except for the widest operands, which need Python's integers.
    wide = np.int64 if dtype.itemsize <= 4 and name in ("add", "sub") else object

    def overflows(*operands: Numbers) -> Numbers:
        exact = _EXACT_RESULTS[name](*(np.asarray(signed(x) if is_signed else x).astype(wide) for x in operands))
        return np.asarray((exact < limits.min) | (exact > limits.max), BOOL)

    return overflows


def _does_not_fit(dtype: np.dtype, is_signed: bool) -> Callable[[Numbers], Numbers]:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    low, high = (-(2.0 ** (bits - 1)), 2.0 ** (bits - 1)) if is_signed else (0.0, 2.0**bits)

    def does_not_fit(x: Numbers) -> Numbers:
        whole = np.trunc(x.astype(F64))
        return ~((whole >= low) & (whole < high))

    return does_not_fit


def rules_of(name: str, flags: Sequence[str], dtype: np.dtype) -> Iterator[Precondition]:
    """Yields the rules of the instruction or intrinsic `name`, which has these `flags` and a result of this type."""
    if name in _DIVISIONS:
        yield Precondition("divides by zero", lambda divisor: divisor == 0, [1])
    if name in ("sdiv", "srem"):
        yield Precondition("divides the least integer by -1", lambda a, b: _is_least(a) & (signed(b) == -1), [0, 1])
    if name in _SHIFTS:
        width = 1 if dtype == BOOL else 8 * dtype.itemsize
        yield Precondition(f"shifts by {width} bits or more", lambda count: count >= width, [1])
    if name in ("fptosi", "fptoui"):
        yield Precondition("converts a float that its result cannot hold", _does_not_fit(dtype, name == "fptosi"), [0])
    if name == "llvm.abs":
        yield Precondition(
            "takes the least integer, which its flag rules out", lambda x, flag: _is_least(x) & flag, [0, 1]
        )
    if name in ("llvm.ctlz", "llvm.cttz"):
        yield Precondition("takes zero, which its flag rules out", lambda x, flag: (x == 0) & flag, [0, 1])
    for flag in flags:
        if rule := _rule_of_flag(name, flag, dtype):
            yield rule._replace(what=f"breaks the promise of its flag `{flag}`")


def _rule_of_flag(name: str, flag: str, dtype: np.dtype) -> Precondition | None:
    match flag:
        case "nsw" | "nuw" if name in _EXACT_RESULTS and dtype != BOOL:
            return Precondition(flag, _overflows(name, dtype, flag == "nsw"), [0] if name == "trunc" else [0, 1])
        case "exact" if name in _SHIFTS:
            return Precondition(flag, lambda x, count: x >> count << count != x, [0, 1])
        case "exact":
            read = signed if name == "sdiv" else np.asarray
            return Precondition(flag, lambda a, b: np.fmod(read(a), read(b)) != 0, [0, 1])
        case "disjoint":
            return Precondition(flag, lambda a, b: a & b != 0, [0, 1])
        case "nneg":
            return Precondition(flag, lambda x: signed(x) < 0, [0])
        case "samesign":
            return Precondition(flag, lambda a, b: (signed(a) < 0) != (signed(b) < 0), [0, 1])
    return None


def float_rules(flags: Sequence[str]) -> Iterator[Precondition]:
    """Yields the rules that fast-math `flags` lay on each float operand of an instruction, and on its result."""
    for flag, is_broken in (("nnan", np.isnan), ("ninf", np.isinf)):
        if flag in flags or "fast" in flags:
            yield Precondition(f"breaks the promise of its flag `{flag}`", is_broken, [0])


def compiler_bug(what: str, threads: Threads, note: Note) -> KernelFault:
    return KernelFault(
        "compiler-bug",
        "the code compiled for this line has undefined behaviour, so a GPU may run it differently",
        cause=f"in {threads.describe_first(note)}, {what}",
        fix="this is a bug in gluonlite and not in the kernel: please report it, with the kernel and its arguments",
    )


def leaves_allocation(note: Note, is_shared: bool) -> Callable[[Threads, Numbers, Numbers], None]:
    """Returns the effect that checks the pointers before and after a `getelementptr inbounds`."""

    def effect(threads: Threads, before: Numbers, after: Numbers) -> None:
        launch = threads.cohort.launch
        for thread, (_, old, new) in zip(threads.index, threads.each(before, after), strict=True):
            if is_shared:
                start = threads.cta.shared.start
                allocation: range | None = range(start, start + launch.program.shared_bytes + 1)
            else:
                allocation = launch.memory.allocation_of(old)
            if old != new and not (allocation and old in allocation and new in allocation):
                culprit = Threads(threads.cohort, np.arange(threads.cohort.size) == thread)
                raise compiler_bug("`getelementptr` breaks the promise of its flag `inbounds`", culprit, note)

    return effect


class Undefined:
    """This follows `undef` and `poison` through one program. It adds no step to a program that has neither.

    Each register that may hold one gets a second register, its *mask*, which says in which threads it does.
    """

    def __init__(self, code: StepCode) -> None:
        self._code = code
        self.masks: dict[int, Register] = {}

    def mask_of(self, register: Register) -> Register:
        return self.masks.get(register.slot) or self._code.constant(False, BOOL)

    def propagate(self, function: Callable[..., Numbers], result: Register, operands: Sequence[Register]) -> None:
        """Makes `result` undefined wherever an operand is, unless a `select` passes that operand over."""
        if any(operand.slot in self.masks for operand in operands):
            compute, masks = self._code.compute, [self.mask_of(operand) for operand in operands]
            if function is select:
                masks[1:] = [compute(select, BOOL, operands[0], *masks[1:])]
            self.masks[result.slot] = compute(
                lambda *own: np.logical_or.reduce(np.broadcast_arrays(*own)), BOOL, *masks
            )

    def forbid(self, operands: Sequence[Register], guard: Register | None, use: str) -> None:
        """Reports any of `operands` that is undefined in a thread for which `guard` holds."""
        for mask in [self.masks[operand.slot] for operand in operands if operand.slot in self.masks]:
            reaches = mask if guard is None else self._code.compute(operator.and_, BOOL, mask, guard)
            self._code.forbid(reaches, f"`undef` or `poison` reaches {use}")

    def pass_through(self, guard: Register | None, kept: Sequence[Register], results: Sequence[Register]) -> None:
        """Leaves an effect's results undefined in the threads that skip it, if what they keep instead is."""
        for old, new in zip(kept, results, strict=True):
            if guard is not None and old.slot in self.masks:
                self.masks[new.slot] = self._code.compute(
                    lambda mask, runs: mask & ~runs, BOOL, self.masks[old.slot], guard
                )
