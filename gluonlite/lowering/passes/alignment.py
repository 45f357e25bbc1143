"""What is known about integers and pointers along each dimension, so that global accesses can be wide.

In `base + 32 * row[:, None] + arange(0, 32)[None, :]`, each row is a run of 32 consecutive addresses that starts on a
multiple of 32 elements, if `base` does. Runs are powers of two long and start at multiples of their length.
Arithmetic on 32 bits or more is taken not to overflow.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from gluonlite.core.dtypes import pointer_type
from gluonlite.ir import Block, Kernel, Op, TensorType, Value, element_of, ops

_HUGE = 1 << 30


def _factor(number: int) -> int:
    """The largest power of two that divides `number`."""
    return min(number & -number, _HUGE) or _HUGE


class Runs(NamedTuple):
    """One dimension. Runs of `contiguous` elements count up by one from a multiple of `divisor` (bytes, for pointers).
    Runs of `constant` elements are equal."""

    contiguous: int = 1
    constant: int = 1
    divisor: int = 1

    def divisor_at(self, length: int, unit: int = 1) -> int:
        """What the first element of each run of `length` is a multiple of."""
        return self.divisor if length >= self.contiguous else min(self.divisor, length * unit)

    def cut(self, length: int, unit: int = 1) -> Runs:
        """The same facts about runs no longer than `length`."""
        return Runs(min(self.contiguous, length), min(self.constant, length), self.divisor_at(length, unit))


class Facts(NamedTuple):
    """A scalar counts as having one dimension."""

    dims: tuple[Runs, ...]
    nonnegative: bool = False

    def vector(self, dim: int, element_bytes: int) -> int:
        """How many pointers in a row along `dim` make one aligned access."""
        return min(self.dims[dim].contiguous, max(self.dims[dim].divisor // element_bytes, 1))

    def everywhere(self, unit: int = 1) -> int:
        """What every element is a multiple of."""
        return max(runs.divisor_at(1, unit) for runs in self.dims)


def _unit(value: Value) -> int:
    element = element_of(value.type)
    return element.element_ty.itemsize if isinstance(element, pointer_type) else 1


def _lengths(value: Value) -> list[int]:
    """The longest possible run along each dimension."""
    return [_factor(extent) for extent in value.type.shape] if isinstance(value.type, TensorType) else [1]


def _meet(a: Runs, b: Runs, unit: int) -> Runs:
    length = min(a.contiguous, b.contiguous)
    return Runs(length, min(a.constant, b.constant), min(a.divisor_at(length, unit), b.divisor_at(length, unit)))


def _sum(a: Runs, b: Runs, unit: int = 1, subtract: bool = False) -> Runs:
    length = max(min(a.contiguous, b.constant), 1 if subtract else min(a.constant, b.contiguous))
    return Runs(length, min(a.constant, b.constant), min(a.divisor_at(length, unit), b.divisor_at(length) * unit))


def _same_side(counting: Runs, bound: Runs) -> int:
    """The length of runs that no multiple of `bound` falls strictly inside."""
    return min(counting.contiguous, counting.divisor, bound.constant, bound.divisor_at(1))


def _plain(a: Runs, b: Runs, divisor: Callable[[int, int], int] = min) -> Runs:
    return Runs(1, min(a.constant, b.constant), min(divisor(a.divisor_at(1), b.divisor_at(1)), _HUGE))


def _binary(op: Op, x: Facts, y: Facts) -> Facts | None:
    kind, right = op.declaration, op["y"].constant
    both, natural = x.nonnegative and y.nonnegative, x.nonnegative or kind in (ops.divui, ops.remui, ops.shrui)

    def each(rule: Callable[[Runs, Runs], Runs], nonnegative: bool) -> Facts:
        return Facts(tuple(map(rule, x.dims, y.dims)), nonnegative)

    if kind in (ops.addi, ops.subi):
        return each(lambda a, b: _sum(a, b, subtract=kind is ops.subi), both and kind is ops.addi)
    if kind in (ops.muli, ops.divsi, ops.divui) and right == 1:
        return x
    if kind is ops.muli:
        return y if op["x"].constant == 1 else each(lambda a, b: _plain(a, b, int.__mul__), both)
    if kind is ops.shli:
        scale = 1 << right if right in range(31) else 1
        return each(lambda a, b: _plain(a, b, lambda own, _: own * scale), x.nonnegative)
    # Division truncates, so below zero a run that starts on a multiple of the divisor is not of one piece.
    if kind in (ops.divsi, ops.divui):
        exact = right is not None and right > 0 and right & right - 1 == 0

        def quotient(a: Runs, b: Runs) -> Runs:
            constant = max(min(a.constant, b.constant), _same_side(a, b) if natural else 1)
            return Runs(1, constant, max(a.divisor_at(1) // right, 1) if exact else 1)

        return each(quotient, both)
    if kind in (ops.remsi, ops.remui):

        def remainder(a: Runs, b: Runs) -> Runs:
            length = _same_side(a, b) if natural else 1
            return Runs(length, min(a.constant, b.constant), min(a.divisor_at(length), b.divisor_at(1)))

        return each(remainder, x.nonnegative)
    if kind is ops.andi:
        return each(lambda a, b: _plain(a, b, max), x.nonnegative or y.nonnegative)
    if kind in (ops.ori, ops.xori, ops.minsi, ops.minui, ops.maxui):
        return each(_plain, both)
    if kind is ops.maxsi:
        return each(_plain, x.nonnegative or y.nonnegative)
    if kind is ops.cmpi and op["predicate"] not in ("eq", "ne"):
        rising_left = op["predicate"][1:] in ("lt", "ge")

        def comparison(a: Runs, b: Runs) -> Runs:
            return Runs(1, max(min(a.constant, b.constant), _same_side(a, b) if rising_left else _same_side(b, a)))

        return each(comparison, False)
    return None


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
        if old == new:
            return x
        return (
            Facts(tuple(Runs(1, runs.constant, runs.divisor_at(1, _unit(op["x"]))) for runs in x.dims))
            if {old.is_floating(), new.is_floating()} == {False}
            else None
        )
    if not (old.is_int() and new.is_int()):
        return None
    if min(old.int_bitwidth, new.int_bitwidth) >= 32 and (op["signed"] or x.nonnegative):
        return x
    # A run may wrap around, unless it is aligned and short.
    longest = 1 << max(min(old.int_bitwidth, new.int_bitwidth) - 2, 0)
    widens = new.int_bitwidth > old.int_bitwidth and not op["signed"]
    return Facts(
        tuple(runs.cut(min(runs.divisor, longest)) if runs.contiguous > 1 else runs for runs in x.dims), widens
    )


class _Analysis(dict[Value, Facts]):
    def __missing__(self, value: Value) -> Facts:
        return Facts(tuple(Runs(divisor=_unit(value)) for _ in _lengths(value)))

    def flow(self, op: Op) -> bool:
        """Weakens what is known of each destination to fit its sources. Says whether anything changed."""
        changed = False
        for source, destination in op.declaration.flows(op):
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
            else:
                for region in op.regions:
                    self.update({argument: self[argument] for argument in region.arguments})
                    self.run(region)
                for result in op.results:
                    known = self.infer(op) if len(op.results) == 1 else None
                    self[result] = known or self.__missing__(result)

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
        elif "y" in op.inputs and len(operands) == 2 and kind.keeps_layout:
            known = _binary(op, *operands)
        elif len(operands) == 1:
            known = _reshaped(op, operands[0])
        if known is None and (kind is ops.load or (kind.keeps_layout and not op.effects and not op.regions)):
            if kind is ops.inline_asm:  # it may read the lane's number
                return None
            constants = (min(runs.constant for runs in dim) for dim in zip(*(facts.dims for facts in operands)))
            return Facts(tuple(Runs(1, constant, _unit(result)) for constant in constants))
        return known


def analyse_alignment(kernel: Kernel) -> dict[Value, Facts]:
    analysis = _Analysis()
    for parameter, divisor in zip(kernel.body.arguments, kernel.divisors):
        analysis[parameter] = Facts((Runs(divisor=max(_factor(divisor), _unit(parameter))),))
    analysis.run(kernel.body)
    return analysis
