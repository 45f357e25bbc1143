"""The types of tensors and shared buffers, as kernels see them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from gluonlite import ir
from gluonlite.core.dtypes import base_type, dtype
from gluonlite.core.errors import CompilationError
from gluonlite.language._builtin import element_type, static_ints
from gluonlite.language._constexpr import (
    Extent,
    constexpr_function,
    tuple,
    unwrap,
)

TRITON_MAX_TENSOR_NUMEL = 1 << 20
"""A tensor may have this many elements at most."""


def extents(shape: Sequence[int]) -> tuple:
    """Returns a shape as kernels see it."""
    return tuple(map(Extent, shape))


def checked_shape(shape: Any) -> Sequence[int]:
    """Returns the extents of a new tensor, which must be positive and not too many."""
    sizes = static_ints(shape, "the shape")
    if min(sizes, default=1) < 1:
        raise CompilationError(f"a tensor cannot have the shape {list(sizes)}", fix="make every extent positive")
    if math.prod(sizes) > TRITON_MAX_TENSOR_NUMEL:
        raise CompilationError(
            f"a tensor of shape {list(sizes)} is too large",
            cause=f"it has {math.prod(sizes):,} elements, and the limit is {TRITON_MAX_TENSOR_NUMEL:,}",
            fix="use a smaller tile and a loop",
        )
    return sizes


class const:
    """Annotates a pointer parameter that the kernel only reads through."""


class block_type(dtype):
    """This is the type of a tile: its elements and shape."""

    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty = element_type(unwrap(element_ty))
        self.shape = extents(static_ints(unwrap(shape), "the shape"))
        self.numel = math.prod(self.shape)
        self.name = f"{self.element_ty}{self.shape}"

    def __repr__(self) -> str:
        return str(self)

    @property
    def scalar(self) -> dtype:
        """This is the element type."""
        return self.element_ty

    @property
    def nbytes(self) -> int:
        """This counts the bytes of all the elements."""
        return self.numel * self.element_ty.itemsize

    def is_block(self) -> bool:
        """Returns true, since this is the type of a tile."""
        return True

    def get_block_shapes(self) -> tuple:
        """Returns the shape."""
        return self.shape

    def with_element_ty(self, scalar_ty: dtype) -> block_type:
        """Returns the same type with other elements."""
        return block_type(scalar_ty, self.shape)


class distributed_type(block_type):
    """This is the type of a tensor: its elements, its shape, and the layout that deals it out to threads."""

    def __init__(self, element_ty: dtype, shape: Sequence[int], layout: Any) -> None:
        super().__init__(element_ty, shape)
        self.layout = unwrap(layout)

    def __str__(self) -> str:
        return f"{self.name} in {self.layout!r}"

    def __eq__(self, other: Any) -> bool:
        other = unwrap(other)
        return isinstance(other, distributed_type) and (self.name, self.layout) == (other.name, other.layout)

    __hash__ = dtype.__hash__

    def with_element_ty(self, scalar_ty: dtype) -> distributed_type:
        """Returns the same type with other elements."""
        return distributed_type(scalar_ty, self.shape, self.layout)


class BufferViewType(base_type):
    """This is the type of a view of a buffer, in either memory."""

    _memory: ClassVar[str]

    def __init__(self, element_ty: dtype, shape: Sequence[int], layout: Any, alloc_shape: Sequence[int]) -> None:
        self.element_ty = element_type(unwrap(element_ty))
        self.shape = extents(static_ints(unwrap(shape), "the shape"))
        self.layout = unwrap(layout)
        self.alloc_shape = extents(static_ints(unwrap(alloc_shape), "alloc_shape"))

    def __repr__(self) -> str:
        part = "" if self.shape == self.alloc_shape[-len(self.shape) :] else f" of {self.alloc_shape}"
        return f"{self._memory} {self.element_ty}{self.shape}{part} in {self.layout!r}"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.element_ty, self.shape, self.layout))


class shared_memory_descriptor_type(BufferViewType):
    """This is the type of a view of shared memory. `alloc_shape` is its shape before any slicing."""

    _memory = "shared"

    @property
    def nbytes_per_cta(self) -> int:
        """This counts the bytes of the elements that one CTA of the cluster holds."""
        view = ir.SharedType(self.element_ty, self.shape, self.layout, self.alloc_shape)
        return view.elements_per_cta * self.element_ty.itemsize


@constexpr_function
def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """Returns the integer type of that many bits."""
    return dtype(f"{'int' if signed or bitwidth == 1 else 'uint'}{bitwidth}")
