"""Evaluates expressions.

Compile-time values are Python's own, and run-time values overload Python's operators to build IR. So nearly every
expression means here what it means in Python, and this file is mostly about the few that cannot be overloaded.
"""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import base_value
from gluonlite.frontend import control
from gluonlite.frontend.frame import Frame, plain, unsupported
from gluonlite.frontend.stand_ins import STAND_INS, attribute
from gluonlite.language import _debug
from gluonlite.language._builtin import builder, describe, keeping_location, static, suggestion
from gluonlite.language._constexpr import Returned, is_sequence, returned, with_items
from gluonlite.language._structure import Leaf, leaves

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.UAdd: operator.pos, ast.USub: operator.neg, ast.Invert: operator.invert,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda value: value,
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}


class Expressions:
    """Evaluates the expressions of one frame."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def evaluate(self, node: ast.expr) -> Any:
        """The value of an expression."""
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            self.frame.at(node)
            unsupported(f"`{ast.unparse(node)}`", "use plain expressions, assignments, `if`, `for` and `while`")
        return plain(method(node))

    def bind(self, target: ast.expr, value: Any) -> None:
        """Assigns `value` to a name, or unpacks it over several."""
        if isinstance(target, ast.Name):
            self.frame.write(target.id, plain(value))
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target, plain(value))
        elif isinstance(target, ast.Attribute) and isinstance(owner := self.evaluate(target.value), base_value):
            self.frame.at(target)
            if isinstance(owner, Leaf):
                unsupported(f"assigning to `{ast.unparse(target)}`", "assign to a plain name")
            setattr(owner, target.attr, value)  # An aggregate allows this in its constructor alone.
        else:
            self.frame.at(target)
            unsupported(
                f"assigning to `{ast.unparse(target)}`",
                "values never change: build a new one, with `gl.where` for a tensor or `t[:i] + (x,) + t[i + 1:]` for "
                "a tuple; `gl.store` writes to memory",
            )

    def _unpack(self, target: ast.Tuple | ast.List, value: Any) -> None:
        self.frame.at(target)
        names = list(target.elts)
        if not is_sequence(value):
            raise CompilationError(f"cannot unpack {describe(value)}", fix="unpack a tuple, or assign to one name")
        items = list(value)
        for index, name in enumerate(names):
            if isinstance(name, ast.Starred) and (count := len(items) - len(names) + 1) >= 0:
                items[index : index + count] = [gl.tuple(items[index : index + count])]
                names[index] = name.value
        if len(items) != len(names):
            raise CompilationError(
                f"cannot unpack {len(value)} values into {len(names)} names", fix="give each value one name"
            )
        for name, item in zip(names, items):
            self.bind(name, item)

    def operate(self, node: Any, op: ast.AST, left: Any, right: Any) -> Any:
        """Applies a binary operator or a comparison."""
        self.frame.at(node)
        if isinstance(op, ast.Is | ast.IsNot):
            same = left is right or (isinstance(left, gl.dtype) and left == right)
            return same == isinstance(op, ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            if leaves(left) or leaves(right):
                unsupported("`in` on run-time values", "compare with `==`, and combine the results with `|`")
            return (left in right) == isinstance(op, ast.In)
        if not isinstance(op, ast.Eq | ast.NotEq):  # An accumulator or a buffer is told how to become a tensor.
            left, right = (gl.to_tensor(x) if isinstance(x, Leaf) else x for x in (left, right))
        if is_sequence(left) and is_sequence(right):  # A list and a tuple are one kind of thing here.
            left, right = gl.tuple(left), gl.tuple(right)
        if isinstance(left, Returned) or isinstance(right, Returned):
            numbers = isinstance(left, int | float) and isinstance(right, int | float)
            if numbers and isinstance(op, ast.FloorDiv | ast.Mod) and min(left, right) < 0:
                left = gl.to_tensor(left)  # Only here would Python and the GPU disagree.
            return returned(plain(_OPERATORS[type(op)](left, right)))
        return plain(_OPERATORS[type(op)](left, right))

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        return self.frame.read(node)

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.operate(node, node.op, self.evaluate(node.left), self.evaluate(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.evaluate(node.operand)
        self.frame.at(node)
        if isinstance(node.op, ast.Not):
            return ~operand.to(gl.int1) if isinstance(operand, gl.tensor) else not operand
        result = _OPERATORS[type(node.op)](operand)
        return returned(result) if isinstance(operand, Returned) else result

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        return self._connect(node, map(self.evaluate, node.values), decisive=isinstance(node.op, ast.Or))

    def _Compare(self, node: ast.Compare) -> Any:
        def links() -> Iterator[Any]:
            left = self.evaluate(node.left)
            for op, comparator in zip(node.ops, node.comparators):
                right = self.evaluate(comparator)
                yield self.operate(node, op, left, right)
                left = right

        return self._connect(node, links(), decisive=False)

    def _connect(self, node: ast.expr, operands: Iterator[Any], decisive: bool) -> Any:
        """`or` if a true operand is `decisive`, else `and`. Only constexprs cut the evaluation short."""
        undecided = []
        for operand in operands:
            if isinstance(operand, gl.tensor):
                undecided.append(operand)
            elif bool(operand) == decisive:
                return operand
        self.frame.at(node)
        combine = gl.tensor.logical_or if decisive else gl.tensor.logical_and
        return functools.reduce(combine, undecided) if undecided else operand

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            return self.evaluate(node.body if condition else node.orelse)
        arms = [functools.partial(self.evaluate, arm) for arm in (node.body, node.orelse)]
        return control.choose_value(self.frame, node, condition, arms, "this expression")

    def condition(self, node: ast.expr) -> bool | gl.tensor:
        """The truth of an expression: Python's for a constexpr, else an int1 scalar."""
        value = self.evaluate(node)
        self.frame.at(node)
        if not isinstance(value, gl.tensor):
            return bool(value)
        if value.numel != 1:
            raise CompilationError(
                f"a condition must be a scalar, not {describe(value)}",
                fix="choose element by element with `gl.where`, or reduce it first",
            )
        return value.item().to(gl.int1)

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        self.frame.at(node)
        return attribute(owner, node.attr)

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        self.frame.at(node)
        if is_sequence(owner):
            for bound in (index.start, index.stop, index.step) if isinstance(index, slice) else (index,):
                static(bound, "an index into a tuple")
            if isinstance(index, int) and not -len(owner) <= index < len(owner):
                raise CompilationError(
                    f"index {index} is out of range for a tuple of {len(owner)}", fix="use a smaller index"
                )
        return owner[index]

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(bound and self.evaluate(bound) for bound in (node.lower, node.upper, node.step)))

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                spread = self.evaluate(node.value)
                self.frame.at(node)
                items.extend(map(plain, spread))
            else:
                items.append(self.evaluate(node))
        return items

    def _Tuple(self, node: ast.Tuple | ast.List) -> gl.tuple:
        return gl.tuple(self._items(node.elts))

    _List = _Tuple

    def _Set(self, node: ast.Set) -> frozenset[Any]:
        return frozenset(static(item, "an item of a set") for item in self._items(node.elts))

    def _Dict(self, node: ast.Dict) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for key, value in zip(node.keys, map(self.evaluate, node.values)):
            entries.update(value if key is None else {static(self.evaluate(key), "a key of a dict"): value})
        return entries

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> gl.tuple:
        def unroll(clauses: list[ast.comprehension]) -> Iterator[Any]:
            if not clauses:
                yield self.evaluate(node.elt)
                return
            for item in self.iterate(clauses[0].iter, self.evaluate(clauses[0].iter)):
                self.bind(clauses[0].target, item)
                if all(static(self.condition(test), "a comprehension's filter") for test in clauses[0].ifs):
                    yield from unroll(clauses[1:])

        outer = self.frame.variables
        self.frame.variables = dict(outer)
        result = gl.tuple(unroll(node.generators))
        self.frame.variables = outer
        return result

    _GeneratorExp = _ListComp

    def iterate(self, node: ast.expr, iterable: Any) -> list[Any]:
        """The items that an unrolled loop runs over."""
        self.frame.at(node)
        if isinstance(iterable, Leaf) or not hasattr(iterable, "__iter__"):
            raise CompilationError(
                f"cannot loop over {describe(iterable)}",
                fix="loop over `range(...)`, `gl.static_range(...)` or a tuple",
            )
        items = []
        for item in iterable:
            builder().step()
            items.append(item)
        return items

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.evaluate, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.evaluate(node.value)
        self.frame.at(node.value)
        if isinstance(value, Leaf):
            unsupported("a run-time value in an f-string", 'print it with `gl.device_print("name", value)`')
        return format(_CONVERSIONS[node.conversion](value), self.evaluate(node.format_spec) if node.format_spec else "")

    def _Lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        parameters = node.args
        if parameters.defaults or parameters.vararg or parameters.kwarg or parameters.kwonlyargs:
            self.frame.at(node)
            unsupported("a lambda with default, keyword or starred parameters", "write a `@gluon.jit` function")
        names = [parameter.arg for parameter in parameters.posonlyargs + parameters.args]
        captured = dict(self.frame.variables)

        def call(*args: Any) -> Any:
            if len(args) != len(names):
                raise CompilationError(
                    f"a lambda of {len(names)} parameters is given {len(args)} arguments", fix="make them agree"
                )
            outer, self.frame.variables = self.frame.variables, captured | dict(zip(names, args))
            with keeping_location():
                result = self.evaluate(node.body)
            self.frame.variables = outer
            return result

        return call

    def _Call(self, node: ast.Call) -> Any:
        return self.call(node, self.evaluate(node.func))

    def call(self, node: ast.Call, function: Any) -> Any:
        """Calls `function` with the arguments of `node`."""
        args = self._items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs.update(value if keyword.arg is None else {keyword.arg: value})
        self.frame.at(node)
        if function is gl.breakpoint or function is builtins.breakpoint:
            return _debug.stop_with(self.frame.variables)
        if inspect.isbuiltin(function) or inspect.isclass(function):
            function = STAND_INS.get(function, function)
        try:
            return function(*args, **kwargs)
        except TypeError:
            _check_arguments(ast.unparse(node.func), function, args, kwargs)
            raise


def _check_arguments(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Raises a clear error if the arguments do not fit the function's parameters."""
    if not callable(function):
        raise CompilationError(f"`{name}` cannot be called", cause=f"it is {describe(function)}", fix="call a function")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some of Python's builtins have none.
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        hints = [suggestion(keyword, signature.parameters) for keyword in kwargs if keyword not in signature.parameters]
        fix = next(filter(None, hints), f"its parameters are: {', '.join(signature.parameters) or 'none'}")
        raise CompilationError(f"bad call of `{name}`: {error}", fix=fix) from None


def at_run_time(value: Any) -> Any:
    """`value` as an assignment stores it: numbers become scalars, inside tuples too."""
    value = plain(value)
    if is_sequence(value):
        return with_items(value if hasattr(value, "_fields") else gl.tuple(), map(at_run_time, value))
    return gl.to_tensor(value) if isinstance(value, int | float) else value
