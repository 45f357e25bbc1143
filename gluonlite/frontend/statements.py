"""Runs the statements of a jit function.

Statements wait on a stack. A constexpr `if` pushes the branch that it takes, and an unrolled loop pushes its body
again and again. A run-time `if` that may return gives each branch the rest of the stack, so early returns become
plain if/else.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.frontend import control
from gluonlite.frontend.expressions import Expressions, at_run_time
from gluonlite.frontend.frame import Frame, unsupported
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


@dataclass(frozen=True)
class _NextIteration:
    """Marks the end of an unrolled loop's body on the stack."""

    loop: ast.For
    items: Sequence[Any]
    index: int


class Statements:
    """A run of statements. `enclosure` names the construct that they are in, if no `return` can leave it."""

    def __init__(self, frame: Frame, stack: list[Any], enclosure: str | None = None) -> None:
        self.frame, self.stack, self.enclosure = frame, stack, enclosure
        self.expressions = Expressions(frame)
        self.evaluate = self.expressions.evaluate
        self.result: Any = None

    def run(self, body: Sequence[ast.stmt]) -> Any:
        """Runs `body`, then the rest of the stack. Returns what a `return` gives."""
        self._push(body)
        while self.stack:
            node = self.stack.pop()
            if isinstance(node, _NextIteration):
                self._iterate(node)
                continue
            self.frame.at(node)
            builder().step()
            handler = getattr(self, f"_{type(node).__name__}", None)
            if handler is None:
                unsupported(*_REFUSED.get(type(node), ("this statement", "use assignments, `if`, `for` and `while`")))
            handler(node)
        return self.result

    def _push(self, body: Sequence[ast.stmt]) -> None:
        self.stack.extend(reversed(body))

    def _enclosed(self, body: Sequence[ast.stmt], enclosure: str) -> control.Arm:
        return lambda: Statements(self.frame, [], enclosure).run(body)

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
            self.expressions.bind(target, value if isinstance(target, ast.Attribute) else at_run_time(value))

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
        value = self.expressions.operate(node, node.op, self.evaluate(node.target), self.evaluate(node.value))
        self.expressions.bind(node.target, at_run_time(value))

    def _Assert(self, node: ast.Assert) -> None:
        condition = self.evaluate(node.test)
        message = self.evaluate(node.msg) if node.msg else ast.unparse(node.test)
        self.frame.at(node)
        gl.device_assert(condition if isinstance(condition, gl.tensor) else bool(condition), message)

    def _Return(self, node: ast.Return) -> None:
        if self.enclosure:
            unsupported(f"`return` inside {self.enclosure}", "set a variable there, and return afterwards")
        self.result = self.evaluate(node.value) if node.value else None
        self.stack.clear()

    def _If(self, node: ast.If) -> None:
        condition = self.expressions.condition(node.test)
        bodies = node.body, node.orelse
        if isinstance(condition, bool):
            self._push(bodies[not condition])
        elif self.enclosure or not any(isinstance(inner, ast.Return) for inner in ast.walk(node)):
            arms = [self._enclosed(body, self.enclosure or "a run-time `if`") for body in bodies]
            control.run_if(self.frame, node.test, condition, arms)
        else:
            arms = [functools.partial(Statements(self.frame, list(self.stack)).run, body) for body in bodies]
            self.result = control.choose_value(self.frame, node.test, condition, arms, "the returned value")
            self.stack.clear()

    def _For(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        self.frame.at(node.iter)
        if not isinstance(iterable, gl.range):
            self.stack.append(_NextIteration(node, self.expressions.iterate(node.iter, iterable), 0))
        elif isinstance(node.target, ast.Name):
            control.run_for(self.frame, node, node.target.id, iterable, self._enclosed(node.body, "a run-time loop"))
            self._push(node.orelse)
        else:
            raise CompilationError("a `range` gives one integer at a time", fix="loop with one variable")

    def _iterate(self, iteration: _NextIteration) -> None:
        loop, items, index = iteration.loop, iteration.items, iteration.index
        if index < len(items):
            self.expressions.bind(loop.target, items[index])
            self.stack.append(_NextIteration(loop, items, index + 1))
        self._push(loop.body if index < len(items) else loop.orelse)

    def _Continue(self, node: ast.Continue | ast.Break) -> None:
        while self.stack and not isinstance(self.stack[-1], _NextIteration):
            self.stack.pop()
        if not self.stack:
            unsupported(
                f"`{ast.unparse(node)}` at run time",
                "put the rest of the body under an `if`, or test a flag in a `while`; "
                "only a constexpr condition can leave a `static_range`",
            )

    def _Break(self, node: ast.Break) -> None:
        self._Continue(node)
        self.stack.pop()

    def _While(self, node: ast.While) -> None:
        test = functools.partial(self.expressions.condition, node.test)
        control.run_while(self.frame, node, test, self._enclosed(node.body, "a run-time loop"))
        self._push(node.orelse)

    def _With(self, node: ast.With) -> None:
        with contextlib.ExitStack() as managers:
            for item in node.items:
                manager = self.evaluate(item.context_expr)
                self.frame.at(item.context_expr)
                entered = managers.enter_context(static(manager, "a context manager"))
                if item.optional_vars:
                    self.expressions.bind(item.optional_vars, entered)
            self._enclosed(node.body, "`with`")()
            self.frame.at(node)
