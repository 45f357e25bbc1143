"""Run-time `if`, `for` and `while`: builds their regions, and passes the variables that change through them."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gluonlite import ir
from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.frontend.frame import Deferred, Frame, Unusable
from gluonlite.frontend.joins import Mismatch, as_leaf, conform, joined, zip_values
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, describe, emit
from gluonlite.language._promotion import common_type
from gluonlite.language._structure import Leaf, map_leaves
from gluonlite.language._tensor import convert, shape_of

Arm = Callable[[], Any]


class _Branch:
    """An `if` whose two arms have been built, and whose results are being collected."""

    def __init__(self, frame: Frame, node: ast.AST, arms: Sequence[Arm]) -> None:
        self.blocks = ir.Block(), ir.Block()
        self.values, self.variables = [], []
        self._yields: list[tuple[ir.Value, ir.Value]] = []
        self._results: list[Leaf] = []
        before = frame.variables
        for block, arm in zip(self.blocks, arms):
            frame.variables = dict(before)
            with builder().inside(block):
                self.values.append(arm())
            self.variables.append(frame.variables)
        frame.variables = before
        frame.at(node)

    def join(self, first: Any, second: Any, name: str) -> Any:
        """The value after the `if`. Its leaves get their IR values in `finish`."""
        if first is second:
            return first
        values = []
        for block, value in zip(self.blocks, (first, second)):
            with builder().inside(block):
                values.append(value.compute() if isinstance(value, Deferred) else value)
        return zip_values(self._join_leaves, values[0], values[1], name)

    def _join_leaves(self, first: Any, second: Any, name: str) -> Leaf:
        with builder().inside(self.blocks[0]):
            model = as_leaf(first, second, name)
        with builder().inside(self.blocks[1]):
            other = as_leaf(second, first, name)
            handle = conform(other, model, name)
        if handle is model.handle:
            return model
        self._yields.append((model.handle, handle))
        self._results.append(joined(model, other, handle))
        return self._results[-1]

    def finish(self, condition: gl.tensor) -> None:
        for side, block in enumerate(self.blocks):
            with builder().inside(block):
                emit(ops.yield_, [pair[side] for pair in self._yields])
        for result, handle in zip(self._results, emit(ops.if_, condition, regions=self.blocks)):
            result.handle = handle


def _arms_differ(mismatch: Mismatch) -> str:
    return f"if the condition holds it is {mismatch.first}\notherwise it is {mismatch.second}"


def choose_value(frame: Frame, node: ast.AST, condition: gl.tensor, arms: Sequence[Arm], what: str) -> Any:
    """What one of two arms returns."""
    branch = _Branch(frame, node, arms)
    try:
        value = branch.join(branch.values[0], branch.values[1], "")
    except Mismatch as mismatch:
        summary = f"the type of {what} depends on a run-time condition"
        raise CompilationError(summary, cause=_arms_differ(mismatch), fix=mismatch.fix) from None
    branch.finish(condition)
    return value


def run_if(frame: Frame, node: ast.expr, condition: gl.tensor, arms: Sequence[Arm]) -> None:
    """Runs one of two arms for the variables that it assigns."""
    branch = _Branch(frame, node, arms)
    first, second = branch.variables
    after = {}
    for name in first | second:
        cause = f"the run-time `if` at line {node.lineno} assigns it in only one branch"
        missing = Unusable(f"`{name}` may have no value here", cause, "assign it before the `if` too")
        values = first.get(name, missing), second.get(name, missing)
        try:
            after[name] = next((x for x in values if isinstance(x, Unusable)), None) or branch.join(*values, name)
        except Mismatch as mismatch:
            summary = f"the type of `{mismatch.name}` depends on the run-time `if` at line {node.lineno}"
            after[name] = Unusable(summary, _arms_differ(mismatch), mismatch.fix)
    branch.finish(condition)
    for name, value in after.items():
        frame.write(name, value)


class _Loop:
    """The variables that a loop carries from one iteration to the next.

    Every variable that the body assigns is tried as it stands. If a constant turns out to change, or a variable to
    change its type, `close` corrects it and the body is built again.
    """

    def __init__(self, frame: Frame, node: ast.For | ast.While) -> None:
        self.frame, self.node = frame, node
        self.before = frame.variables
        assigned = [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        self.assigned = list(dict.fromkeys(assigned))
        for name in self.assigned:
            if name not in self.before or isinstance(self.before[name], Deferred):
                cause = f"it is first assigned in the loop at line {node.lineno}, which may not have run"
                self.before[name] = Unusable(f"`{name}` may have no value here", cause, "assign it before the loop too")
        self.initial: list[ir.Value] = []
        self.yields: list[ir.Value] = []
        self._results: list[Leaf] = []

    def open(self) -> list[ir.Value]:
        """Gives the carried variables fresh IR values for a region, and returns those."""
        arguments: list[ir.Value] = []

        def carry(leaf: Leaf, name: str) -> Leaf:
            arguments.append(ir.Value(leaf.handle.type, name=name))
            return leaf._with_handle(arguments[-1])

        self.frame.variables = self.before | {
            name: map_leaves(carry, self.before[name], name) for name in self.assigned
        }
        return arguments

    def close(self, body: ir.Block) -> bool:
        """Matches the variables at the end of the body with those before the loop. False if it must be built again."""
        self.initial, self.yields, self._results = [], [], []
        self._after, settled = {}, True
        for name in self.assigned:
            first, last = self.before[name], self.frame.variables[name]
            if isinstance(first, Unusable):
                continue
            with builder().inside(body):
                last = last.compute() if isinstance(last, Deferred) else last
            try:
                if not isinstance(last, Unusable):
                    last, self.before[name] = self._carry(body, first, last, name)
            except Mismatch as mismatch:
                last = Unusable(
                    f"`{mismatch.name}` changes its type in the loop at line {self.node.lineno}",
                    f"before the loop it is {mismatch.first}\nafter an iteration it is {mismatch.second}",
                    mismatch.fix,
                )
            if isinstance(last, Unusable):
                self.before[name] = last
            self._after[name] = last
            settled &= self.before[name] is first
        return settled

    def _carry(self, body: ir.Block, first: Any, last: Any, name: str) -> tuple[Any, Any]:
        """The variable after the loop, and before it with the numbers that change made run-time values."""

        def carry(model: Leaf, value: Any, name: str) -> Leaf:
            with builder().inside(body):
                value = as_leaf(value, model, name)
                self.yields.append(conform(value, model, name))
            self.initial.append(model.handle)
            self._results.append(joined(model, value, model.handle))
            return self._results[-1]

        first = zip_values(as_leaf, first, last, name)
        return zip_values(carry, first, last, name), first

    def drop_unchanged(self, regions: Sequence[ir.Block], arguments: Sequence[list[ir.Value]]) -> None:
        """Stops carrying what the body, the last region, hands on untouched, so that analyses see those values."""
        changing = [i for i, handle in enumerate(self.yields) if handle is not arguments[-1][i]]
        outer = {each[i]: self.initial[i] for each in arguments for i in range(len(each)) if i not in changing}
        for region, each in zip(regions, arguments):
            region.arguments += [each[i] for i in changing]
            _substitute(region.walk() if outer else (), outer)
        self.yields = [outer.get(self.yields[i], self.yields[i]) for i in changing]
        self.initial, self._results = [self.initial[i] for i in changing], [self._results[i] for i in changing]
        self.outer = outer

    def finish(self, handles: Sequence[ir.Value]) -> None:
        """Leaves the variables as they are after the loop."""
        for result, handle in zip(self._results, handles):
            result.handle = handle
        self.frame.variables = self.before
        for name, value in self._after.items():
            self.frame.write(name, value)


def _substitute(users: Iterable[ir.Op], new: dict[ir.Value, ir.Value]) -> None:
    for op in users:
        for name, operand in op.inputs.items():
            if operand is not None:
                several = isinstance(operand, tuple)
                op.inputs[name] = tuple(new.get(x, x) for x in operand) if several else new.get(operand, operand)  # type: ignore[arg-type,union-attr]


def _loop_bounds(bounds: gl.range) -> tuple[Any, list[gl.tensor]]:
    """The type of a loop's variable, and its start, end and step in the signed type that counts."""
    values = [gl.to_tensor(bound) for bound in (bounds.start, bounds.end, bounds.step)]
    for value in values:
        if shape_of(value) or not value.dtype.is_int():
            raise CompilationError(
                f"the bounds of a loop must be integer scalars, not {describe(value)}",
                fix="convert a float with `.to(gl.int32)`, and reduce a tensor first",
            )
    element = functools.reduce(common_type, [value.dtype for value in values])
    counter = gl.int64 if element.int_bitwidth + element.is_int_unsigned() > 32 else gl.int32
    return element, [convert(value, counter) for value in values]


def run_for(frame: Frame, node: ast.For, name: str, bounds: gl.range, run_body: Arm) -> None:
    """A loop of the variable `name` over a range."""
    element, (start, end, step) = _loop_bounds(bounds)
    known, source = step.handle.constant, step.handle.op
    goes_up = known > 0 if known is not None else bool(source and source.declaration is ops.num_programs)
    sign: Any = 1 if goes_up else -1 if known is not None else gl.where(step < 0, -1, 1)
    stride = step if goes_up else step * sign if known is None else convert(-known, step.dtype)
    lowest = -(1 << step.dtype.int_bitwidth - 1)

    def distance() -> gl.tensor:
        """How far the end lies ahead of the start, to be read as unsigned."""
        return gl.where(gl.where(step < 0, start > end, start < end), (end - start) * sign, 0)

    def value_at(counter: gl.tensor) -> gl.tensor:
        return convert(counter if goes_up else start + (counter + lowest) * sign, element)

    def last_value() -> gl.tensor:
        unsigned = gl.uint64 if step.dtype == gl.int64 else gl.uint32
        later_iterations = (gl.maximum(convert(distance(), unsigned), 1) - 1) // convert(stride, unsigned)
        return convert(start + convert(later_iterations, step.dtype) * step, element)

    # The IR counts up. So any other loop counts the distance from its start, plus `lowest` so that every distance fits.
    limits = [start, end, step] if goes_up else [convert(lowest, step.dtype), distance() + lowest, stride]
    frame.variables.pop(name, None)
    loop = _Loop(frame, node)
    while True:
        body, carried = ir.Block([step.dtype]), loop.open()
        with builder().inside(body):
            frame.write(name, value_at(gl.tensor(body.arguments[0], step.dtype)))
            run_body()
        frame.at(node.iter)
        if loop.close(body):
            break
    loop.drop_unchanged([body], [carried])
    with builder().inside(body):
        emit(ops.yield_, loop.yields)
    loop.finish(emit(ops.for_, *limits, loop.initial, regions=[body]))
    frame.variables[name] = Deferred(last_value)


def run_while(frame: Frame, node: ast.While, run_test: Callable[[], bool | gl.tensor], run_body: Arm) -> None:
    """A loop that runs while a condition holds."""
    before = dict(frame.variables)
    loop = _Loop(frame, node)
    while True:
        test, tested = ir.Block(), loop.open()
        with builder().inside(test):
            condition = run_test()
            if condition is False:
                frame.variables = before
                return
            holds = gl.to_tensor(condition).handle
        body, carried = ir.Block(), loop.open()
        with builder().inside(body):
            run_body()
        frame.at(node.test)
        if loop.close(body):
            break
    loop.drop_unchanged([test, body], [tested, carried])
    with builder().inside(test):
        emit(ops.condition, loop.outer.get(holds, holds), test.arguments)
    with builder().inside(body):
        emit(ops.yield_, loop.yields)
    loop.finish(emit(ops.while_, loop.initial, regions=[test, body]))
