"""Evaluates expressions.

Compile-time values are Python's own, and run-time values overload Python's operators to build IR. So nearly every
expression means here what it means in Python.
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
from gluonlite.frontend import calls, operators
from gluonlite.frontend.branches import choose_value
from gluonlite.frontend.frame import Frame, Variables, plain, unsupported
from gluonlite.frontend.stand_ins import attribute
from gluonlite.language import _debug
from gluonlite.language._builtin import builder, describe, keeping_location, static
from gluonlite.language._constexpr import KernelList, as_kernel_sequence, is_sequence, with_items
from gluonlite.language._structure import Leaf

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


class Expressions:
    """Evaluates the expressions of one frame. Each kind of expression has a method with the name of its node."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def evaluate(self, node: ast.expr) -> Any:
        """Returns the value of an expression."""
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            self.frame.at(node)
            unsupported(f"`{ast.unparse(node)}`", "use plain expressions, assignments, `if`, `for` and `while`")
        return plain(method(node))

    # Assignment

    def bind(self, target: ast.expr, value: Any, as_stored: Callable[[Any], Any] = plain) -> None:
        """Assigns `value` to a name or a field, or unpacks it over several. A name gets `as_stored(its value)`."""
        if isinstance(target, ast.Name):
            self.frame.write(target.id, as_stored(value))
        elif isinstance(target, ast.Tuple | ast.List):
            for name, item in self._unpack(target, plain(value)):
                self.bind(name, item, as_stored)
        elif isinstance(target, ast.Attribute) and isinstance(owner := self.evaluate(target.value), base_value):
            self.frame.at(target)
            if isinstance(owner, Leaf):
                unsupported(f"assigning to `{ast.unparse(target)}`", "assign to a plain name")
            builder().changes.call(setattr, owner, target.attr, value)  # Only an aggregate's constructor may.
        else:
            self.frame.at(target)
            unsupported(
                f"assigning to `{ast.unparse(target)}`",
                "values never change: build a new one, with `gl.where` for a tensor or `t[:i] + (x,) + t[i + 1:]` for "
                "a tuple; `gl.store` writes to memory",
            )

    def _unpack(self, target: ast.Tuple | ast.List, value: Any) -> Iterator[tuple[ast.expr, Any]]:
        self.frame.at(target)
        if not (is_sequence(value) or isinstance(value, Iterator)):
            raise CompilationError(f"cannot unpack {describe(value)}", fix="unpack a tuple, or assign to one name")
        names, items = list(target.elts), list(self.iterate(target, value))
        given = len(items)
        for index, name in enumerate(names):
            if isinstance(name, ast.Starred) and (count := given - len(names) + 1) >= 0:
                items[index : index + count] = [KernelList(items[index : index + count])]
                names[index] = name.value
        if len(items) != len(names):
            raise CompilationError(
                f"cannot unpack {given} values into {len(names)} names", fix="give each value a name"
            )
        return zip(names, items)

    # Operators and conditions

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        return self.frame.read(node)

    def _BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        self.frame.at(node)
        return operators.binary(node.op, left, right)

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        operand = self.truth(node.operand) if isinstance(node.op, ast.Not) else self.evaluate(node.operand)
        self.frame.at(node)
        return operators.unary(node.op, operand)

    def _BoolOp(self, node: ast.BoolOp, evaluate: Callable[[ast.expr], Any] | None = None) -> Any:
        operands = [functools.partial(evaluate or self.evaluate, operand) for operand in node.values]
        return operators.connect(self.frame, node, operands, is_or=isinstance(node.op, ast.Or))

    def _Compare(self, node: ast.Compare) -> Any:
        values = [self.evaluate(node.left)]

        def compare(op: ast.cmpop, comparator: ast.expr) -> Any:
            values.append(self.evaluate(comparator))
            self.frame.at(node)
            return operators.binary(op, values[-2], values[-1])

        links = [functools.partial(compare, op, comparator) for op, comparator in zip(node.ops, node.comparators)]
        return operators.connect(self.frame, node, links, is_or=False)

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        if isinstance(condition, bool):
            return self.evaluate(node.body if condition else node.orelse)
        arms = [functools.partial(self.evaluate, arm) for arm in (node.body, node.orelse)]
        return choose_value(self.frame, node, condition, arms)

    def truth(self, node: ast.expr) -> Any:
        """Says whether an expression is true. Here the operands of `and` and `or` need have no type in common."""
        if isinstance(node, ast.BoolOp):
            return self._BoolOp(node, self.truth)
        value = self.evaluate(node)
        self.frame.at(node)
        return operators.truth(value)

    def condition(self, node: ast.expr) -> bool | gl.tensor:
        """Returns the truth of an expression that steers control flow, as a `bool` or an int1 scalar."""
        value = self.truth(node)
        self.frame.at(node)
        if not isinstance(value, gl.tensor):
            return bool(value)
        if value.numel != 1:
            raise CompilationError(
                f"a condition must be a scalar, not {describe(value)}",
                fix="choose element by element with `gl.where`, or reduce it first",
            )
        return value.item()

    # Containers

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        self.frame.at(node)
        return attribute(owner, node.attr)

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.evaluate(node.value), self.evaluate(node.slice)
        self.frame.at(node)
        if not is_sequence(owner):
            return builder().changes.call(operator.getitem, owner, index)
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
                items.extend(map(plain, self.iterate(node, self.evaluate(node.value))))
            else:
                items.append(self.evaluate(node))
        return items

    def _Tuple(self, node: ast.Tuple) -> gl.tuple:
        return gl.tuple(self._items(node.elts))

    def _List(self, node: ast.List) -> KernelList:
        return KernelList(self._items(node.elts))

    def _Set(self, node: ast.Set) -> set[Any]:
        return {static(item, "an item of a set") for item in self._items(node.elts)}

    def _Dict(self, node: ast.Dict) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for key_node, value_node in zip(node.keys, node.values):
            if key_node is None:
                entries.update(self.evaluate(value_node))
            else:
                key = static(self.evaluate(key_node), "a key of a dict")
                entries[key] = self.evaluate(value_node)
        return entries

    def iterate(self, node: ast.expr, iterable: Any) -> Iterator[Any]:
        """Returns the items that an unrolled loop runs over."""
        self.frame.at(node)
        if isinstance(iterable, Leaf) or not hasattr(iterable, "__iter__"):
            raise CompilationError(
                f"cannot loop over {describe(iterable)}",
                fix="loop over `range(...)`, `gl.static_range(...)` or a tuple",
            )
        iterator, end = iter(iterable), object()

        def next_item() -> Any:
            self.frame.at(node)
            builder().step()
            return builder().changes.call(next, iterator, end) if iterator is iterable else next(iterator, end)

        # Only an iterator can tell when its items are taken. Taking the others at once refuses a huge range quickly.
        items = _until(next_item, end)
        return items if iterator is iterable else iter(list(items))

    # Inner scopes

    def _inner(self, arguments: Variables) -> Expressions:
        return Expressions(Frame(self.frame.function, self.frame.caller, arguments, parent=self.frame))

    def _evaluate_inside(self, node: ast.expr) -> Any:
        with builder().changes.inside(self.frame):
            return self.evaluate(node)

    def _GeneratorExp(self, node: ast.GeneratorExp | ast.ListComp) -> Iterator[Any]:
        inner = self._inner({})

        def unroll(clause: ast.comprehension, later: list[ast.comprehension], iterable: Any) -> Iterator[Any]:
            for item in self.iterate(clause.iter, iterable):
                inner.bind(clause.target, item)
                if not all(static(inner.condition(test), "a comprehension's filter") for test in clause.ifs):
                    continue
                if later:
                    yield from unroll(later[0], later[1:], inner._evaluate_inside(later[0].iter))
                else:
                    yield inner._evaluate_inside(node.elt)

        first, *later = node.generators
        elements, end = unroll(first, later, self.evaluate(first.iter)), object()

        def next_element() -> Any:
            with keeping_location():
                return next(elements, end)

        return (element for element in _until(next_element, end))  # `calls.py` knows it by this method's name.

    def _ListComp(self, node: ast.ListComp) -> KernelList:
        return KernelList(self._GeneratorExp(node))

    def _Lambda(self, node: ast.Lambda) -> Callable[..., Any]:
        if node.args.vararg or node.args.kwarg or node.args.kwonlyargs:
            self.frame.at(node)
            unsupported("a lambda with starred or keyword-only parameters", "write a `@gluon.jit` function")
        names = [parameter.arg for parameter in node.args.posonlyargs + node.args.args]
        defaults = [inspect.Parameter.empty] * (len(names) - len(node.args.defaults)) + self._items(node.args.defaults)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind, default=x) for name, x in zip(names, defaults)])

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                fix = f"its parameters are: {', '.join(names) or 'none'}"
                raise CompilationError(f"bad call of a lambda: {error}", fix=fix) from None
            bound.apply_defaults()
            with keeping_location():
                return self._inner(bound.arguments)._evaluate_inside(node.body)

        return call

    # Strings and calls

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(map(self.evaluate, node.values))

    def _FormattedValue(self, node: ast.FormattedValue) -> str:
        value = self.evaluate(node.value)
        self.frame.at(node.value)
        if isinstance(value, Leaf):
            unsupported("a run-time value in an f-string", 'print it with `gl.device_print("name", value)`')
        converted = _CONVERSIONS[node.conversion](value) if node.conversion in _CONVERSIONS else value
        return format(converted, self.evaluate(node.format_spec) if node.format_spec else "")

    def _Call(self, node: ast.Call) -> Any:
        return self.call(node, self.evaluate(node.func))

    def call(self, node: ast.Call, function: Any) -> Any:
        """Calls `function` with the arguments of `node`."""
        args = self._items(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            given = value if keyword.arg is None else {keyword.arg: value}
            self.frame.at(node)
            if repeated := kwargs.keys() & given.keys():
                raise CompilationError(f"the argument `{repeated.pop()}` is given twice", fix="remove one")
            kwargs.update(given)
        self.frame.at(node)
        if function is gl.breakpoint or function is builtins.breakpoint:
            return _debug.stop_with(self.frame.named_variables())
        return calls.call(node, function, args, kwargs)


def _until(next_item: Callable[[], Any], end: object) -> Iterator[Any]:
    """Does what `iter(next_item, end)` does, but without `==`, which tensors overload."""
    while (item := next_item()) is not end:
        yield item


def at_run_time(value: Any) -> Any:
    """Returns `value` as an assignment stores it: numbers become scalars, inside tuples too."""
    value = plain(value)
    if is_sequence(value):
        stored = with_items(value if hasattr(value, "_fields") else as_kernel_sequence(value), map(at_run_time, value))
        if isinstance(value, list) and builder().changes.is_of_the_host(value):
            stored.identity = value
            builder().changes.note_copied(value, stored)
        return stored
    return gl.to_tensor(value) if isinstance(value, int | float) else value
