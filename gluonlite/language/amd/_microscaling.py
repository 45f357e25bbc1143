"""Conversions of fp4 and fp8 that apply a scale. A scale is an e8m0 byte `e`, which means `2 ** (e - 127)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite import layouts
from gluonlite.core.dtypes import bfloat16, dtype, float8e4nv, float8e5, float16, float32, int8, int32, uint8
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._arithmetic import where
from gluonlite.language._builtin import axis_index, builder, builtin, describe, one_of, static, static_int
from gluonlite.language._library import fp4_to_fp
from gluonlite.language._shapes import broadcast_to, convert_layout, expand_dims, permute, reshape, split
from gluonlite.language._shared import buffer_operand
from gluonlite.language._tensor import apply, layout_of, shape_of, tensor, to_tensor

_FP8 = {"e4m3": float8e4nv, "e5m2": float8e5}
_SMALLEST_SCALE_BITS, _NAN_BITS = 0x00400000, 0x7FC00000


def _with_layout(what: str, value: Any) -> tensor:
    x = to_tensor(value)
    if not shape_of(x) or not layouts.is_resolved(layout_of(x)):
        raise CompilationError(
            f"`{what}` needs a tensor whose layout is given, not {describe(x)}",
            fix="give it one with `set_auto_layout`",
        )
    return x


def _cut_axis(shape: Sequence[int], axis: int, inner: int) -> tuple[int, ...]:
    """Returns `shape` with `axis` cut in two, of which the second has the extent `inner`."""
    return (*shape[:axis], shape[axis] // inner, inner, *shape[axis + 1 :])


def _compact_layout(like: tensor, axis: int, group: int) -> layouts.DistributedLayout:
    """Returns the layout in which each thread has the scales of its own elements of `like`, one for each `group`."""
    grouped = layouts.reshape_layout(layout_of(like), shape_of(like), _cut_axis(shape_of(like), axis, group))
    return layouts.SliceLayout(axis + 1, grouped)


def _group_size(values: Sequence[int], scales: Sequence[int], axis: int | None) -> int | None:
    """Returns how many values along `axis` share a scale, or None if these two shapes do not suit each other."""
    if axis is None or len(values) != len(scales):
        return None
    group = values[axis] // scales[axis]
    return group if tuple(values) == (*scales[:axis], scales[axis] * group, *scales[axis + 1 :]) else None


def _expanded(scale: Any, like: tensor, axis: int | None) -> tensor:
    """Returns one scale for each element of `like`, in its layout. Along `axis`, several may share a given one."""
    given, shape = _with_layout("the scale", scale), shape_of(like)
    one_of(given.dtype, (uint8, int8), "scale.dtype")
    if shape_of(given) != shape:
        group = _group_size(shape, shape_of(given), axis)
        if axis is None or group is None:
            raise CompilationError(
                f"scales of shape {list(shape_of(given))} do not suit values of shape {list(shape)}",
                fix="give each value a scale" + f", or each equal run of values along axis {axis}" * (axis is not None),
            )
        column = expand_dims(convert_layout(given, _compact_layout(like, axis, group)), axis + 1)
        given = reshape(broadcast_to(column, _cut_axis(shape, axis, group)), shape)
    return convert_layout(given, layout_of(like)).to(uint8)


def _as_float(scale: tensor) -> tensor:
    """Returns what each e8m0 byte means. That of 0 is a subnormal float32, and 255 is NaN."""
    bits = where(scale == 0, _SMALLEST_SCALE_BITS, where(scale == 255, _NAN_BITS, scale.to(int32) << 23))
    return bits.to(float32, bitcast=True)


@builtin
def scaled_upcast(src: Any, scale: Any, elem_type: dtype, axis: int | None = None) -> tensor:
    """Returns `src * 2 ** (scale - 127)` as float16 or bfloat16, rounded once.

    `src` is fp8, or bytes of two e2m1 values that unpack along `axis` as in `gl.fp4_to_fp`. `scale` has a byte for each
    element of the result, or along `axis` one for each equal run of them. It may be in any layout, but only in that of
    the result, or in `get_scaled_upcast_fp4_scale_layout`, does it stay in its threads.
    """
    x = _with_layout("scaled_upcast", src)
    one_of(elem_type, (float16, bfloat16), "elem_type")
    if x.dtype.is_fp8() != (axis is None):
        raise CompilationError(
            f"`scaled_upcast` was given {describe(x)} and axis={axis}",
            fix="pass fp8 with no axis, or bytes with the axis along which they hold pairs of e2m1",
        )
    axis = None if axis is None else axis_index(axis, len(shape_of(x)))
    unscaled, target = x if axis is None else fp4_to_fp(x, bfloat16, axis), builder().target
    scales = _expanded(scale, unscaled, axis)
    if "cvt_scale" in target.features and (axis is not None or x.dtype in ops.native_fp8(target)):
        return apply(ops.scaled_upcast, elem_type, x, scales, element=elem_type, axis=axis)
    return (unscaled.to(float32) * _as_float(scales)).to(elem_type)


@builtin
def get_scaled_upcast_fp4_scale_layout(src: Any, scale_factor: int, elem_type: dtype, axis: int) -> Any:
    """Returns the layout for the scales of `scaled_upcast`, when `scale_factor` values along `axis` share each one."""
    packed = _with_layout("get_scaled_upcast_fp4_scale_layout", src)
    axis, group = axis_index(axis, len(shape_of(packed))), static_int(scale_factor, "`scale_factor`")
    values = fp4_to_fp(packed, elem_type, axis)
    shape = list(shape_of(values))
    if group < 1 or shape[axis] % group:
        raise CompilationError(
            f"scale_factor is {group}, but there are {shape[axis]} values along axis {axis}",
            fix="pass a divisor of that",
        )
    shape[axis] //= group
    return layouts.to_linear_layout(_compact_layout(values, axis, group), shape)


@builtin
def scaled_downcast(input: Any, scale: Any, format: str, axis: int = -1) -> tensor:
    """Returns `input / 2 ** (scale - 127)` in the format "e4m3", "e5m2" or "e2m1", rounded to nearest and saturated.

    `scale` has a byte for each equal run of elements along `axis`. For "e2m1" the result is bytes, each of which holds
    two neighbours along `axis`, low half first. That format has no NaN, so what becomes of one is unspecified.
    """
    x, format = _with_layout("scaled_downcast", input), static(format, "`format`")
    one_of(x.dtype, (float16, bfloat16, float32), "input.dtype")
    one_of(format, (*_FP8, "e2m1"), "format")
    shape, axis = shape_of(x), axis_index(axis, len(shape_of(x)))
    scales = _expanded(scale, x, axis)
    if format in _FP8:
        reciprocal = _as_float(254 - scales)  # The NaN, 255, wraps round to itself.
        return (x.to(float32) * reciprocal).to(_FP8[format])
    if shape[axis] % 2 or shape_of(to_tensor(scale))[axis] * 2 > shape[axis]:
        raise CompilationError(
            "the two e2m1 values of a byte must share a scale", fix=f"pass at most {shape[axis] // 2} along axis {axis}"
        )
    pairs_last = [*range(axis + 1), *range(axis + 2, len(shape) + 1), axis + 1]
    (low, high), (shared, _) = (split(permute(reshape(y, _cut_axis(shape, axis, 2)), pairs_last)) for y in (x, scales))
    return apply(ops.scaled_pack_fp4, uint8, low, high, shared)


@builtin
def load_shared_fp4_repacked(mem_desc: Any, layout: Any) -> tensor:
    """Loads an operand for `mfma_scaled` from bytes that pair e2m1 values along M or N, and pairs them along K instead.

    So a view of [M / 2, K] gives [M, K / 2] for operand 0, and one of [K, N / 2] gives [K / 2, N] for operand 1.
    """
    view = buffer_operand(mem_desc, "the source")
    return apply(ops.load_fp4_repacked, view.dtype, view, layout=layout)
