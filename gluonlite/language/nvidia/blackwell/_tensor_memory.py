"""Tensor memory: allocations, views, and transfers to and from registers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gluonlite import ir, layouts
from gluonlite.core.dtypes import dtype, int32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language import _arithmetic
from gluonlite.language._builtin import (
    active_builder,
    builder,
    builtin,
    element_type,
    emit,
    instance,
    static_flag,
    static_int,
    static_ints,
)
from gluonlite.language._combine import reduce
from gluonlite.language._constexpr import constexpr_function, unwrap
from gluonlite.language._shapes import chosen_layout, convert_layout
from gluonlite.language._shared import BufferView
from gluonlite.language._tensor import apply, integer, predicate, shape_of, tensor, to_tensor
from gluonlite.language._types import BufferViewType
from gluonlite.layouts.choices.tensor_memory import registers_for


def _tmem_type(element: Any, shape: Any, layout: Any, alloc_shape: Any = ()) -> ir.TensorMemoryType:
    instance(layout, layouts.CellLayout, "the layout", "a TensorMemoryLayout or a TensorMemoryScalesLayout")
    return ir.TensorMemoryType(element_type(element), static_ints(shape, "the shape"), layout, tuple(alloc_shape))


@constexpr_function
def get_tmem_reg_layout(
    element_ty: dtype,
    shape: Sequence[int],
    layout: Any,
    num_warps: int,
    instr_variant: str = "32x32b",
    cga_layout: Sequence[Sequence[int]] = (),
) -> layouts.DistributedLinearLayout:
    """Returns a register layout in which a tile of tensor memory can be loaded and stored.

    `instr_variant` is "32x32b", "32x32b_splitn", "16x64b", "16x128b" or "16x256b". `cga_layout` defaults to the tile's.
    """
    size = element_type(unwrap(element_ty)).itemsize
    return layouts.tensor_memory_registers(
        layout, shape, size, num_warps, instr_variant=instr_variant, cga_layout=cga_layout
    )


class tensor_memory_descriptor_type(BufferViewType):
    """This is the type of a view of tensor memory. `alloc_shape` is its shape before any slicing."""

    _memory = "tensor memory"

    def get_reg_layout(self, num_warps: int | None = None, instr_variant: str = "32x32b") -> Any:
        """Returns a register layout in which one stage can be loaded and stored, by default by this partition."""
        view, kernel = _tmem_type(self.element_ty, self.shape, self.layout, self.alloc_shape), active_builder.get()
        if (warps := unwrap(num_warps)) is None:
            if kernel is None:
                raise CompilationError("outside a kernel, `get_reg_layout` needs `num_warps`", fix="pass it")
            warps = kernel.num_warps
        ctas = kernel.options.num_ctas if kernel else 1
        return registers_for(view.cells, view.shape[-2:], warps, unwrap(instr_variant), num_ctas=ctas)


class tensor_memory_descriptor(BufferView):
    """This is a view of tensor memory. The compiler frees an allocation after the last use of any view of it."""

    _to_get_a_tensor = "read it into registers with `.load()`"

    @property
    def type(self) -> tensor_memory_descriptor_type:
        """This is the view's type."""
        view = self.handle.type
        return tensor_memory_descriptor_type(self.dtype, view.shape, view.layout, view.alloc_shape)

    @property
    def layout(self) -> Any:
        """This is the layout. Its block is no wider than the view."""
        layout, width = self.handle.type.layout, self.handle.type.shape[-1]
        if isinstance(layout, layouts.TensorMemoryLayout) and width < layout.block[1]:
            return replace(layout, block=(layout.block[0], width))
        return layout

    @builtin
    def get_reg_layout(self, num_warps: int | None = None, instr_variant: str = "32x32b") -> Any:
        """Returns a register layout in which one stage can be loaded and stored, by default by this partition."""
        return self.type.get_reg_layout(num_warps, instr_variant)

    def _reachable(self, layout: Any) -> Any:
        """Returns `layout`, or the usual one if it is left to the compiler."""
        return layout if layouts.is_resolved(chosen_layout(layout)) else self.get_reg_layout()

    @builtin
    def load(self, layout: Any = None) -> tensor:
        """Reads the view into registers, by default in the layout that `get_reg_layout` gives."""
        loaded = apply(ops.tmem_load, self.dtype, self, layout=self._reachable(layout))
        return loaded if layout is None or layouts.is_resolved(layout) else convert_layout(loaded, layout)

    @builtin
    def store(self, value: Any, pred: Any = True) -> None:
        """Writes a tensor of the view's shape and dtype, if `pred` is true."""
        x = to_tensor(value)
        if shape_of(x) == shape_of(self) and not layouts.is_resolved(x.handle.type.layout):
            x = convert_layout(x, self.get_reg_layout())
        emit(ops.tmem_store, self, x, predicate(pred))

    def _load_extreme(self, kind: str, layout: Any, absolute: Any, propagate_nan: Any) -> tuple[tensor, tensor]:
        builder().require("tcgen05.ld.red", f"load_{kind}")
        layout = self._reachable(layout)
        keeps_nan = propagate_nan == _arithmetic.PropagateNan.ALL
        handles = emit(
            ops.tmem_load_extreme,
            self,
            result_types=[ir.TensorType(self.dtype, shape_of(self), layout)],
            kind=kind,
            signed=not self.dtype.is_int_unsigned(),
            absolute=static_flag(absolute, "abs"),
            keeps_nan=keeps_nan,
        )
        loaded, partials = (tensor(handle, self.dtype) for handle in handles)
        better = _arithmetic.maximum if kind == "max" else _arithmetic.minimum
        extremes = reduce(partials, 1, lambda x, y: better(x, y, propagate_nan))
        return loaded, convert_layout(extremes, layouts.SliceLayout(1, layout), assert_trivial=True)

    @builtin
    def load_min(
        self, layout: Any = None, abs: bool = False, propagate_nan: Any = _arithmetic.PropagateNan.NONE
    ) -> tuple[tensor, tensor]:
        """Returns what `load` does, and the least of each row, or with `abs` the least magnitude."""
        return self._load_extreme("min", layout, abs, propagate_nan)

    @builtin
    def load_max(
        self, layout: Any = None, abs: bool = False, propagate_nan: Any = _arithmetic.PropagateNan.NONE
    ) -> tuple[tensor, tensor]:
        """Returns what `load` does, and the greatest of each row, or with `abs` the greatest magnitude."""
        return self._load_extreme("max", layout, abs, propagate_nan)

    @builtin
    def index(self, index: Any) -> tensor_memory_descriptor:
        """Returns one stage. The index may be a run-time value."""
        return self._with_handle(emit(ops.tmem_index, self, integer(index, int32, "an index")))

    @builtin
    def slice(self, start: int, length: int) -> tensor_memory_descriptor:
        """Returns the view of `length` columns from `start`."""
        start, length = static_int(start, "the start of a slice"), static_int(length, "the length of a slice")
        return self._with_handle(emit(ops.tmem_slice, self, start=start, length=length))

    @builtin
    def reinterpret(
        self, dtype: dtype | None = None, shape: Any = None, layout: Any = None
    ) -> tensor_memory_descriptor:
        """Returns the cells from where the view starts, with another dtype, shape or layout."""
        element = self.dtype if dtype is None else dtype
        type = _tmem_type(element, shape_of(self) if shape is None else shape, layout or self.layout)
        return tensor_memory_descriptor(emit(ops.tmem_reinterpret, self, type=type), element)

    _reinterpret = reinterpret


@builtin
def allocate_tensor_memory(
    element_ty: dtype, shape: Sequence[int], layout: Any, value: Any = None
) -> tensor_memory_descriptor:
    """Allocates a buffer in tensor memory, which holds `value` if that is given.

    Dimensions in front of the last two count stages.
    """
    handle = emit(ops.tmem_alloc, None, type=_tmem_type(element_ty, shape, layout))
    buffer = tensor_memory_descriptor(handle, element_ty)
    if value is not None:
        buffer.store(value)
    return buffer


def tmem_operand(value: Any, what: str) -> tensor_memory_descriptor:
    """Returns `value`, which must be a view of tensor memory."""
    return instance(value, tensor_memory_descriptor, what, "a tensor memory descriptor")
