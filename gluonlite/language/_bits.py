"""Cuts elements into narrower ones, and puts them together again."""

from __future__ import annotations

from typing import Any

from gluonlite import layouts
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import CompilationError
from gluonlite.language._builtin import builtin, element_type, one_of
from gluonlite.language._shapes import convert_layout, join, reshape, split
from gluonlite.language._tensor import layout_of, shape_of, tensor, to_tensor
from gluonlite.language._types import get_int_dtype


def _width(element: dtype, bits: int | None, name: str) -> int:
    """Returns how many bits of an element count: all of them, or the lowest `bits` of an integer."""
    if element.is_ptr() or element.is_bool():
        raise CompilationError(f"`bitcast` cannot work on {element}", fix="convert it to an integer with `.to(...)`")
    whole = element.primitive_bitwidth
    narrower = [1 << power for power in range(whole.bit_length() - 1)] if element.is_int() else []
    return whole if bits is None else one_of(bits, [*narrower, whole], name)


@builtin
def bitcast(input: Any, dtype: dtype, *, from_bits: int | None = None, to_bits: int | None = None) -> tensor:
    """Returns the bits along the last dimension as elements of `dtype`, which may have another width.

    The first of several narrow elements has the lowest bits of a wide one. `to_bits` cuts integers that are narrower
    than their type, and extends a signed type's sign; `from_bits` takes only the lowest bits of each input. So
    `bitcast(words, gl.uint8, to_bits=4)` unpacks nibbles, and `bitcast(nibbles, gl.uint32, from_bits=4)` packs them.
    """
    x, dtype = to_tensor(input), element_type(dtype)
    old, new = _width(x.dtype, from_bits, "from_bits"), _width(dtype, to_bits, "to_bits")
    layout = layouts.bitcast_layout(layout_of(x) if shape_of(x) else layouts.AutoLayout(), shape_of(x), old, new)
    *outer, length = shape_of(x)

    def unsigned(bits: int) -> Any:
        return get_int_dtype(max(bits, 8), signed=False)

    fields = x.to(unsigned(x.dtype.primitive_bitwidth), bitcast=True).to(unsigned(max(old, new)))
    if old < x.dtype.primitive_bitwidth:
        fields &= (1 << old) - 1
    for half in (old >> step for step in range(1, (old // new).bit_length())):
        length *= 2
        fields = reshape(join(fields & (1 << half) - 1, fields >> half), *outer, length)
    for half in (old << step for step in range((new // old).bit_length() - 1)):
        length //= 2
        low, high = split(reshape(fields, *outer, length, 2))
        fields = low | high << half

    result = fields.to(unsigned(dtype.primitive_bitwidth)).to(dtype, bitcast=True)
    if dtype.is_int_signed() and (spare := dtype.primitive_bitwidth - new):
        result = result << spare >> spare
    return convert_layout(result, layout, assert_trivial=True) if layouts.is_resolved(layout) else result
