"""Prints, breakpoints, assertions and assumptions.

Each leaves a *marker*: a call to `llvm.donothing`, whose note tells the simulator what to do. LLVM drops it, and with
it the branch around an assertion's.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype
from gluonlite.core.program import Watch
from gluonlite.ir import Op, TensorType, Value, element_of, ops
from gluonlite.lowering.context import Context, linear_of
from gluonlite.lowering.llvm_types import I32, I64, VOID
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.casts import between_floats


def _marker(cx: Context, **fields: Any) -> None:
    note = cx.code.note
    cx.annotate(dataclasses.replace(note, **fields))
    cx.code.external("llvm.donothing", VOID, [])
    cx.annotate(note)


def require(cx: Context, holds: llvm.Value, message: str) -> None:
    """Emits an assertion. The simulator always checks it, and a GPU does under `debug=True`."""
    with cx.code.only_if(cx.code.op("not_", holds)):
        _marker(cx, op="gl.assert", text=message)
        if cx.kernel.options.debug:
            cx.hardware.fail(message, cx.code.note.location)


def _everywhere(cx: Context, condition: Value) -> llvm.Value:
    return functools.reduce(cx.code.all_of, dict.fromkeys(cx[condition].values()))


@lowers(ops.assert_)
def _assert(cx: Context, op: Op) -> None:
    require(cx, _everywhere(cx, op["condition"]), op["message"])


@lowers(ops.assume)
def _assume(cx: Context, op: Op) -> None:
    cx.code.external("llvm.assume", VOID, [_everywhere(cx, op["condition"])])


def _shown_as(value: Value, signed: bool) -> dtype:
    element = element_of(value.type)
    if element.is_floating() or element.is_int1():
        return element
    return dtype(f"{'' if signed else 'u'}int{element.primitive_bitwidth}")


def _watches(cx: Context, op: Op) -> Iterator[Watch]:
    for value, name, signed in zip(op["values"], op["names"], op["signed"]):
        element, registers, shape = _shown_as(value, signed), cx[value], getattr(value.type, "shape", ())
        if element.array_name is None:  # NumPy has no such type
            wide = between_floats(cx.hardware, list(registers.values()), element, dtypes.float32)
            element, registers = dtypes.float32, dict(zip(registers, wide))
        yield Watch(name, element, shape, registers, cx.thread_columns(value.type), cx.partition.warps)


@lowers(ops.breakpoint_)
def _breakpoint(cx: Context, op: Op) -> None:
    _marker(cx, watches=tuple(_watches(cx, op)))


def _formatted(cx: Context, value: llvm.Value, element: dtype, hex: bool) -> tuple[str, llvm.Value]:
    """Returns the conversion specifier for a value, and the value as C passes it."""
    code, wide = cx.code, element.primitive_bitwidth == 64
    if element.is_floating() and not hex:
        return "%f", between_floats(cx.hardware, [value], element, dtypes.float64)[0]
    kind = "x" if hex else "i" if element.is_int_signed() else "u"
    number = code.op("sext" if kind == "i" else "zext", code.as_integer(value), I64 if wide else I32)
    return (f"0x%0{2 * element.itemsize}" if hex else "%") + "ll" * wide + kind, number


def _coordinates(cx: Context, type: Any, key: int) -> list[llvm.Value]:
    if not isinstance(type, TensorType):
        return []
    linear = linear_of(type)
    by_dim = zip(linear.unflatten(key), zip(*map(linear.unflatten, cx.thread_columns(type))))
    return [cx.code.i32(cx.code.flip(cx.by_thread(columns), index)) for index, columns in by_dim]


@lowers(ops.print_)
def _print(cx: Context, op: Op) -> None:
    """A GPU prints a line for each element, as Gluon does: `pid (0, 0, 0) idx ( 1, 7) prefix: 3.5`."""
    hardware, values = cx.hardware, op["values"]
    _marker(cx, op="gl.print_hex" if op["hex"] else op.name, text=op["prefix"], watches=tuple(_watches(cx, op)))
    block, prefix = [hardware.program_id(axis) for axis in range(3)], op["prefix"].replace("%", "%%").replace("\0", "")
    if not values:
        with cx.code.only_if(cx.owns(dtypes.int1)):
            hardware.print_line(f"pid (%u, %u, %u) {prefix}\n", block)
    for position, (value, signed) in enumerate(zip(values, op["signed"])):
        index = ", ".join(f"%{len(str(extent))}u" for extent in getattr(value.type, "shape", ()))
        label = f"{prefix.strip().removesuffix(':')}: " + f"(operand {position}) " * (len(values) > 1)
        with cx.code.only_if(cx.owns(value.type)):
            for key, register in cx[value].items():
                hex = op["hex"] or element_of(value.type).is_ptr()
                specifier, number = _formatted(cx, register, _shown_as(value, signed), hex)
                arguments = [*block, *_coordinates(cx, value.type, key), number]
                hardware.print_line(f"pid (%u, %u, %u) idx ({index}) {label}{specifier}\n", arguments)
