"""Hopper's TMA, and copies of rows that lie anywhere in an array."""

from __future__ import annotations

from typing import Any

from gluonlite import layouts
from gluonlite.core.dtypes import int32
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, builtin, emit, static_flag
from gluonlite.language._shapes import convert_layout
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor
from gluonlite.language._tensor import integer, layout_of, predicate, shape_of, tensor
from gluonlite.language.nvidia.hopper import tma as _hopper
from gluonlite.language.nvidia.hopper.tma import *  # noqa: F403
from gluonlite.language.nvidia.hopper.tma import _coordinates, _map_of, tensor_descriptor

__all__ = ["async_gather", "async_scatter"]
__all__ += _hopper.__all__


def _rows(x_offsets: Any) -> tensor:
    """Returns the numbers of the rows. If their layout is open, they get one in which the warps share them out."""
    rows = integer(x_offsets, int32, "`x_offsets`")
    if len(shape_of(rows)) == 1 and not layouts.is_resolved(layout_of(rows)):
        return convert_layout(rows, ops.row_numbers_layout(builder()))
    return rows


@builtin
def async_gather(
    tensor_desc: tensor_descriptor,
    x_offsets: tensor,
    y_offset: Any,
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Any = True,
    multicast: bool = False,
) -> None:
    """If `pred` is true, starts filling row `i` of `result` from row `x_offsets[i]`, at column `y_offset`.

    The descriptor's block is one row of `result`. Every lane of a warp must hold the same offsets, in runs of four.
    What lies outside the array reads as its padding. `barrier` and `multicast` are as for `async_load`.
    """
    place = _map_of(tensor_desc), _rows(x_offsets), *_coordinates([y_offset])
    buffers = buffer_operand(barrier, "`barrier`"), buffer_operand(result, "`result`")
    emit(ops.tma_gather, *place, *buffers, predicate(pred), multicast=static_flag(multicast, "multicast"))


@builtin
def async_scatter(
    tensor_desc: tensor_descriptor, x_offsets: tensor, y_offset: Any, src: shared_memory_descriptor
) -> None:
    """Starts copying row `i` of `src` to row `x_offsets[i]`, at column `y_offset`. `store_wait` counts it as a store.

    The operands are as for `async_gather`. What lies past the array is left out, and no offset may be negative.
    """
    place = _map_of(tensor_desc), _rows(x_offsets), *_coordinates([y_offset])
    emit(ops.tma_scatter, *place, buffer_operand(src, "`src`"))
