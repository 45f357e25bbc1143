"""Ops that combine or move elements across a tensor, some by running a function on scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gluonlite import ir
from gluonlite.core.dtypes import dtype, int1, int32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import (
    axis_index,
    builder,
    builtin,
    describe,
    emit,
    keeping_location,
    static,
    static_flag,
    static_int,
)
from gluonlite.language._constexpr import is_sequence, unwrap
from gluonlite.language._shapes import broadcast_all, chosen_layout, expand_dims, full, ravel
from gluonlite.language._tensor import apply, convert, integer, layout_of, method, shape_of, tensor, to_tensor
from gluonlite.language._types import checked_shape


def _scalar_region(function: Callable[..., Any], elements: Sequence[dtype]) -> tuple[ir.Block, list[tensor]]:
    """Returns a region that runs `function` on scalars of these types, and what it returns."""
    if not callable(function):
        raise CompilationError(f"expected a function, not {describe(function)}", fix="pass a `@gluon.jit` function")
    block = ir.Block(elements)
    with builder().inside(block):
        with keeping_location(), builder().changes.at_run_time():
            returned = unwrap(function(*map(tensor, block.arguments, elements)))
        results = [to_tensor(x) for x in (returned if is_sequence(returned) else [returned])]
        if tiles := [x for x in results if shape_of(x)]:
            raise CompilationError(f"the function must return scalars, not {describe(tiles[0])}", fix="return scalars")
        emit(ops.yield_, results)
    return block, results


def _inputs(input: Any) -> list[tensor]:
    if is_sequence(input) and not input:
        raise CompilationError("there is no tensor to combine", fix="pass a tensor, or a tuple of tensors")
    return [to_tensor(x) for x in (input if is_sequence(input) else [input])]


def _combine(op: Any, inputs: list[tensor], combine_fn: Callable[..., Any], **attributes: Any) -> list[tensor]:
    elements = [x.dtype for x in inputs]
    region, _ = _scalar_region(combine_fn, elements * 2)
    return list(map(tensor, emit(op, inputs, regions=[region], **attributes), elements))


def _one_or_all(results: list[tensor], several: bool) -> Any:
    return _constexpr.tuple(results) if several else results[0]


@method
@builtin
def reduce(input: Any, axis: int | None, combine_fn: Callable[..., Any], keep_dims: bool = False) -> Any:
    """Combines the elements along `axis`, or all of them if it is None. The result is in a `SliceLayout` of the axis.

    `input` may be a tuple of tensors. `combine_fn` takes a scalar of each, then another of each, and must be
    associative and commutative.
    """
    results = inputs = _inputs(input)
    shape = shape_of(inputs[0])
    if axis is not None:
        axes = [axis_index(axis, len(shape))]
    elif any(extent.bit_count() > 1 for extent in shape) or not shape:  # Only powers of two can be flattened.
        axes = list(reversed(range(len(shape))))
    else:
        results, axes = [ravel(x) for x in inputs], [0]
    for each in axes:
        results = _combine(ops.reduce, results, combine_fn, axis=each)
    if static(keep_dims, "`keep_dims`") and shape:
        layout = layout_of(inputs[0])
        results = [expand_dims(x, axes) if shape_of(x) else full([1] * len(shape), x, x.dtype, layout) for x in results]
    return _one_or_all(results, is_sequence(input))


@method
@builtin
def associative_scan(input: Any, axis: int, combine_fn: Callable[..., Any], reverse: bool = False) -> Any:
    """Combines each element with all those before it along `axis`, or with `reverse` all those after it.

    `input` may be a tuple of tensors. `combine_fn` takes the scalars that come first in the scan, then the later ones,
    and must be associative.
    """
    inputs = _inputs(input)
    axis = axis_index(axis, len(shape_of(inputs[0])))
    results = _combine(ops.scan, inputs, combine_fn, axis=axis, reverse=static_flag(reverse, "reverse"))
    return _one_or_all(results, is_sequence(input))


@builtin
def map_elementwise(scalar_fn: Callable[..., Any], *args: Any, pack: int = 1) -> Any:
    """Runs a function of scalars, which may branch and loop, on each element.

    With `pack`, it takes that many elements of one argument after another, and returns that many of each result.
    """
    inputs, pack = broadcast_all(*_inputs(args)), static_int(pack, "`pack`")
    if pack < 1 or pack.bit_count() > 1:
        raise CompilationError(f"`pack` cannot be {pack}", fix="use a power of two")
    region, scalars = _scalar_region(scalar_fn, [x.dtype for x in inputs for _ in range(pack)])
    elements = [x.dtype for x in scalars[::pack]]
    if [x.dtype for x in scalars] != [element for element in elements for _ in range(pack)]:
        raise CompilationError(
            f"with pack={pack}, the function must return {pack} scalars of one type for each result",
            cause=f"it returns ({', '.join(map(str, scalars))})",
            fix="return all of the first result, then all of the next",
        )
    results = list(map(tensor, emit(ops.map_, inputs, pack=pack, regions=[region]), elements))
    return _one_or_all(results, len(results) != 1)


@method
@builtin
def gather(src: Any, index: Any, axis: int) -> tensor:
    """Picks from `src` at `index` along `axis`, as NumPy's `take_along_axis` does, in the layout of `index`."""
    x = to_tensor(src)
    return apply(ops.gather, x.dtype, x, integer(index, int32, "an index"), axis=axis_index(axis, len(shape_of(x))))


@method
@builtin
def histogram(input: Any, num_bins: int, mask: Any = None, layout: Any = None) -> tensor:
    """Counts how many of the elements, among those where `mask` is true, equal each of 0 to `num_bins - 1`."""
    x, shape = to_tensor(input), checked_shape([num_bins])
    if x.dtype.is_int() and x.dtype.int_bitwidth > 32:  # Narrowing must not wrap a large value into a bin.
        inside = (x >= 0) & (x < shape[0])
        mask = inside if mask is None else inside & mask
        x = convert(x, int32)
    x = integer(x, int32, "the input of `histogram`")
    if mask is not None:
        x, mask = broadcast_all(x, convert(mask, int1))
    return apply(ops.histogram, int32, x, mask, shape=shape, layout=chosen_layout(layout))
