"""Shared memory: allocations, views, and transfers to and from registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gluonlite import ir, layouts
from gluonlite.core.dtypes import dtype, int32, int64
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._atomics import kind_for
from gluonlite.language._builtin import (
    axis_index,
    builder,
    builtin,
    element_type,
    emit,
    instance,
    named,
    static_int,
    static_ints,
)
from gluonlite.language._memory import aligned
from gluonlite.language._shapes import broadcast_all, chosen_layout
from gluonlite.language._structure import Leaf
from gluonlite.language._tensor import apply, convert, integer, shape_of, tensor, to_tensor
from gluonlite.language._types import shared_memory_descriptor_type


def shared_layout(layout: Any) -> Any:
    """Returns `layout`, which must be one for shared memory."""
    return instance(layout, layouts.SharedLayout, "the layout", "a shared layout, such as gl.NVMMASharedLayout")


def _shared_type(element: Any, shape: Any, layout: Any) -> ir.SharedType:
    type = ir.SharedType(element_type(element), static_ints(shape, "the shape"), shared_layout(layout))
    is_lone_mbarrier = layout == layouts.MBarrierLayout() and (type.element, type.shape[-1:]) == (int64, (1,))
    if is_lone_mbarrier and (count := builder().options.num_ctas) > 1:  # Gluon 3.6 gives each CTA its own.
        return ir.SharedType(int64, (*type.shape[:-1], count), layouts.MBarrierLayout.multicta(count))
    # Programs also keep single words, such as a tile's number, in this layout, so only whole tiles are refused.
    if isinstance(layout, layouts.MBarrierLayout) and type.element != int64 and type.rank > 1 and type.shape[-1] > 1:
        raise CompilationError(
            f"MBarrierLayout cannot hold a {type} tile",
            cause=f"the layout has rank 1 and is meant for int64 mbarriers, and the shape has rank {type.rank}",
            fix=f"use a layout of rank {type.rank}; for a TMA copy, the descriptor's `layout`",
        )
    return type


class BufferView(Leaf):
    """This is a view of a buffer, in either memory."""

    @property
    def shape(self) -> list[int]:
        """These are the extents."""
        return list(shape_of(self))

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len(shape_of(self))

    @property
    def numel(self) -> int:
        """This is the number of elements."""
        return math.prod(shape_of(self))


class shared_memory_descriptor(BufferView):
    """This is a view of shared memory. The compiler frees an allocation after the last use of any view of it."""

    _to_get_a_tensor = "read it into registers with `.load(layout)`"

    @property
    def type(self) -> shared_memory_descriptor_type:
        """This is the view's type."""
        return shared_memory_descriptor_type(self.dtype, shape_of(self), self.layout, self.handle.type.alloc_shape)

    @property
    def layout(self) -> Any:
        """This is the shared layout. Dimensions in front of those it covers count whole tiles."""
        return self.handle.type.layout

    @property
    def nbytes_per_cta(self) -> int:
        """This counts the bytes of the elements that one CTA of the cluster holds."""
        return self.type.nbytes_per_cta

    @builtin
    def load(self, layout: Any) -> tensor:
        """Reads the view into registers."""
        return apply(ops.shared_load, self.dtype, self, layout=chosen_layout(layout))

    @builtin
    def store(self, value: Any) -> None:
        """Writes a tensor of the view's shape and dtype."""
        emit(ops.shared_store, self, to_tensor(value))

    @builtin
    def gather(self, indices: Any, axis: int) -> tensor:
        """Reads the elements at `indices` along `axis`, in the layout of `indices`."""
        indices = integer(indices, int32, "an index")
        return apply(ops.shared_gather, self.dtype, self, indices, axis=axis_index(axis, self.rank))

    @builtin
    def scatter(self, values: Any, indices: Any, axis: int) -> None:
        """Writes `values` to the places that `indices` gives along `axis`."""
        operands = broadcast_all(to_tensor(values), integer(indices, int32, "an index"))
        emit(ops.shared_scatter, self, *operands, axis=axis_index(axis, self.rank))

    @builtin
    def index(self, index: Any) -> shared_memory_descriptor:
        """Returns the view at one index, which may be a run-time value, of the first dimension."""
        return self._with_handle(emit(ops.shared_index, self, integer(index, int32, "an index")))

    @builtin
    def slice(self, start: int, length: int, dim: int = 0) -> shared_memory_descriptor:
        """Returns the view of `length` indices from `start` along `dim`."""
        start, length = static_int(start, "the start of a slice"), static_int(length, "the length of a slice")
        dim = axis_index(dim, self.rank, "dim")
        return self._with_handle(emit(ops.shared_slice, self, start=start, length=length, dim=dim))

    @builtin
    def permute(self, order: Sequence[int]) -> shared_memory_descriptor:
        """Returns the view with its dimensions reordered."""
        return self._with_handle(emit(ops.shared_permute, self, order=static_ints(order, "the order")))

    @builtin
    def reshape(self, shape: Sequence[int]) -> shared_memory_descriptor:
        """Returns the same elements, in row-major order, in a new shape."""
        return self._with_handle(emit(ops.shared_reshape, self, shape=static_ints(shape, "the shape")))

    @builtin
    def reinterpret(
        self, dtype: dtype | None = None, shape: Any = None, layout: Any = None
    ) -> shared_memory_descriptor:
        """Returns the same bytes with another dtype, shape or layout."""
        element = self.dtype if dtype is None else dtype
        type = _shared_type(element, shape_of(self) if shape is None else shape, layout or self.layout)
        return shared_memory_descriptor(emit(ops.shared_reinterpret, self, type=type), element)

    _reinterpret = reinterpret

    @builtin
    def _keep_alive(self) -> None:
        """Keeps the allocation until here."""
        emit(ops.keep_alive, self)


def _atomic_scatter(kind: str, doc: str) -> Callable[..., tensor]:
    def function(self: shared_memory_descriptor, values: Any, indices: Any, axis: int, mask: Any = None) -> tensor:
        indices, mask, values = aligned(integer(indices, int32, "an index"), mask, convert(values, self.dtype))
        attributes = {"axis": axis_index(axis, self.rank), "kind": kind_for(kind, self.dtype)}
        return apply(ops.shared_atomic, self.dtype, self, values, indices, mask, **attributes)

    doc = f"""Atomically {doc} the places that `scatter` would write, where `mask` is true, and returns the old values.

    Several elements may name one place. Masked-off elements give zero.
    """
    return named(function, f"atomic_scatter_{kind}", doc)


for _kind, _doc in {
    "add": "adds `values` to",
    "max": "keeps the greater of the integers `values` and",
    "min": "keeps the lesser of the integers `values` and",
    "and": "ands `values` into",
    "or": "ors `values` into",
    "xor": "xors `values` into",
    "xchg": "writes `values` to",
}.items():
    setattr(shared_memory_descriptor, f"atomic_scatter_{_kind}", _atomic_scatter(_kind, _doc))


@builtin
def allocate_shared_memory(
    element_ty: dtype, shape: Sequence[int], layout: Any, value: Any = None
) -> shared_memory_descriptor:
    """Allocates a buffer in shared memory, which holds `value` if that is given."""
    buffer = shared_memory_descriptor(emit(ops.shared_alloc, type=_shared_type(element_ty, shape, layout)), element_ty)
    if value is not None:
        buffer.store(value)
    return buffer


def buffer_operand(value: Any, what: str) -> shared_memory_descriptor:
    """Returns `value`, which must be a view of shared memory."""
    return instance(value, shared_memory_descriptor, what, "a shared memory descriptor")
