"""Runs the statements of a jit function.

The statements of a body wait on a stack. A constexpr `if` pushes the branch that it takes, and a run-time `if` or a
loop runs its bodies on stacks of their own. `branches.py` explains the *ends* that running a body gives.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.frontend import loops, operators
from gluonlite.frontend.branches import Branch, End, Ends, Exit, resume
from gluonlite.frontend.expressions import Expressions, at_run_time
from gluonlite.frontend.frame import RESULT, STOPPED, Frame, unsupported
from gluonlite.language._builtin import builder, static
from gluonlite.language._hints import HINTS

_REFUSED = {
    ast.Try: ("`try`", "check the condition with `if` or `gl.static_assert`"),
    ast.FunctionDef: ("a nested `def`", "define it outside with `@gluon.jit`, or use a lambda"),
    ast.ClassDef: ("a nested `class`", "define it outside with `@gluon.aggregate`"),
    ast.Import: ("`import`", "import at the top of the file"),
    ast.ImportFrom: ("`import`", "import at the top of the file"),
    ast.Global: ("`global`", "return the value, or store it to memory"),
    ast.Nonlocal: ("`nonlocal`", "return the value, or store it to memory"),
    ast.Raise: ("`raise`", "use `gl.static_assert` or `gl.device_assert`"),
    ast.Match: ("`match`", "use `if` and `elif`"),
    ast.Delete: ("`del`", "remove it: values and buffers are freed after their last use"),
}

_MOST_NESTED_GUARDS = 8
"""The statements after `if c: return` go in its `else`. After this many guards in a row, flags keep the IR flat."""


def run_function(frame: Frame) -> Any:
    """Runs the body of the frame's function, and returns what that returns."""
    with builder().changes.inside(frame):
        ends = _Body(frame, frame.function.tree.body, Exit.RETURN, may_return=True).run()
    frame.variables = ends[Exit.RETURN].variables
    for name in frame.variables.keys() - {RESULT}:  # A closure may hold these for as long as it likes.
        builder().changes.from_the_host(frame.variables[name])
    return frame.variables[RESULT]


class _Body:
    """Runs a list of statements. Reaching their end counts as the exit `at_the_end`.

    Each kind of statement has a method with the name of its node. One that may leave the body returns its ends.
    """

    def __init__(self, frame: Frame, statements: Sequence[ast.stmt], at_the_end: Exit, may_return: bool) -> None:
        self.frame, self.at_the_end, self.may_return = frame, at_the_end, may_return
        self.expressions = Expressions(frame)
        self.evaluate = self.expressions.evaluate
        self._stack = list(reversed(statements))
        self._nested_guards = 0

    def run(self) -> Ends:
        """Runs all the statements, and returns their ends."""
        ends = self._advance()
        while Exit.ONWARD in ends and (self._stack or self.at_the_end is not Exit.ONWARD):
            ends = resume(self.frame, self._latest, ends, self._advance)
        return ends

    def _advance(self) -> Ends:
        """Runs statements until none is left, or one may leave the body."""
        while self._stack:
            node = self._latest = self._stack.pop()
            self.frame.at(node)
            builder().step()
            handler = getattr(self, f"_{type(node).__name__}", None)
            if handler is None:
                unsupported(*_REFUSED.get(type(node), ("this statement", "use assignments, `if`, `for` and `while`")))
            if ends := handler(node):
                if set(ends) != {Exit.ONWARD}:
                    return ends
                self.frame.variables = ends[Exit.ONWARD].variables
        return self._leave(self.at_the_end)

    def _leave(self, exit: Exit, result: Any = None) -> Ends:
        variables = self.frame.variables
        if exit is Exit.RETURN:
            # The variables end with the function, except those that a returned lambda or generator may yet read.
            kept = self.frame.function.captured_names if result is not None else ()
            variables = {name: variables[name] for name in kept if name in variables} | {RESULT: result}
        return {exit: End(variables)}

    def _run_inner(self, statements: Sequence[ast.stmt], at_the_end: Exit = Exit.ONWARD) -> Ends:
        return _Body(self.frame, statements, at_the_end, self.may_return).run()

    # Plain statements

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Expr(self, node: ast.Expr) -> None:
        call = node.value
        if not isinstance(call, ast.Call):
            self.evaluate(call)
            return
        function = self.evaluate(call.func)
        result = self.expressions.call(call, function)
        if reason := getattr(function, "_must_use_result", False):
            raise CompilationError(
                f"the result of `{ast.unparse(call.func)}` is dropped",
                cause="" if reason is True else reason,
                fix="assign it to a variable",
            )
        if any(function is hint for hint in HINTS) and call.args and isinstance(call.args[0], ast.Name):
            self.frame.write(call.args[0].id, result)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        self.frame.at(node)
        for target in node.targets:
            self.expressions.bind(target, value, as_stored=at_run_time)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.evaluate(node.value)
            self.frame.at(node)
            self.expressions.bind(node.target, value if self._is_constexpr(node.annotation) else at_run_time(value))

    def _is_constexpr(self, annotation: ast.expr) -> bool:
        # Python does not evaluate a local's annotation, so it may name what is not in reach.
        if "constexpr" in ast.unparse(annotation):
            return True
        return isinstance(annotation, ast.Name) and self.frame.function.scope().get(annotation.id) is gl.constexpr

    def _AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.evaluate(node.target), self.evaluate(node.value)
        self.frame.at(node)
        self.expressions.bind(node.target, at_run_time(operators.in_place(node.op, old, operand)))

    def _Assert(self, node: ast.Assert) -> None:
        condition = self.expressions.truth(node.test)
        if isinstance(condition, gl.tensor) or not condition:
            with builder().changes.at_run_time():
                message = self.evaluate(node.msg) if node.msg else ast.unparse(node.test)
            self.frame.at(node)
            gl.device_assert(condition, message)

    def _With(self, node: ast.With, first_item: int = 0) -> Ends:
        if first_item == len(node.items):
            return self._run_inner(node.body)
        item = node.items[first_item]
        manager = self.evaluate(item.context_expr)
        self.frame.at(item.context_expr)
        # The manager is not told of errors, so that it cannot hide one and leave half of a kernel.
        with builder().changes.watching(static(manager, "a context manager")):
            entered = manager.__enter__()
            if item.optional_vars:
                self.expressions.bind(item.optional_vars, entered)
            try:
                ends = self._With(node, first_item + 1)
                self.frame.at(item.context_expr)
            finally:
                manager.__exit__(None, None, None)
        return ends

    # Exits

    def _Return(self, node: ast.Return) -> Ends:
        if not self.may_return:
            unsupported("`return` inside a run-time loop", "set a variable and `break`, then return after the loop")
        return self._leave(Exit.RETURN, self.evaluate(node.value) if node.value else None)

    def _Continue(self, node: ast.Continue) -> Ends:
        return self._leave(Exit.NEXT)

    def _Break(self, node: ast.Break) -> Ends:
        self.frame.variables[STOPPED] = True
        return self._leave(Exit.NEXT)

    # Branches

    def _If(self, node: ast.If) -> Ends | None:
        condition = self.expressions.condition(node.test)
        if isinstance(condition, bool):
            self._stack += reversed(node.body if condition else node.orelse)
            return None
        arms = [functools.partial(self._run_inner, body) for body in (node.body, node.orelse)]
        branch, ends = self._build_arms(node.test, condition, arms)
        going_on = [side for side in (0, 1) if Exit.ONWARD in ends[side]]
        if len(going_on) == 1 and self._nested_guards < _MOST_NESTED_GUARDS:
            # The statements that follow can only run after this arm, so they go inside it, and need no flag.
            (side,) = going_on
            self._nested_guards += 1
            ends[side] = branch.resume(side, ends[side], ends[1 - side], self._advance)
            self._nested_guards -= 1
        return branch.merge(ends[0], ends[1])

    def _build_arms(
        self, node: ast.AST, condition: gl.tensor, arms: Sequence[Callable[[], Ends]]
    ) -> tuple[Branch, list[Ends]]:
        branch, ends = Branch(self.frame, node, condition), []
        for side, arm in enumerate(arms):
            with branch.arm(side):
                ends.append(arm())
        return branch, ends

    def _unless(self, node: ast.AST, stopped: bool | gl.tensor, run: Callable[[], Ends]) -> Ends:
        """Calls `run` where a loop has not been `stopped` by a `break`."""
        skip = functools.partial(self._leave, Exit.ONWARD)
        if isinstance(stopped, bool):
            return skip() if stopped else run()
        branch, ends = self._build_arms(node, stopped, [skip, run])
        return branch.merge(ends[0], ends[1])

    # Loops

    def _While(self, node: ast.While) -> Ends:
        run_test = functools.partial(self.expressions.condition, node.test)
        loops.run_while(self.frame, node, run_test, functools.partial(self._run_loop_body, node))
        return self._end_loop(node)

    def _For(self, node: ast.For) -> Ends:
        iterable = self.evaluate(node.iter)
        self.frame.at(node.iter)
        if not isinstance(iterable, gl.range):
            return self._unroll(node, self.expressions.iterate(node.iter, iterable))
        if not isinstance(node.target, ast.Name):
            raise CompilationError("a `range` gives one integer at a time", fix="loop with one variable")
        loops.run_for(self.frame, node, node.target.id, iterable, functools.partial(self._run_loop_body, node))
        return self._end_loop(node)

    def _run_loop_body(self, node: ast.For | ast.While) -> None:
        ends = _Body(self.frame, node.body, Exit.NEXT, may_return=False).run()
        self.frame.variables = ends[Exit.NEXT].variables

    def _end_loop(self, node: ast.For | ast.While) -> Ends:
        """Runs the loop's `else`, unless the loop met a `break`."""
        stopped, self.frame.variables[STOPPED] = self.frame.variables[STOPPED], False
        return self._unless(node, stopped if node.orelse else True, functools.partial(self._run_inner, node.orelse))

    def _unroll(self, node: ast.For, items: Iterator[Any]) -> Ends:
        is_exhausted = False

        def run_iteration() -> Ends:
            nonlocal is_exhausted
            for item in items:
                self.frame.variables[STOPPED] = False
                self.expressions.bind(node.target, item)
                ends = self._run_inner(node.body, Exit.NEXT)
                return {Exit.ONWARD if exit is Exit.NEXT else exit: end for exit, end in ends.items()}
            is_exhausted = True
            return self._leave(Exit.ONWARD)

        def run_unless_stopped() -> Ends:
            return self._unless(node, self.frame.variables[STOPPED], run_iteration)

        ends = self._leave(Exit.ONWARD)
        while Exit.ONWARD in ends:
            if is_exhausted or ends[Exit.ONWARD].variables[STOPPED] is True:
                return resume(self.frame, node, ends, functools.partial(self._end_loop, node))
            ends = resume(self.frame, node, ends, run_unless_stopped)
        return ends
