"""Ops whose result depends on other elements along an axis: reductions, scans, gathers and histograms."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.graph import Block, Value
from gluonlite.ir.ops.elementwise import check_scalar_region
from gluonlite.ir.ops.shape import Shape, derived_type, input_tensor
from gluonlite.ir.types import TensorType, Type, with_element
from gluonlite.layouts import DistributedLayout


def _combined(what: str, inputs: Sequence[Value], axis: int, combiner: Block) -> TensorType:
    checks.expect_axis(axis, input_tensor(inputs[0], what).rank)
    type = checks.common_type(what, *inputs)
    check_scalar_region(what, combiner)
    taken, given = [value.type.element for value in inputs], [value.type for value in combiner.yielded]
    if taken != given:
        raise CompilationError(
            f"the combine_fn of {what} must return the types it takes",
            cause=f"it takes ({', '.join(map(str, taken))}) twice and returns ({', '.join(map(str, given))})",
            fix="return one scalar for each input, and cast it back with `.to(...)`",
        )
    return type


@declare("gl.reduce")
def reduce(b: Builder, inputs: tuple[Value, ...], *, axis: int, regions: Sequence[Block]) -> list[Type]:
    """The region takes one scalar of each input, then another of each, and yields their combination."""
    type = _combined("reduce", inputs, axis, regions[0])
    shape = type.shape[:axis] + type.shape[axis + 1 :]
    result = derived_type(type, shape, layouts.reduce_layout, axis) if shape else type.element
    return [with_element(result, value.type.element) for value in inputs]


@declare("gl.scan", keeps_layout=True)
def scan(b: Builder, inputs: tuple[Value, ...], *, axis: int, reverse: bool, regions: Sequence[Block]) -> list[Type]:
    """Computes an inclusive scan. The region is as for `reduce`, with the earlier part first."""
    type = _combined("associative_scan", inputs, axis, regions[0])
    return [with_element(type, value.type.element) for value in inputs]


def check_gather(source_shape: Shape, indices: Value, axis: int) -> TensorType:
    type = checks.expect(indices, TensorType, "the indices")
    checks.expect_element(indices, [dtypes.int32], "the indices")
    checks.expect_axis(axis, len(source_shape))
    if type.rank != len(source_shape) or any(
        dim != axis and extent != source_shape[dim] for dim, extent in enumerate(type.shape)
    ):
        raise CompilationError(
            "the indices do not match what they index",
            cause=f"their shapes are {list(type.shape)} and {list(source_shape)}",
            fix=f"make every extent equal, except along axis {axis}",
        )
    return type


@declare("gl.gather", follows="indices")
def gather(b: Builder, source: Value, indices: Value, *, axis: int) -> Type:
    """Returns NumPy's `take_along_axis`, in the layout of the int32 `indices`."""
    type = input_tensor(source, "gather")
    return with_element(check_gather(type.shape, indices, axis), type.element)


@declare("gl.histogram")
def histogram(b: Builder, x: Value, mask: Value | None, *, shape: Shape, layout: DistributedLayout) -> Type:
    """Counts the int32 elements equal to each of 0 to `shape[0] - 1`, and ignores the rest."""
    input_tensor(x, "histogram")
    checks.expect_element(x, [dtypes.int32], "the input of histogram")
    checks.expect_element(mask, [dtypes.int1], "the mask")
    checks.common_type("histogram", x, mask)
    return TensorType(dtypes.int32, shape, layout)
