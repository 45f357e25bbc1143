"""What is known about integers and pointers along each dimension, so that global accesses can be wide.

In `base + 32 * row[:, None] + arange(0, 32)[None, :]`, each row is a run of 32 consecutive addresses that starts on a
multiple of 32 elements, if `base` does. Runs are powers of two long and start at multiples of their length.

`//` and `%` truncate, so below zero a run that starts on a multiple of the divisor is not of one piece. They keep runs
only where the dividend is known not to be negative, which `assume` can say. Sums and products of 32 bits or more are
taken not to overflow into negative numbers, and the division asserts that they did not.

Adding a multiple of 4 that is the same everywhere to `arange(0, 32)` keeps its run, but the run may now start at 4:

>>> _sum(Runs(contiguous=32, divisor=32), Runs(constant=32, divisor=4))
Runs(contiguous=32, constant=1, divisor=4)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from gluonlite.core.dtypes import pointer_type
from gluonlite.ir import Block, Kernel, Op, TensorType, Value, element_of, ops

_HUGE = 1 << 30


def _factor(number: int) -> int:
    """Returns the largest power of two that divides `number`."""
    return min(number & -number, _HUGE) or _HUGE


class Runs(NamedTuple):
    """Along one dimension, runs of `contiguous` elements count up by one from a multiple of `divisor` (bytes, for
    pointers).
    Runs of `constant` elements are equal."""

    contiguous: int = 1
    constant: int = 1
    divisor: int = 1

    def divisor_at(self, length: int, unit: int = 1) -> int:
        """Returns what the first element of each run of `length` is a multiple of."""
        return self.divisor if length >= self.contiguous else min(self.divisor, length * unit)

    def cut(self, length: int, unit: int = 1) -> Runs:
        """Returns the same facts about runs no longer than `length`."""
        return Runs(min(self.contiguous, length), min(self.constant, length), self.divisor_at(length, unit))


class Facts(NamedTuple):
    """Facts hold the runs of each dimension of a value. A scalar counts as having one dimension."""

    dims: tuple[Runs, ...]
    nonnegative: bool = False

    def vector(self, dim: int, element_bytes: int) -> int:
        """Returns how many pointers in a row along `dim` make one aligned access."""
        return min(self.dims[dim].contiguous, max(self.dims[dim].divisor // element_bytes, 1))

    def everywhere(self, unit: int = 1) -> int:
        """Returns what every element is a multiple of."""
        return max(runs.divisor_at(1, unit) for runs in self.dims)


def _unit(value: Value) -> int:
    element = element_of(value.type)
    return element.element_ty.itemsize if isinstance(element, pointer_type) else 1


def _lengths(value: Value) -> list[int]:
    """Returns the longest possible run along each dimension."""
    return [_factor(extent) for extent in value.type.shape] if isinstance(value.type, TensorType) else [1]


def _meet(a: Runs, b: Runs, unit: int) -> Runs:
    length = min(a.contiguous, b.contiguous)
    return Runs(length, min(a.constant, b.constant), min(a.divisor_at(length, unit), b.divisor_at(length, unit)))


def _sum(a: Runs, b: Runs, unit: int = 1, subtract: bool = False) -> Runs:
    length = max(min(a.contiguous, b.constant), 1 if subtract else min(a.constant, b.contiguous))
    return Runs(length, min(a.constant, b.constant), min(a.divisor_at(length, unit), b.divisor_at(length) * unit))


def _unbroken(runs: Runs, bits: int) -> Runs:
    """Returns what is left of runs in an integer that may wrap around: those that are aligned and short."""
    return runs.cut(min(runs.divisor, 1 << max(bits - 2, 0))) if runs.contiguous > 1 else runs


def _same_side(counting: Runs, bound: Runs) -> int:
    """Returns the length of runs that no multiple of `bound` falls strictly inside."""
    return min(counting.contiguous, counting.divisor, bound.constant, bound.divisor_at(1))


def _plain(a: Runs, b: Runs, divisor: Callable[[int, int], int] = min) -> Runs:
    return Runs(1, min(a.constant, b.constant), min(divisor(a.divisor_at(1), b.divisor_at(1)), _HUGE))


def _quotient(a: Runs, b: Runs, natural: bool, divisor: int | None) -> Runs:
    constant = max(min(a.constant, b.constant), _same_side(a, b) if natural else 1)
    return Runs(1, constant, max(a.divisor_at(1) // divisor, 1) if divisor and divisor == _factor(divisor) else 1)


def _remainder(a: Runs, b: Runs, natural: bool) -> Runs:
    length = _same_side(a, b) if natural else 1
    return Runs(length, min(a.constant, b.constant), min(a.divisor_at(length), b.divisor_at(1)))


def _comparison(a: Runs, b: Runs, predicate: str) -> Runs:
    rising, bound = (a, b) if predicate[1:] in ("lt", "ge") else (b, a)
    return Runs(1, max(min(a.constant, b.constant), _same_side(rising, bound)))


def _binary(op: Op, x: Facts, y: Facts, trusting: bool) -> Facts | None:
    kind, right, element = op.declaration, op["y"].constant, element_of(op["x"].type)
    if not element.is_int():
        return None
    both, either, wraps = x.nonnegative and y.nonnegative, x.nonnegative or y.nonnegative, element.int_bitwidth < 32
    natural = trusting or x.nonnegative or kind in (ops.divui, ops.remui)
    power = 1 << right if right in range(min(element.int_bitwidth - 1, 30)) else None

    def each(rule: Callable[..., Runs], nonnegative: bool, *more: Any) -> Facts:
        return Facts(tuple(rule(a, b, *more) for a, b in zip(x.dims, y.dims)), nonnegative)

    if kind in (ops.addi, ops.subi):
        total = each(_sum, both and kind is ops.addi and not wraps, 1, kind is ops.subi)
        return Facts(tuple(_unbroken(runs, element.int_bitwidth) for runs in total.dims)) if wraps else total
    if kind in (ops.muli, ops.divsi, ops.divui) and right == 1:
        return x
    if kind is ops.muli:
        return y if op["x"].constant == 1 else each(_plain, both and not wraps, int.__mul__)
    if kind is ops.shli:
        return each(_plain, x.nonnegative and not wraps, lambda own, _: own * (power or 1))
    if kind in (ops.divsi, ops.divui):
        return each(_quotient, both, natural, right)
    if kind in (ops.remsi, ops.remui):
        return each(_remainder, x.nonnegative, natural)
    # A shift and a mask round down, so they keep runs on both sides of zero.
    if kind in (ops.shrsi, ops.shrui) and power:
        return each(lambda a, b: _quotient(a, b._replace(divisor=power), True, power), x.nonnegative)
    if kind is ops.andi and right is not None and right > 0 and right + 1 == _factor(right + 1):
        return each(lambda a, b: _remainder(a, b._replace(divisor=right + 1), True), True)
    if kind is ops.andi:
        return each(_plain, either, max)
    if kind in (ops.ori, ops.xori, ops.minsi, ops.minui, ops.maxui, ops.maxsi):
        return each(_plain, either if kind in (ops.maxsi, ops.minui) else both)
    if kind is ops.cmpi and op["predicate"] not in ("eq", "ne"):
        return each(_comparison, False, op["predicate"])
    return None


def _promises(condition: Value) -> Iterator[tuple[Value, int, bool]]:
    """Yields what an assumption says: a value, what it is a multiple of, and whether it is at least zero."""
    op = condition.op
    if op is not None and op.declaration is ops.andi:
        for operand in op.operands:
            yield from _promises(operand)
    elif op is not None and op.declaration is ops.cmpi:
        (x, y), predicate = op.operands, op["predicate"]
        if predicate in ("slt", "sle"):
            x, y, predicate = y, x, predicate.replace("l", "g")
        if predicate in ("sgt", "sge") and y.constant is not None and y.constant + (predicate == "sgt") >= 0:
            yield x, 1, True
        elif predicate == "eq" and y.constant == 0 and x.op and x.op.declaration in (ops.remsi, ops.remui):
            yield x.op["x"], _factor(x.op["y"].constant or 1), False


def _hinted(op: Op, x: Facts) -> Facts:
    def promise(runs: Runs, number: int, longest: int) -> Runs:
        if op["kind"] == "multiple_of":
            return runs._replace(divisor=max(runs.divisor, _factor(number)))
        length = min(_factor(number), longest)
        if op["kind"] == "max_constancy":
            return runs._replace(constant=max(runs.constant, length))
        return runs._replace(contiguous=max(runs.contiguous, length))

    return x._replace(dims=tuple(map(promise, x.dims, op["values"], _lengths(op.result))))


def _reshaped(op: Op, x: Facts) -> Facts | None:
    kind, result = op.declaration, op.result
    unit, lengths = _unit(result), _lengths(result)
    alone = Runs(divisor=x.everywhere(unit))
    dims: Any
    if kind is ops.splat:
        dims = [alone._replace(constant=length) for length in lengths]
    elif kind is ops.expand_dims:
        dims = [*x.dims[: op["axis"]], alone, *x.dims[op["axis"] :]]
    elif kind is ops.broadcast:
        pairs = zip(x.dims, op["x"].type.shape, lengths)
        dims = [runs if extent > 1 else alone._replace(constant=length) for runs, extent, length in pairs]
    elif kind is ops.permute:
        dims = [x.dims[dim] for dim in op["order"]]
    elif kind is ops.reshape:
        dims = [*[alone] * (len(lengths) - 1), x.dims[-1].cut(lengths[-1], unit)]
    else:
        return None
    return Facts(tuple(dims), x.nonnegative)


def _converted(op: Op, x: Facts) -> Facts | None:
    old, new = element_of(op["x"].type), element_of(op.result.type)
    if old.is_ptr() and new.is_ptr() and _unit(op["x"]) == _unit(op.result):
        return x
    if op.declaration is ops.bitcast:
        if old.is_floating() or new.is_floating():
            return None
        return Facts(tuple(Runs(1, runs.constant, runs.divisor_at(1, _unit(op["x"]))) for runs in x.dims))
    if not (old.is_int() and new.is_int()):
        return None
    if min(old.int_bitwidth, new.int_bitwidth) >= 32 and (op["signed"] or x.nonnegative):
        return x
    widens = new.int_bitwidth > old.int_bitwidth and (x.nonnegative or not op["signed"])
    return Facts(tuple(_unbroken(runs, min(old.int_bitwidth, new.int_bitwidth)) for runs in x.dims), widens)


class _Analysis(dict[Value, Facts]):
    def __init__(self, trusting: bool) -> None:
        self.trusting = trusting
        self.carried: set[Value] = set()
        """Control flow hands these values on. Facts about them may only weaken, or a loop would never settle."""

    def __missing__(self, value: Value) -> Facts:
        return Facts(tuple(Runs(divisor=_unit(value)) for _ in _lengths(value)))

    def flow(self, op: Op) -> bool:
        """Weakens what is known of each destination to fit its sources. Says whether anything changed."""
        changed = False
        for source, destination in op.declaration.flows(op):
            self.carried.add(destination)
            if source in self:
                new = self[source]
                if destination in self:
                    old, unit = self[destination], _unit(source)
                    new = Facts(
                        tuple(_meet(a, b, unit) for a, b in zip(old.dims, new.dims)),
                        old.nonnegative and new.nonnegative,
                    )
                changed |= new != self.get(destination)
                self[destination] = new
        return changed

    def run(self, block: Block) -> None:
        # An assumption counts for values of its own block, which do not exist on any path that skips it.
        promises: dict[Value, list[tuple[int, bool]]] = defaultdict(list)
        for op in block.ops:
            for value, divisor, nonnegative in _promises(op["condition"]) if op.declaration is ops.assume else ():
                promises[value].append((divisor, nonnegative))

        def strengthen(values: Iterable[Value]) -> None:
            for value in values if promises else ():
                for divisor, nonnegative in promises.get(value, ()):
                    dims = tuple(runs._replace(divisor=max(runs.divisor, divisor)) for runs in self[value].dims)
                    self[value] = Facts(dims, nonnegative or self[value].nonnegative)

        strengthen(value for value in block.arguments if value not in self.carried)
        for op in block.ops:
            if op.declaration is ops.for_:
                start, step = self[op["start"]], self[op["step"]]
                self[op.regions[0].arguments[0]] = Facts((_plain(start.dims[0], step.dims[0]),), start.nonnegative)
            if any(True for _ in op.declaration.flows(op)):
                self.flow(op)
                while True:
                    for region in op.regions:
                        self.run(region)
                    if not self.flow(op):
                        break
            elif op.declaration is not ops.placeholder:  # Nothing reads one, so it weakens no fact.
                for region in op.regions:
                    self.update({argument: self[argument] for argument in region.arguments})
                    self.run(region)
                for result in op.results:
                    known = self.infer(op) if len(op.results) == 1 else None
                    self[result] = known or self.__missing__(result)
                strengthen(op.results)

    def infer(self, op: Op) -> Facts | None:
        kind, result = op.declaration, op.result
        operands = [self[value] for value in op.operands]
        if op.declaration is ops.literal:
            return Facts((Runs(divisor=_factor(op["value"])),), op["value"] >= 0) if result.type.is_int() else None
        if kind in (ops.program_id, ops.num_programs):
            return Facts((Runs(),), True)
        if kind is ops.arange:
            (length,) = _lengths(result)
            whole = length == result.type.shape[0]
            return Facts((Runs(length, 1, min(_factor(op["start"]), _HUGE if whole else length)),), op["start"] >= 0)
        if kind in (ops.convert_layout, ops.set_auto_layout):
            return operands[0]
        if kind is ops.hint:
            return _hinted(op, operands[0])
        if kind is ops.add_pointer:
            pointer, offset = operands
            return Facts(tuple(_sum(a, b, _unit(result)) for a, b in zip(pointer.dims, offset.dims)))
        if kind is ops.select:
            choice, x, y = operands
            unit = _unit(result)
            dims = (_meet(a, b, unit).cut(c.constant, unit) for c, a, b in zip(choice.dims, x.dims, y.dims))
            return Facts(tuple(dims), x.nonnegative and y.nonnegative)
        known = None
        if kind in (ops.cast, ops.bitcast):
            known = _converted(op, operands[0])
        elif kind.name.startswith("arith.") and len(operands) == 2:
            known = _binary(op, operands[0], operands[1], self.trusting)
        elif len(operands) == 1:
            known = _reshaped(op, operands[0])
        # Inline assembly may read the lane's number, and a volatile load may see a change.
        repeatable = kind.keeps_layout and not (op.effects or op.regions or kind is ops.inline_asm)
        if known is None and (repeatable or (kind is ops.load and not op["volatile"])):
            constants = (min(runs.constant for runs in dim) for dim in zip(*(facts.dims for facts in operands)))
            return Facts(tuple(Runs(1, constant, _unit(result)) for constant in constants))
        return known


def analyse_alignment(kernel: Kernel, trusting: bool = False) -> dict[Value, Facts]:
    """With `trusting`, every dividend is taken not to be negative, as Gluon takes it. The caller must check."""
    analysis = _Analysis(trusting)
    for parameter, divisor in zip(kernel.body.arguments, kernel.divisors):
        analysis[parameter] = Facts((Runs(divisor=max(_factor(divisor), _unit(parameter))),))
    analysis.run(kernel.body)
    return analysis
