"""Triton's `tools.tensor_descriptor.TensorDescriptor`, which a kernel receives as a `gl.tensor_descriptor`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite.core import arrays
from gluonlite.language._constexpr import constexpr
from gluonlite.language._descriptors import make_tensor_descriptor


def _item(index: int, doc: str, is_constexpr: bool = False) -> property:
    def read(self: list[Any]) -> Any:
        return self[index].value if is_constexpr else self[index]

    def write(self: list[Any], value: Any) -> None:
        self[index] = constexpr(value) if is_constexpr else value

    return property(read, write, doc=doc)


class TensorDescriptor(list[Any]):
    """Describes an array and a tile of it on the host. The attributes may be changed between launches.

    A launch passes it as it would a named tuple, and the frontend calls the last item on the others.
    """

    _fields = ("base", "shape", "strides", "block_shape", "padding", "_constructor")
    base = _item(0, "This is the array.")
    shape = _item(1, "These are its extents.")
    strides = _item(2, "These are its strides, in elements.")
    block_shape = _item(3, "These are the extents of a tile.", is_constexpr=True)
    padding = _item(4, 'Elements outside the array read as this: "zero" or "nan".')

    def __init__(
        self, base: Any, shape: Sequence[int], strides: Sequence[int], block_shape: Sequence[int], padding: str = "zero"
    ) -> None:
        super().__init__([base, shape, strides, constexpr(block_shape), padding, constexpr(make_tensor_descriptor)])

    @staticmethod
    def from_tensor(tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> TensorDescriptor:
        """Describes a whole array."""
        view = arrays.view(tensor)
        return TensorDescriptor(tensor, view.shape, view.strides, block_shape, padding)
