"""`quantize_int4`, and the four-bit weight that it makes."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.frameworks import is_tensor, needs_torch
from gluonlite.kernels._common.operands import expect_dtype, views
from gluonlite.kernels._gemm import int4_format
from gluonlite.kernels._gemm.matmul import HALVES
from gluonlite.kernels._gemm.product import PackedWeight

_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Int4Weight:
    """An [N, K] weight in four bits an element, which `linear` takes in place of an array. `quantize_int4` makes one.

    `words` and `scales` are arrays of the original's framework and device, in an order that suits the kernels.
    """

    words: Any = dataclasses.field(repr=False)
    scales: Any = dataclasses.field(repr=False)
    shape: tuple[int, int]
    group: int

    __module__ = "gluonlite.kernels"  # Pickles must name the public place.

    @property
    def dtype(self) -> Any:
        """The type of the original weight, which is also that of the inputs that it can multiply."""
        return self.scales.dtype

    def dequantize(self, *, target: str | None = None) -> Any:
        """The [N, K] array of exactly the values that `linear` multiplies by."""
        if needs_torch((self.words, self.scales)) and is_tensor(self.words):
            from gluonlite.kernels._gemm import torch_ops

            return torch_ops.dequantize_int4(self.words, self.scales, self.shape, self.group, target)
        return launch_dequantize(self.words, self.scales, self.shape, self.group, target)

    def state_dict(self) -> dict[str, Any]:
        """The weight as three plain arrays, for `torch.save`, safetensors or the like."""
        header: Any = [_FORMAT_VERSION, *self.shape, self.group]
        if hasattr(self.words, "new_tensor"):
            header = self.words.new_tensor(header)
        else:
            import numpy as np

            header = np.array(header, np.int32)
        return {"words": self.words, "scales": self.scales, "header": header}

    @staticmethod
    def from_state_dict(state: Mapping[str, Any]) -> Int4Weight:
        """The weight whose `state_dict` was saved. It lives wherever `words` and `scales` have been loaded."""
        keys = list(state) if isinstance(state, Mapping) else []
        header = gluon.to_host(state["header"]).tolist() if {"words", "scales", "header"}.issubset(keys) else None
        if not (isinstance(header, list) and list(map(type, header)) == [int] * 4 and header[0] == _FORMAT_VERSION):
            raise gluon.LaunchError(
                f"this is not the state of an Int4Weight in format {_FORMAT_VERSION}",
                cause=f"its keys are {keys}" + (f", and its header is {header}" if header else ""),
                fix="pass what `state_dict` gave, to a gluonlite at least as new as the one that saved it",
            )
        weight = Int4Weight(state["words"], state["scales"], (header[1], header[2]), header[3])
        checked_weight(weight.words, weight.scales, weight.shape, weight.group)
        return weight


def _check_group(group: Any) -> None:
    if not isinstance(group, numbers.Integral) or group not in int4_format.GROUPS:
        raise gluon.LaunchError(f"`group` cannot be {group!r}", fix=f"use one of {int4_format.GROUPS}")


def checked_weight(words: Any, scales: Any, shape: Sequence[int], group: int) -> PackedWeight:
    """The views of a weight's arrays, if they are such that no kernel can read outside them."""
    _check_group(group)
    words, scales = views(words=words, scales=scales)
    expect_dtype("words", words, [gl.int32])
    expect_dtype("scales", scales, HALVES)
    for name, view, wanted in zip(
        ("words", "scales"), (words, scales), int4_format.packed_shapes(shape[0], shape[1], group)
    ):
        row_major = wanted[1] * wanted[2], wanted[2], 1
        in_order = all(got == stride for got, stride, extent in zip(view.strides, row_major, wanted) if extent > 1)
        if view.shape != wanted or (0 not in wanted and (view.address % 16 or not in_order)):
            raise gluon.LaunchError(
                f"the `{name}` of a four-bit weight of shape {tuple(shape)} must be contiguous, aligned and {wanted}",
                cause=f"they have shape {view.shape} and strides {view.strides}",
                fix="use the arrays that `quantize_int4` made, or whole copies of them",
            )
    return PackedWeight(words, scales, group)


@gluon.planned
def launch_dequantize(words: Any, scales: Any, shape: Sequence[int], group: int, target: str | None) -> Any:
    packed = checked_weight(words, scales, shape, group)
    matrix = gluon.empty(tuple(shape), like=scales)
    int4_format.unpack(packed, matrix, gluon.device_info(words, target).target)
    return matrix


@gluon.planned
def _launch_quantize(weight: Any, group: int, target: str | None) -> tuple[Any, Any, Any]:
    (weight,) = views(weight=weight)
    expect_dtype("weight", weight, HALVES)
    if len(weight.shape) != 2:
        raise gluon.LaunchError("`weight` must be a matrix", cause=f"its shape is {weight.shape}", fix="pass [N, K]")
    word_shape, scale_shape = int4_format.packed_shapes(weight.shape[0], weight.shape[1], group)
    words, scales = gluon.empty(word_shape, gl.int32, like=weight), gluon.empty(scale_shape, like=weight)
    int4_format.pack(PackedWeight(words, scales, group), weight, gluon.device_info(weight, target).target)
    return words, scales, weight.shape


def quantize_int4(weight: Any, group: int = 128, *, target: str | None = None) -> Int4Weight:
    """Rounds an [N, K] float16 or bfloat16 weight, with any shape and strides, to four bits an element.

    Each `group` of 32, 64, 128 or 256 neighbours in a row shares a scale, a seventh of their largest magnitude.
    Each element becomes the nearest whole multiple of that. A group with an infinity or a NaN becomes all NaN.
    """
    _check_group(group)
    words, scales, shape = _launch_quantize(weight, int(group), target)
    return Int4Weight(words, scales, shape, int(group))
