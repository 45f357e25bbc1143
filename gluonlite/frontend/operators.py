"""Applies Python's operators in a kernel.

Most are Python's own, since tensors overload them. This file has the ones that cannot be overloaded (`is`, `in`, `and`,
`or` and `not`), those that change a list in place, and the arithmetic of known scalars.
"""

from __future__ import annotations

import ast
import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any

from gluonlite import ir
from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import base_value
from gluonlite.frontend.branches import Branch
from gluonlite.frontend.frame import Frame, plain, unsupported
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, describe
from gluonlite.language._constexpr import KernelList, as_kernel_sequence, is_sequence
from gluonlite.language._known import KnownScalar, known, python_number
from gluonlite.language._promotion import holds, literal_type
from gluonlite.language._structure import Leaf, leaves, parts
from gluonlite.language._tensor import Picked, convert, literal, shape_of

_NAMES = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.UAdd: "pos", ast.USub: "neg", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


def _apply(op: Any, *operands: Any) -> Any:
    function = getattr(operator, f"__{_NAMES[type(op)]}__")
    if any(isinstance(x, KnownScalar) for x in operands) and all(isinstance(x, int | float) for x in operands):
        return _on_known_scalars(op, function, operands)
    return plain(builder().changes.call(function, *operands))


def unary(op: ast.unaryop, operand: Any) -> Any:
    """Applies `+`, `-`, `~` or `not`."""
    if not isinstance(op, ast.Not):
        return _apply(op, operand)
    value = truth(operand)
    return not value if isinstance(value, bool) else _apply(ast.Invert(), value)


def binary(op: ast.operator | ast.cmpop, left: Any, right: Any) -> Any:
    """Applies a binary operator or a comparison."""
    if isinstance(op, ast.Is | ast.IsNot):
        return _is(left, right) if isinstance(op, ast.Is) else unary(ast.Not(), _is(left, right))
    if isinstance(op, ast.In | ast.NotIn):
        if leaves(left) or (leaves(right) and not isinstance(right, dict)):
            unsupported("`in` on run-time values", "compare with `==`, and combine the results with `|`")
        return builder().changes.call(operator.contains, right, left) == isinstance(op, ast.In)
    if not isinstance(op, ast.Eq | ast.NotEq):  # An accumulator or a buffer is told how to become a tensor.
        left, right = (gl.to_tensor(x) if isinstance(x, Leaf) else x for x in (left, right))
    elif all(isinstance(x, base_value) and type(x).__eq__ is object.__eq__ for x in (left, right)):
        return _is(left, right) == isinstance(op, ast.Eq)
    if is_sequence(left) and is_sequence(right):  # A list and a tuple can be added and compared here.
        left, right = as_kernel_sequence(left), as_kernel_sequence(right)
    return _apply(op, left, right)


def in_place(op: ast.operator, old: Any, operand: Any) -> Any:
    """Returns what `+=` or one of its kin assigns. A list never changes here, so that must not be seen to matter."""
    if isinstance(old, KernelList) and (isinstance(old.identity, list) or _count_holders(old) > 1):
        raise CompilationError(
            "this would change a list that another variable holds too",
            cause="in a kernel a list never changes, so unlike in Python the other variable would not see it",
            fix="make a new list, as in `items = items + [x]`",
        )
    method = getattr(old, f"__i{_NAMES[type(op)]}__", None)
    if method is None or is_sequence(old):
        return binary(op, old, operand)
    return builder().changes.call(getattr(operator, method.__name__), old, operand)


def _count_holders(wanted: KernelList) -> int:
    """Counts the places, in the variables of all the running functions, that in Python would hold this very list."""

    def count(value: Any) -> int:
        is_wanted = isinstance(value, KernelList) and value.identity is wanted.identity
        return is_wanted + sum(map(count, (parts(value) or {}).values()))

    return sum(count(frame.variables) for frame in builder().changes.frames)


def _is(left: Any, right: Any) -> Any:
    for value, other in ((left, right), (right, left)):
        is_flag = isinstance(value, gl.tensor) and value.dtype.is_bool()
        if isinstance(literal(other), bool) and (is_flag or isinstance(literal(value), bool)):
            return value == other
    if left is right or isinstance(left, gl.dtype):
        return left is right or (isinstance(right, gl.dtype) and left == right)
    numbers = [x for x in (left, right) if literal(x) is not None and not isinstance(literal(x), bool)]
    if len(numbers) == 2:
        return type(python_number(left)) is type(python_number(right)) and left == right
    is_run_time = [bool(leaves(x)) for x in (left, right)]
    if all(is_run_time) or (any(is_run_time) and numbers):
        raise CompilationError(
            "whether two run-time values are one object is not known when compiling",
            fix="compare numbers and pointers with `==`; for anything else, keep an index or a flag beside it",
        )
    return False


def _on_known_scalars(op: Any, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Computes what run-time scalars would give. The result stays known if Python's arithmetic can find it."""
    numbers: list[Any] = [python_number(x) for x in operands]
    if isinstance(op, ast.Invert) and isinstance(numbers[0], bool):
        return known(not numbers[0])
    is_division = isinstance(op, ast.Div | ast.FloorDiv | ast.Mod)
    rounds_differently = isinstance(op, ast.FloorDiv | ast.Mod) and min(numbers) < 0
    if not (rounds_differently or (is_division and numbers[1] == 0)):
        if isinstance(op, ast.Div) or any(isinstance(number, float) for number in numbers):
            return known(_as_scalar(function(*(_as_scalar(float(number)) for number in numbers))))
        result = function(*numbers)
        wraps = all(holds(gl.int32, number) for number in numbers) and not holds(gl.int32, result)
        if isinstance(op, ast.Pow) or not wraps:
            return known(result)
    return function(*(gl.to_tensor(x) if isinstance(x, KnownScalar) else x for x in operands))


def _as_scalar(number: Any) -> Any:
    """Rounds a float as a run-time scalar would hold it."""
    return ctypes.c_float(number).value if literal_type(number) == gl.float32 else number


def truth(value: Any) -> Any:
    """Says whether a value is true: as a `bool` for a constexpr, and as int1 elements for a tensor."""
    if isinstance(value, gl.tensor):
        return convert(value, gl.int1)
    return known(bool(value)) if isinstance(value, KnownScalar) else bool(value)


def connect(frame: Frame, node: ast.expr, operands: Sequence[Callable[[], Any]], is_or: bool) -> Any:
    """Evaluates `a or b or ...`, or the same with `and`, from functions that evaluate each operand.

    As in Python, the result is the first operand that decides the matter, and later ones are not evaluated. The
    exception is that a tile decides element by element, so the operands after it are always evaluated.
    """
    left = operands[0]()
    if len(operands) == 1:
        return left
    if not isinstance(left, gl.tensor):
        return left if bool(left) == is_or else connect(frame, node, operands[1:], is_or)
    if shape_of(left):
        right = connect(frame, node, operands[1:], is_or)
    else:
        branch, side = Branch(frame, node, truth(left)), int(is_or)
        with branch.arm(side):
            right = connect(frame, node, operands[1:], is_or)
        if _is_harmless(branch.blocks[side]):
            builder().block.ops += branch.blocks[side].ops
        else:
            right = branch.bring_out(side, right)
            branch.finish()
    frame.at(node)
    return _pick(left, right, is_or)


def _is_harmless(block: ir.Block) -> bool:
    """Says whether nobody can tell if these ops run when Python would have skipped them."""
    return not any(op.effects or op.declaration is ops.while_ for op in block.walk())


def _pick(left: gl.tensor, right: Any, is_or: bool) -> Any:
    """Returns `left or right`, or `left and right`, element by element."""
    number = literal(right)
    if number is None and not isinstance(right, gl.tensor):
        raise CompilationError(
            f"the result would be {describe(left)} or {describe(right)}, depending on a run-time value",
            fix="make both operands conditions, as in `x > 0 and y is not None`",
        )
    if left.dtype.is_bool() and isinstance(number, int) and number in (0, 1):
        return right if number == is_or else left
    if left.dtype.is_bool() and number is None and right.dtype.is_bool():
        return left | right if is_or else left & right
    if left.dtype.is_int() and isinstance(number, int) and number == 0 and not is_or:
        return right
    picked = gl.where(left, left, right) if is_or else gl.where(left, right, left)
    return Picked(picked.handle, picked.dtype)
