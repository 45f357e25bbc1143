"""What AMD's CDNA chips add: matrix instructions, buffer accesses, copies straight to LDS, and scheduling."""

from __future__ import annotations

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.dtypes import bfloat16, dtype, float16, float32, float64, int8, int32
from gluonlite.core.errors import CompilationError, UnsupportedError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import AsyncAccess, Effect, Global, Synchronises
from gluonlite.ir.graph import Value
from gluonlite.ir.ops.memory import LOAD_CACHING, STORE_CACHING, atomic, pointee
from gluonlite.ir.ops.mma import check_product
from gluonlite.ir.ops.shared import check_transfer
from gluonlite.ir.types import TensorType, Type, element_of, with_element
from gluonlite.layouts.choices.instructions import mfma_depths, native_fp8

SCALED_FORMATS = {"e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5, "e2m1": int8}
SCALE_GROUP = 32
_REGISTER_CLASSES = ("", "a", "v")
"""An MFMA keeps its accumulator wherever LLVM chooses, in the accumulation registers, or in the vector registers."""


def scale_layout(operand: layouts.DotOperandLayout, shape: tuple[int, ...]) -> layouts.DistributedLayout:
    """Returns the layout in which `mfma_scaled` reads scales: that of their operand with K last, one to a lane."""
    single, rank = layouts.DotOperandLayout(operand.operand_index, operand.parent, 1), len(shape)
    order = [*range(rank - 2), rank - 1, rank - 2] if operand.operand_index else range(rank)
    bases = single.to_linear([shape[dim] for dim in order]).bases
    swapped = {name: [[basis[dim] for dim in order] for basis in group] for name, group in bases.items()}
    return layouts.DistributedLinearLayout(swapped["register"], swapped["lane"], swapped["warp"], [], shape)


def _check_instruction(b: Builder, result: TensorType, element: dtype, depths: slice = slice(None)) -> None:
    """`depths` chooses among the instructions for `element`."""
    layout, target = result.layout, b.target
    if not layouts.is_resolved(layout):
        return
    if not isinstance(layout, layouts.AMDMFMALayout):
        raise CompilationError(
            "the accumulator of an MFMA needs an AMDMFMALayout",
            cause=f"it has {layout!r}",
            fix="make it with `gl.zeros(shape, dtype, layout)` in such a layout",
        )
    if layout.version == 4 and "cdna4" not in target.features:
        raise UnsupportedError(
            f"an AMDMFMALayout of version 4 is for gfx950, not {target.name}", fix="use `version=3` and its shapes"
        )
    *tile, depth = layout.instr_shape
    if depth not in mfma_depths(target, element, tuple(tile))[depths] or (tile == [4, 64] and layout.transposed):
        skinny = (64, 4) if layout.transposed else (4, 64)
        legal = [[*t, k] for t in ((32, 32), (16, 16), skinny) for k in mfma_depths(target, element, t)[depths]]
        raise UnsupportedError(
            f"{target.name} has no MFMA of shape {list(layout.instr_shape)} for {element}",
            cause=f"with transposed={layout.transposed} it has {', '.join(map(str, legal))}",
            fix="give `instr_shape` one of those",
        )
    if layout.element_bitwidth != result.element.primitive_bitwidth:
        raise CompilationError(
            f"the layout is for {layout.element_bitwidth}-bit accumulators, but this one is {result.element}",
            fix=f"give the layout `element_bitwidth={result.element.primitive_bitwidth}`",
        )


@declare("gl.mfma", needs="mfma", follows="accumulator")
def mfma(builder: Builder, a: Value, b: Value, accumulator: Value, *, register_class: str = "") -> Type:
    """Computes `accumulator + a @ b` by the instruction that the accumulator's layout names. int8 is signed."""
    checks.expect_choice(register_class, _REGISTER_CLASSES, "cd_regclass")
    element, fp8 = checks.expect(a, TensorType, "an operand of mfma").element, native_fp8(builder.target)
    checks.expect(b, TensorType, "an operand of mfma")
    result = check_product("mfma", a, b, accumulator)
    for foreign in (x.type.element for x in (a, b) if x.type.element.is_fp8() and x.type.element not in fp8):
        raise UnsupportedError(
            f"{builder.target.name} has no MFMA for {foreign!r}",
            cause=f"its 8-bit floats are {fp8[0]!r} and {fp8[1]!r}",
            fix="use those, or convert the operands to gl.float16",
        )
    checks.expect_element(a, (float16, bfloat16, *fp8, int8, float32, float64), "operand a of mfma")
    checks.expect_element(b, fp8 if element.is_fp8() else [element], "operand b of this mfma")
    summed = {int8: int32, float64: float64}.get(element, float32)
    checks.expect_element(accumulator, [summed], f"the accumulator of a {element} mfma")
    _check_instruction(builder, result, element)
    return result


@declare("gl.mfma_scaled", needs="mfma_scaled", follows="accumulator")
def mfma_scaled(
    builder: Builder,
    a: Value,
    b: Value,
    accumulator: Value,
    a_scale: Value | None,
    b_scale: Value | None,
    *,
    formats: tuple[str, str],
    register_class: str = "",
) -> Type:
    """Operands are bytes. A scale is one e8m0 byte, or [M, K / 32] of them for `a` and [N, K / 32] for `b`."""
    checks.expect_choice(register_class, _REGISTER_CLASSES, "cd_regclass")
    unpacked = []
    for index, (operand, scale, format) in enumerate(zip((a, b), (a_scale, b_scale), formats)):
        name, type = "ab"[index], checks.expect(operand, TensorType, "an operand of mfma_scaled")
        checks.expect_choice(format, SCALED_FORMATS, f"{name}_format")
        checks.expect_element(operand, dict.fromkeys((SCALED_FORMATS[format], int8)), f"an {format} operand")
        checks.expect_element(scale, [int8], f"{name}_scale")
        checks.expect_axis(1, type.rank)
        shape = list(type.shape)
        shape[-1 - index] *= 2 if format == "e2m1" else 1
        unpacked.append(Value(TensorType(type.element, tuple(shape), type.layout)))
        groups = (*shape[:-2], shape[index - 2], shape[-1 - index] // SCALE_GROUP)
        if scale is not None and isinstance(scale.type, TensorType) and scale.type.shape != groups:
            raise CompilationError(
                f"{name}_scale has shape {list(scale.type.shape)}",
                fix=f"pass {list(groups)}: one scale for every {SCALE_GROUP} elements along K",
            )
    result = check_product("mfma_scaled", unpacked[0], unpacked[1], accumulator)
    checks.expect_element(accumulator, [float32], "the accumulator of mfma_scaled")
    _check_instruction(builder, result, dtypes.float8e4nv, slice(1, None))
    depth = unpacked[0].type.shape[-1]
    if isinstance(result.layout, layouts.AMDMFMALayout) and depth % (step := result.layout.instr_shape[2]):
        raise CompilationError(f"the operands have K = {depth}", fix=f"use a multiple of the instruction's {step}")
    return result


def _addresses(what: str, base: Value, offsets: Value) -> Value:
    """Returns a stand-in for the pointers `base + offsets`, to check other operands against."""
    checks.expect(base, dtype, f"the pointer of {what}")
    checks.expect_element(offsets, [int32], f"the offsets of {what}")
    return Value(with_element(offsets.type, element_of(base.type)), name=offsets.name)


@declare("gl.buffer_load", Global(), needs="buffer_ops", keeps_layout=True)
def buffer_load(
    b: Builder, base: Value, offsets: Value, mask: Value | None, other: Value | None, *, cache: str = ""
) -> Type:
    """Loads from `base + offsets`, as `load` does. An offset below zero, or of 2 GiB and more, reads zero."""
    checks.expect_choice(cache, LOAD_CACHING, "the cache modifier of a load")
    return pointee("buffer_load", _addresses("buffer_load", base, offsets), mask, other)


@declare("gl.buffer_store", Global(writes=True), needs="buffer_ops", keeps_layout=True)
def buffer_store(b: Builder, base: Value, offsets: Value, value: Value, mask: Value | None, *, cache: str = "") -> None:
    checks.expect_choice(cache, STORE_CACHING, "the cache modifier of a store")
    pointee("buffer_store", _addresses("buffer_store", base, offsets), mask, value)


@declare("gl.buffer_atomic", Global(writes=True), needs="buffer_ops", keeps_layout=True)
def buffer_atomic(
    b: Builder, base: Value, offsets: Value, value: Value, mask: Value | None, *, kind: str, sem: str, scope: str
) -> Type:
    """Does what `atomic` does, except for cas. float64 has max and min too."""
    checks.expect(offsets, TensorType, "the offsets of a buffer atomic")
    pointers, element = _addresses("a buffer atomic", base, offsets), element_of(value.type)
    if element == bfloat16:
        b.require("buffer_atomic.bf16", "a buffer atomic on bf16")
    like = "add" if element == float64 and kind in ("max", "min") else kind
    return atomic.infer(b, pointers, value, mask, None, kind=like, sem=sem, scope=scope)


@declare(
    "gl.direct_copy",
    AsyncAccess("destination", writes=True, queue="copy", async_proxy=False),
    Global(),
    needs="load_to_lds",
    keeps_layout=True,
)
def direct_copy(
    b: Builder,
    destination: Value,
    pointer: Value,
    offsets: Value | None,
    mask: Value | None,
    other: Value | None,
    *,
    cache: str = "",
) -> None:
    """Starts a copy as `async_copy` does, but masked-off elements are `other`.

    With `offsets`, `pointer` is a buffer's base.
    """
    checks.expect_choice(cache, LOAD_CACHING, "the cache modifier of a load")
    pointers = pointer if offsets is None else _addresses("a copy to shared memory", pointer, offsets)
    checks.expect(pointers, TensorType, "the source of a copy to shared memory")
    check_transfer(b, destination, pointee("a copy to shared memory", pointers, mask, other))


@declare("gl.sched_barrier", Effect(), needs="sched_barrier")
def sched_barrier(b: Builder, *, allowed: int) -> None:
    """LLVM's scheduler moves across this only the classes of instruction in the mask `allowed`."""


@declare("gl.pipeline_stage", Synchronises(), needs="sched_barrier")
def pipeline_stage(b: Builder, *, priority: int) -> None:
    """Starts a stage with a barrier.

    In a loop of stages, half the waves run one behind. A priority of -1 means none.
    """
