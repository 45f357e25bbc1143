"""The tile IR as MLIR: written out, verified and simplified by MLIR, and read back.

Ops that MLIR has (`arith`, `math`, `scf`) are its own; the rest are unregistered `gl.*` ops. A tensor's layout is its
encoding, a shared view is a `memref`, and variable names ride on locations, where they do not hinder `cse`.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import inspect
import re
import struct
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.core.location import Location
from gluonlite.core.target import Options, Target
from gluonlite.ir import ops
from gluonlite.ir.declare import DECLARATIONS
from gluonlite.ir.graph import Block, Kernel, Op, Operand, Value
from gluonlite.ir.types import BufferType, DescriptorType, SharedType, TensorMemoryType, TensorType, Type
from gluonlite.ir.verify import verify
from gluonlite.layouts import parse_layout

_SCALARS = {
    **{f"i{type.int_bitwidth}": type for type in (dtypes.int1, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)},
    "f16": dtypes.float16,
    "bf16": dtypes.bfloat16,
    "f32": dtypes.float32,
    "f64": dtypes.float64,
    "f8E4M3FN": dtypes.float8e4nv,
    "f8E5M2": dtypes.float8e5,
    "f8E4M3FNUZ": dtypes.float8e4b8,
    "f8E5M2FNUZ": dtypes.float8e5b16,
    "f8E4M3B11FNUZ": dtypes.float8e4b15,  # the nearest that MLIR has; it never computes with one
    "!gl.void": dtypes.void,
}
_SCALAR_NAMES = {type: name for name, type in _SCALARS.items()}
_PREDICATES = {ops.cmpi: ops.INTEGER_PREDICATES, ops.cmpf: ops.FLOAT_PREDICATES}
_STRING = r'"((?:[^"\\]|\\.)*)"'
_STRING_OR_LAYOUT = re.compile(
    _STRING + r'|(?<![.\w])(?P<type>(?:tensor|memref)<[^"#]*)(?P<layout>#gl.layout<"[^"]*">)'
)


def _quote(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode(errors="replace"))
    return f'"{"".join(plain)}"'


def _unquote(text: str) -> str:
    return re.sub(rb"\\(\\|..)", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode()).decode()


def _attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name} = {_attribute(item)}' for name, item in value.items())}}}"
    if isinstance(value, frozenset):
        return _attribute(tuple(sorted(value)))
    return "unit" if value is None else _quote(value) if isinstance(value, str) else str(value).lower()


@functools.lru_cache(maxsize=4096)
def _type_text(type: Type) -> str:
    if isinstance(type, dtypes.pointer_type):
        return f"!gl.ptr<{_type_text(type.element_ty)}>"
    if isinstance(type, dtypes.dtype):
        return _SCALAR_NAMES[type]
    shape, element = "".join(f"{extent}x" for extent in type.shape), _type_text(type.element)
    layout = f"#gl.layout<{_quote(repr(type.layout))}>"
    if isinstance(type, BufferType):
        shared = "!gl.memref" if type.element.is_ptr() else "memref"  # a memref cannot hold an opaque type
        kind = shared if isinstance(type, SharedType) else "!gl.tmem"
        return f"{kind}<{shape}{element}, {{alloc = {list(type.alloc_shape)}, layout = {layout}}}>"
    return f"{'tensor' if isinstance(type, TensorType) else '!gl.descriptor'}<{shape}{element}, {layout}>"


@functools.lru_cache(maxsize=4096)
def _parse_type(text: str) -> Type:
    if text in _SCALARS:
        return _SCALARS[text]
    if text.startswith("!gl.ptr<"):
        return dtypes.pointer_type(_parse_type(text[8:-1]))  # type: ignore[arg-type]
    match = re.fullmatch(
        rf"([^<]+)<((?:\d+x)+)([^,]+), (?:{{alloc = \[(.*?)\], layout = )?#gl.layout<{_STRING}>}}?>", text
    )
    if match is None:
        raise ValueError(f"{text} is not a type of the tile IR")
    kind, extents, element, alloc, layout = match.groups()
    fields: Any = _parse_type(element), tuple(map(int, extents.split("x")[:-1])), parse_layout(_unquote(layout))
    if alloc is not None:
        view = TensorMemoryType if kind == "!gl.tmem" else SharedType
        return view(*fields, alloc_shape=tuple(map(int, alloc.split(","))))  # type: ignore[misc]
    return TensorType(*fields) if kind == "tensor" else DescriptorType(*fields)


@functools.lru_cache(maxsize=4096)
def _location_text(location: Location) -> str:
    own = f"{_quote(location.file)}:{location.line}:{location.column} to :{max(location.end_column, location.column)}"
    return f"callsite({own} at {_location_text(location.caller)})" if location.caller else own


@functools.lru_cache(maxsize=4096)
def _parse_location(text: str) -> tuple[list[str], Location]:
    """Returns the names of an op's results, and its place."""
    location = None
    for file, line, column, end in reversed(re.findall(rf"{_STRING}:(\d+):(\d+)(?: to :(\d+))?", text)):
        location = Location(_unquote(file), int(line), int(column), int(end or column), location)
    names = re.match(rf"loc\({_STRING}\(", text)
    return _unquote(names[1]).split("\n") if names else [], location or Location("<tile IR>", 0)


class _Writer:
    """Writes MLIR's generic form."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}

    def define(self, value: Value) -> str:
        return self.names.setdefault(value, f"%{len(self.names)}")

    def argument(self, value: Value) -> str:
        return f"{self.define(value)}: {_type_text(value.type)}"

    def kernel(self, kernel: Kernel) -> str:
        where = f"loc({_location_text(kernel.location)})"
        parameters = ", ".join(
            f"{self.argument(value)} {_attribute({'gl.name': value.name, 'gl.divisor': divisor})} {where}"
            for value, divisor in zip(kernel.body.arguments, kernel.divisors)
        )
        facts = {"gl.target": dataclasses.asdict(kernel.target), "gl.options": dataclasses.asdict(kernel.options)}
        self.lines.append(f"func.func @{_quote(kernel.name)}({parameters}) attributes {_attribute(facts)} {{")
        for op in kernel.body.ops:
            self.op(op, "")
        return "\n".join(["module {", *self.lines, f"return {where}", *[f"}} {where}"] * 2])

    def op(self, op: Op, parent: str) -> None:
        name = "scf.yield" if op.declaration is ops.yield_ and parent.startswith("scf.") else op.name
        operands, location = op.operands, _location_text(op.location)
        if op.declaration.keeps_layout and not name.startswith("gl."):
            operands = [self.in_layout_of(op, value) for value in operands]
        results = ", ".join(map(self.define, op.results))
        self.lines.append(f'{results}{" = " if results else ""}"{name}"({", ".join(self.names[v] for v in operands)})')
        for index, region in enumerate(op.regions):
            arguments = ", ".join(f"{self.argument(value)} loc({location})" for value in region.arguments)
            self.lines.append(f"{', ' if index else '('}{{ ^bb0({arguments}):")
            for inner in region.ops:
                self.op(inner, name)
            self.lines.append("})" if region is op.regions[-1] else "}")
        taken, given = (", ".join(_type_text(value.type) for value in values) for values in (operands, op.results))
        if any(value.name for value in op.results):
            location = f"{_quote(chr(10).join(value.name for value in op.results))}({location})"
        self.lines.append(f"{self.attributes(op)} : ({taken}) -> ({given}) loc({location})")

    def in_layout_of(self, op: Op, value: Value) -> Value:
        """MLIR's ops want equal layouts, not just ones that mean the same. The conversion costs nothing."""
        if not isinstance(value.type, TensorType) or value.type.layout == op.result.type.layout:
            return value
        result = Value(dataclasses.replace(value.type, layout=op.result.type.layout))
        self.op(Op(ops.convert_layout, {"x": value}, {"assert_trivial": True}, op.location, results=(result,)), "")
        return result

    def attributes(self, op: Op) -> str:
        if op.declaration is ops.literal:
            type, value = op.result.type, op["value"]
            if type.is_floating():
                # Bits say infinities and NaNs too. A C cast, unlike `pack("f")`, overflows to infinity.
                bits = struct.pack(">d", value) if type.is_fp64() else struct.pack(">f", ctypes.c_float(value).value)
                value = "0x" + bits.hex()
            return f"{{value = {value if type.is_floating() else int(value)} : {_type_text(type)}}}"
        attributes = dict(op.attributes)
        if op.declaration in _PREDICATES:
            attributes["predicate"] = _PREDICATES[op.declaration].index(op["predicate"])
        if op.name.startswith("gl.") and op.declaration is not ops.yield_:
            groups = tuple(None if x is None else len(x) if isinstance(x, tuple) else "one" for x in op.inputs.values())
            if set(groups) - {"one"}:
                attributes["groups"] = groups
        return _attribute(attributes)


class _Reader:
    """Rebuilds the graph from MLIR's objects."""

    def __init__(self, ir: Any) -> None:
        self.ir = ir
        self.values: dict[Any, Value] = {}
        self.types: dict[Any, Type] = {}

    def attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, self.ir.ArrayAttr):
            return tuple(map(self.attribute, attribute))
        if isinstance(attribute, self.ir.DictAttr):
            return {item.name: self.attribute(item.attr) for item in attribute}
        return None if isinstance(attribute, self.ir.UnitAttr) else attribute.value

    def define(self, source: Any, op: Op | None = None) -> Value:
        type = source.type
        if type not in self.types:
            self.types[type] = _parse_type(str(type))
        value = self.values[source] = Value(self.types[type], op)
        return value

    def kernel(self, function: Any) -> Kernel:
        attributes = function.attributes
        target = self.attribute(attributes["gl.target"])
        kernel = Kernel(
            attributes["sym_name"].value,
            Target(**target | {"features": frozenset(target["features"])}),
            Options(**self.attribute(attributes["gl.options"])),
            _parse_location(str(function.location))[1],
            self.block(function.regions[0]),
        )
        for index, value in enumerate(kernel.body.arguments):
            facts = self.attribute(attributes["arg_attrs"][index])
            value.name = facts["gl.name"]
            kernel.divisors.append(facts["gl.divisor"])
        return kernel

    def block(self, region: Any) -> Block:
        block, (source,) = Block(), region.blocks
        block.arguments = [self.define(argument) for argument in source.arguments]
        block.ops = [self.op(op.operation) for op in source.operations if op.operation.name != "func.return"]
        return block

    def op(self, source: Any) -> Op:
        declaration = ops.yield_ if source.name == "scf.yield" else DECLARATIONS[source.name]
        stored, operands = source.attributes, [self.values[operand] for operand in source.operands]
        # An attribute that was added after the text was written has its default.
        attributes = {
            name: self.attribute(stored[name]) if name in stored or default is inspect.Parameter.empty else default
            for name, default in declaration.attribute_defaults.items()
        }
        if declaration in _PREDICATES:
            attributes["predicate"] = _PREDICATES[declaration][attributes["predicate"]]
        groups: Sequence[Any] = ["one"] * min(len(declaration.operand_names), len(operands))
        if declaration in (ops.yield_, ops.condition, ops.for_, ops.while_):
            groups = [*["one"] * (len(declaration.operand_names) - 1), len(operands)]
        elif "groups" in stored:
            groups = self.attribute(stored["groups"])
        inputs: dict[str, Operand] = dict.fromkeys(declaration.operand_names)
        for name, group in zip(declaration.operand_names, groups):
            inputs[name] = None if group is None else operands[0] if group == "one" else tuple(operands[:group])
            del operands[: 1 if group == "one" else group or 0]
        if operands:
            raise ValueError(f"{source.name} has too many operands")
        names, location = _parse_location(str(source.location))
        op = Op(declaration, inputs, attributes, location, tuple(map(self.block, source.regions)))
        op.results = tuple(self.define(result, op) for result in source.results)
        for result, name in zip(op.results, names):
            result.name = name
        return op


@functools.cache
def _bindings() -> tuple[Any, Any, Any]:
    from jaxlib.mlir import ir, passmanager
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext

    # The bindings look for a Python module of each dialect, and would try to import a missing one for every op.
    sys.modules["jaxlib.mlir.dialects.gl"] = types.ModuleType("gl")
    registry = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    return ir, passmanager, registry


def _parse(text: str) -> Any:
    """Returns a verified module, in a context of its own."""
    ir, _, registry = _bindings()
    context = ir.Context()
    context.append_dialect_registry(registry)
    context.allow_unregistered_dialects = True
    context.enable_multithreading(False)
    try:
        return ir.Module.parse(text, context)
    except ir.MLIRError as error:
        raise CompilationError("MLIR refuses the tile IR", cause=str(error)) from None


def write(kernel: Kernel) -> str:
    """Returns everything that the graph holds, in MLIR's generic form. It neither loads MLIR nor verifies anything."""
    return _Writer().kernel(kernel)


def to_text(kernel: Kernel) -> str:
    """Returns the kernel as MLIR prints it, after verifying it and merging common subexpressions."""
    module = _parse(write(kernel))
    _bindings()[1].PassManager.parse("builtin.module(cse)", module.context).run(module.operation)
    text = module.operation.get_asm(enable_debug_info=True)
    # Name each layout once. MLIR expands no alias inside an opaque type, so those keep theirs in full.
    aliases: dict[str, str] = {}

    def shorten(match: re.Match[str]) -> str:
        return (
            match["type"] + aliases.setdefault(match["layout"], f"#layout{len(aliases)}") if match["type"] else match[0]
        )

    text = _STRING_OR_LAYOUT.sub(shorten, text)
    return "".join(f"{alias} = {layout}\n" for layout, alias in aliases.items()) + text


def from_text(text: str, targets: Mapping[str, Target] = {}) -> Kernel:
    """Returns the kernel that `to_text` wrote, after running the checks of all its ops again.

    The text holds the facts about its target that were known when it was written. Those in `targets` replace them.
    """
    module = _parse(text)
    try:
        (function,) = module.body.operations
        kernel = _Reader(_bindings()[0]).kernel(function.operation)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CompilationError(
            "this MLIR is not a gluonlite kernel", cause=repr(error), fix="pass the text of `asm['mlir']`"
        ) from None
    kernel.target = targets.get(kernel.target.name, kernel.target)
    verify(kernel)
    return kernel
