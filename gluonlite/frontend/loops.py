"""Builds run-time `for` and `while` loops, and passes the variables that change from one iteration to the next."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gluonlite import ir
from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.core.source import assigned_names
from gluonlite.frontend.branches import choose_value
from gluonlite.frontend.frame import STOPPED, Frame, Unusable
from gluonlite.frontend.joins import Mismatch, as_leaf, conform, joined, zip_values
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, describe, emit
from gluonlite.language._promotion import common_type, holds
from gluonlite.language._structure import Leaf, map_leaves
from gluonlite.language._tensor import convert, literal, literal_of, shape_of


class _Carried:
    """Tracks the variables that a loop carries from one iteration to the next.

    Every variable that the body assigns is first tried as it stands. If a constant turns out to change, or a variable
    to change its type, `close` corrects its value before the loop, and the body is built again.
    """

    def __init__(self, frame: Frame, node: ast.For | ast.While, hidden_names: Sequence[str]) -> None:
        self.frame, self.node = frame, node
        self.before = dict(frame.variables)
        self.names = [*assigned_names(node), *hidden_names]
        for name in self.names:
            cause = f"it is first assigned in the loop at line {node.lineno}, which may not have run"
            missing = Unusable(f"`{name}` may have no value here", cause, "assign it before the loop too")
            self.before.setdefault(name, missing)
        # These three have an entry for each carried IR value.
        self.initial: list[ir.Value] = []
        self.yields: list[ir.Value] = []
        self._results: list[Leaf] = []

    def open(self) -> list[ir.Value]:
        """Gives the carried variables fresh IR values, to be the arguments of a region, and returns those."""
        arguments: list[ir.Value] = []

        def carry(leaf: Leaf, name: str) -> Leaf:
            arguments.append(ir.Value(leaf.handle.type, name=name))
            return leaf._with_handle(arguments[-1])

        carried = {name: map_leaves(carry, self.before[name], self.frame.shown_name(name)) for name in self.names}
        self.frame.variables = self.before | carried
        return arguments

    def close(self, body: ir.Block) -> bool:
        """Matches the variables at the end of the body with those before the loop. Says whether the body can stand."""
        self.initial, self.yields, self._results = [], [], []
        self._after, is_settled = {}, True
        for name in self.names:
            first, last = self.before[name], self.frame.variables[name]
            if isinstance(first, Unusable):
                continue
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
            is_settled &= self.before[name] is first
        return is_settled

    def _carry(self, body: ir.Block, first: Any, last: Any, name: str) -> tuple[Any, Any]:
        """Returns the variable after the loop, and before it with the numbers that change made run-time values."""

        def carry(model: Leaf, value: Any, name: str) -> Leaf:
            with builder().inside(body):
                value = as_leaf(value, model, name)
                self.yields.append(conform(value, model, name))
            self.initial.append(model.handle)
            self._results.append(joined(model, value, model.handle))
            return self._results[-1]

        first = zip_values(as_leaf, first, last, name)
        return zip_values(carry, first, last, name), first

    def add_arguments(self, regions: Sequence[ir.Block], opened: Sequence[list[ir.Value]]) -> dict[ir.Value, ir.Value]:
        """Makes what `open` returned for each region the arguments of that region. The last region is the body.

        What the body hands on untouched is not carried after all, so that analyses see the value from outside the loop.
        The result maps each such argument to that value.
        """
        changing = [i for i, handle in enumerate(self.yields) if handle is not opened[-1][i]]
        unchanged = set(range(len(self.yields))) - set(changing)
        outer = {arguments[i]: self.initial[i] for arguments in opened for i in unchanged}
        for region, arguments in zip(regions, opened):
            region.arguments += [arguments[i] for i in changing]
            _substitute(region.walk() if outer else (), outer)
        self.yields = [outer.get(self.yields[i], self.yields[i]) for i in changing]
        self.initial = [self.initial[i] for i in changing]
        self._results = [self._results[i] for i in changing]
        return outer

    def finish(self, handles: Sequence[ir.Value]) -> None:
        """Leaves the variables as they are after the loop, whose results are `handles`."""
        for result, handle in zip(self._results, handles):
            result.handle = handle
        self.frame.variables = self.before
        for name, value in self._after.items():
            self.frame.write(name, value)


def _substitute(users: Iterable[ir.Op], new: dict[ir.Value, ir.Value]) -> None:
    for op in users:
        for name, operand in op.inputs.items():
            if isinstance(operand, tuple):
                op.inputs[name] = tuple(new.get(value, value) for value in operand)
            elif operand is not None:
                op.inputs[name] = new.get(operand, operand)


def run_while(
    frame: Frame,
    node: ast.For | ast.While,
    run_test: Callable[[], bool | gl.tensor],
    run_body: Callable[[], None],
    hidden_names: Sequence[str] = (),
) -> None:
    """Builds a loop that runs while a condition holds and no `break` was met. It also carries `hidden_names`."""
    before, test_node = frame.variables, node.test if isinstance(node, ast.While) else node.iter
    carried = _Carried(frame, node, [*hidden_names, STOPPED])
    while True:
        test, test_arguments = ir.Block(), carried.open()
        with builder().inside(test), builder().changes.at_run_time():
            stopped = frame.variables[STOPPED]
            goes_on = run_test() if stopped is False else choose_value(frame, test_node, stopped, [bool, run_test])
            if goes_on is False:
                frame.variables = before
                return
            condition = gl.to_tensor(goes_on).handle
        body, body_arguments = ir.Block(), carried.open()
        frame.variables[STOPPED] = False
        with builder().inside(body), builder().changes.at_run_time():
            run_body()
        frame.at(test_node)
        if carried.close(body):
            break
    outer = carried.add_arguments([test, body], [test_arguments, body_arguments])
    with builder().inside(test):
        emit(ops.condition, outer.get(condition, condition), test.arguments)
    with builder().inside(body):
        emit(ops.yield_, carried.yields)
    carried.finish(emit(ops.while_, carried.initial, regions=[test, body]))


class _Range:
    """Holds the bounds of a `for` in the form that the IR wants, which is a signed counter that goes up.

    A loop that goes down counts the complements of its indices, since `~x` reverses the order of integers and never
    overflows. A uint64 index is counted with its top bit flipped, which gives it the order of an int64.
    """

    def __init__(self, bounds: gl.range) -> None:
        values = [_bound(bound) for bound in (bounds.start, bounds.end, bounds.step)]
        self.element = functools.reduce(common_type, [value.dtype for value in values])
        """This is the type of the loop's variable."""
        self.counter_type = gl.int64 if self.element.int_bitwidth + self.element.is_int_unsigned() > 32 else gl.int32
        self.start, end, self.step = (convert(value, self.counter_type) for value in values)
        known_step, step_op = self.step.handle.constant, self.step.handle.op
        flipped_bits: Any = 0
        self.stride = self.step
        if known_step is not None and known_step < 0:
            flipped_bits, self.stride = -1, convert(-known_step, self.counter_type)
        elif known_step is None and not (step_op and step_op.declaration is ops.num_programs):
            flipped_bits, self.stride = gl.where(self.step < 0, -1, 0).to(self.counter_type), gl.abs(self.step)
        if self.element == gl.uint64 and not any(map(_may_be_negative, values[:2])):
            flipped_bits = flipped_bits ^ -(2**63)
        self.counts_indices = literal(flipped_bits) == 0
        self.first, self.limit = (x if self.counts_indices else x ^ flipped_bits for x in (self.start, end))
        known = [value.handle.constant for value in (self.start, end, self.step)]
        self.surely_runs = None not in known and bool(range(*known))


def _may_be_negative(value: gl.tensor) -> bool:
    return value.dtype.is_int_signed() and (value.handle.constant is None or value.handle.constant < 0)


def _bound(bound: Any) -> gl.tensor:
    value = gl.to_tensor(bound)
    if shape_of(value) or not value.dtype.is_int():
        raise CompilationError(
            f"the bounds of a loop must be integer scalars, not {describe(value)}",
            fix="convert a float with `.to(gl.int32)`, and reduce a tensor first",
        )
    # The author did not ask for a literal such as 3_000_000_000 to be unsigned, and another bound may be negative.
    return convert(value, gl.int64) if value.dtype == gl.uint32 and literal_of(value) is not None else value


def run_for(frame: Frame, node: ast.For, name: str, bounds: gl.range, run_body: Callable[[], None]) -> None:
    """Builds a loop of the variable `name` over a range."""
    counting = _Range(bounds)
    previous = frame.variables.pop(name, None)
    if _is_read_outside(name, node, frame.function.tree):
        frame.variables[name] = _before_the_loop(name, previous, counting)
    # Where the counter is not the index, the index is carried beside it, so that analyses see what it is a multiple of.
    index_name, counter_name, more_name = (f"{what} at line {node.lineno}" for what in ("index", "counter", "more"))
    frame.variables[index_name] = counting.start

    def run_iteration(index: gl.tensor | None = None) -> None:
        if index is None:
            index = frame.variables[index_name]
            frame.variables[index_name] = index + counting.step
        frame.write(name, convert(index, counting.element))
        run_body()

    def count_and_run() -> None:
        counter = frame.variables[counter_name]
        unsigned = gl.uint64 if counter.dtype == gl.int64 else gl.uint32
        frame.variables[more_name] = (counting.limit - counter).to(unsigned) > counting.stride.to(unsigned)
        frame.variables[counter_name] = counter + counting.stride
        run_iteration()

    if not _run_counted(frame, node, counting, run_iteration, index_name):
        frame.variables |= {counter_name: counting.first, more_name: counting.first < counting.limit}
        hidden_names = [index_name, counter_name, more_name]
        run_while(frame, node, lambda: frame.variables[more_name], count_and_run, hidden_names)
    for hidden_name in (index_name, counter_name, more_name):
        frame.variables.pop(hidden_name, None)


def _run_counted(
    frame: Frame, node: ast.For, counting: _Range, run_iteration: Callable[[gl.tensor | None], None], index_name: str
) -> bool:
    """Builds an `scf.for`. That op cannot stop early, so if the body may `break`, this gives up and returns false."""
    before, carried = frame.variables, _Carried(frame, node, [index_name])
    while True:
        body, arguments = ir.Block([counting.counter_type]), carried.open()
        with builder().inside(body), builder().changes.at_run_time():
            run_iteration(gl.tensor(body.arguments[0], counting.counter_type) if counting.counts_indices else None)
        frame.at(node.iter)
        if frame.variables[STOPPED] is not False:
            frame.variables = before
            return False
        if carried.close(body):
            break
    carried.add_arguments([body], [arguments])
    with builder().inside(body):
        emit(ops.yield_, carried.yields)
    carried.finish(emit(ops.for_, counting.first, counting.limit, counting.stride, carried.initial, regions=[body]))
    return True


def _is_read_outside(name: str, loop: ast.For, node: ast.AST) -> bool:
    """Says whether anything in `node` may read the value that `loop` leaves in its variable `name`."""
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Load)
    if isinstance(node, ast.AugAssign) and name in assigned_names(node.target):
        return True
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.For) and name in assigned_names(node.target):
        holds_the_loop = node is not loop and node.lineno <= loop.lineno <= (node.end_lineno or 0)
        if not holds_the_loop:  # Its body reads its own index.
            children = [node.iter, *node.orelse]
    return any(_is_read_outside(name, loop, child) for child in children)


def _before_the_loop(name: str, previous: Any, counting: _Range) -> Any:
    """Returns what a loop's variable holds if the loop does not run: its `previous` value, or else the start."""
    element = counting.element
    if previous is None or isinstance(previous, Unusable) or counting.surely_runs:
        return convert(counting.start, element)
    number = literal_of(previous)
    if isinstance(number, int) and holds(element, number):
        return convert(number, element)
    is_integer = isinstance(previous, gl.tensor) and not shape_of(previous) and previous.dtype.is_int()
    if is_integer and common_type(previous.dtype, element) == element:
        return convert(previous, element)
    cause = f"if the loop does not run it stays {describe(previous)}, and otherwise it is a run-time {element}"
    return Unusable(f"the type of `{name}` depends on whether its loop runs", cause, "give the loop a name of its own")
