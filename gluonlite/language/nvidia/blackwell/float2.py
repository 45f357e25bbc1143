"""Tensors whose elements are pairs of float32, on which one instruction adds or multiplies both."""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import float32, int64
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks, ops
from gluonlite.language import _shapes
from gluonlite.language._aggregate import aggregate
from gluonlite.language._assembly import inline_asm_elementwise
from gluonlite.language._builtin import axis_index, builtin, instance
from gluonlite.language._combine import reduce
from gluonlite.language._tensor import apply, convert, literal, shape_of, tensor, to_tensor

__all__ = ["Float2Tensor", "fma", "full_like", "pack", "pack2", "unpack", "unpack2"]


@aggregate
class Float2Tensor:
    """Holds pairs of float32. `+`, `-` and `*` work on both halves of each, and broadcast as they do for tensors."""

    value: tensor
    """This is an int64 tensor, with the first number of each pair in its low half."""

    def __add__(self, rhs: Float2Tensor) -> Float2Tensor:
        return _combine("add", self, rhs)

    def __sub__(self, rhs: Float2Tensor) -> Float2Tensor:
        return _combine("sub", self, rhs)

    def __mul__(self, rhs: Float2Tensor) -> Float2Tensor:
        return _combine("mul", self, rhs)

    @builtin
    def sum(self, axis: int) -> Float2Tensor:
        """Sums along `axis`, keeping the two halves apart."""
        return Float2Tensor(reduce(self.value, axis, lambda x, y: (Float2Tensor(x) + Float2Tensor(y)).value))


def _words(x: Any) -> tensor:
    words = instance(x, Float2Tensor, "the operand", "a Float2Tensor, from `float2.pack` or `float2.full_like`").value
    checks.expect_element(words.handle, [int64], "the value of a Float2Tensor")
    return words


def _combine(operation: str, *operands: Any) -> Float2Tensor:
    words = _shapes.broadcast_all(*map(_words, operands))
    return Float2Tensor(apply(ops.packed_arithmetic, int64, words, operation=operation))


@builtin
def fma(a: Float2Tensor, b: Float2Tensor, c: Float2Tensor) -> Float2Tensor:
    """Returns `a * b + c`, with one rounding."""
    return _combine("fma", a, b, c)


@builtin
def pack2(x0: Any, x1: Any) -> Float2Tensor:
    """Pairs each element of the float32 tensor `x0` with the same element of `x1`."""
    halves = [to_tensor(x) if literal(x) is None else convert(x, float32) for x in (x0, x1)]
    for half in halves:
        checks.expect_element(half.handle, [float32], "each half of a pair")
    return Float2Tensor(inline_asm_elementwise("mov.b64 $0, {$1, $2};", "=l,f,f", halves, int64, True, 1))


@builtin
def unpack2(x: Float2Tensor) -> tuple[tensor, tensor]:
    """Returns the first halves of the pairs, and the second halves."""
    return inline_asm_elementwise("mov.b64 {$0, $1}, $2;", "=f,=f,l", [_words(x)], [float32, float32], True, 1)


@builtin
def pack(x: tensor, axis: int) -> Float2Tensor:
    """Pairs neighbours along `axis`, which halves its extent. Each thread must hold both of a pair."""
    shape = shape_of(to_tensor(x))
    axis = axis_index(axis, len(shape))
    if shape[axis] % 2:
        raise CompilationError(f"cannot pair the {shape[axis]} elements of axis {axis}", fix="use an even extent")
    in_twos = _shapes.reshape(x, *shape[:axis], shape[axis] // 2, 2, *shape[axis + 1 :])
    others = [dim for dim in range(len(shape) + 1) if dim != axis + 1]
    return pack2(*_shapes.split(_shapes.permute(in_twos, *others, axis + 1)))


@builtin
def unpack(x: Float2Tensor, axis: int) -> tensor:
    """Undoes `pack`."""
    shape = list(shape_of(_words(x)))
    axis, order = axis_index(axis, len(shape)), list(range(len(shape)))
    order.insert(axis + 1, len(shape))
    shape[axis] *= 2
    return _shapes.reshape(_shapes.permute(_shapes.join(*unpack2(x)), order), shape)


@builtin
def full_like(x: Float2Tensor, fill_value: Any) -> Float2Tensor:
    """Returns pairs that have the scalar `fill_value` in both halves, in the shape and layout of `x`."""
    return Float2Tensor(_shapes.full_like(_words(x), pack2(fill_value, fill_value).value))
