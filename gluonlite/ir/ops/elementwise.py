"""Ops that work on each element alone. Those that MLIR has keep its names and meaning."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype, pointer_type
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import Declaration, declare
from gluonlite.ir.effects import Effect, Global
from gluonlite.ir.graph import Block, Value
from gluonlite.ir.types import Type, element_of, with_element

_INTEGERS = (dtypes.int1, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)
_WIDE_FLOATS = (dtypes.float32, dtypes.float64)
_FLOATS = (dtypes.float16, dtypes.bfloat16, *_WIDE_FLOATS)

# In the order of MLIR's enums.
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = ("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge", "ult", "ule", "une")


@declare("arith.constant")
def literal(b: Builder, *, value: int | float, type: dtype) -> Type:
    """Makes an integer, a float32 or a float64. Use `constant`, which takes any dtype."""
    return type


def constant(b: Builder, value: int | float, type: dtype) -> Value:
    """Returns a scalar of any dtype. Integers wrap. Floats narrower than 32 bits round from float32."""
    if type.is_ptr():
        return bitcast(b, constant(b, value, dtypes.int64), element=type)
    if type.is_int():
        half = 0 if type.is_bool() else 1 << type.int_bitwidth - 1
        return literal(b, value=(int(value) + half) % (1 << type.int_bitwidth) - half, type=type)
    if type in _WIDE_FLOATS:
        return literal(b, value=float(value), type=type)
    return cast(b, literal(b, value=float(value), type=dtypes.float32), element=type)


def _uniform(what: str, allowed: Sequence[dtype], first: Value, *others: Value) -> Type:
    checks.expect_element(first, allowed, f"an operand of {what}")
    for other in others:
        checks.expect_element(other, [element_of(first.type)], f"each operand of this {what}")
    return checks.common_type(what, first, *others)


def _unary(name: str, allowed: Sequence[dtype]) -> Declaration:
    what = name.partition(".")[2]
    return Declaration(name, lambda b, x: _uniform(what, allowed, x), keeps_layout=True)


def _binary(name: str, what: str, allowed: Sequence[dtype]) -> Declaration:
    return Declaration(name, lambda b, x, y: _uniform(what, allowed, x, y), keeps_layout=True)


addi = _binary("arith.addi", "`+`", _INTEGERS)
subi = _binary("arith.subi", "`-`", _INTEGERS)
muli = _binary("arith.muli", "`*`", _INTEGERS)
divsi = _binary("arith.divsi", "`//`", _INTEGERS)
divui = _binary("arith.divui", "`//`", _INTEGERS)
remsi = _binary("arith.remsi", "`%`", _INTEGERS)
remui = _binary("arith.remui", "`%`", _INTEGERS)
andi = _binary("arith.andi", "`&`", _INTEGERS)
ori = _binary("arith.ori", "`|`", _INTEGERS)
xori = _binary("arith.xori", "`^`", _INTEGERS)
shli = _binary("arith.shli", "`<<`", _INTEGERS)
shrsi = _binary("arith.shrsi", "`>>`", _INTEGERS)
shrui = _binary("arith.shrui", "`>>`", _INTEGERS)
minsi = _binary("arith.minsi", "minimum", _INTEGERS)
minui = _binary("arith.minui", "minimum", _INTEGERS)
maxsi = _binary("arith.maxsi", "maximum", _INTEGERS)
maxui = _binary("arith.maxui", "maximum", _INTEGERS)
umulhi = _binary("gl.umulhi", "umulhi", (dtypes.int32, dtypes.int64))
absi = _unary("math.absi", _INTEGERS)

addf = _binary("arith.addf", "`+`", _FLOATS)
subf = _binary("arith.subf", "`-`", _FLOATS)
mulf = _binary("arith.mulf", "`*`", _FLOATS)
divf = _binary("arith.divf", "`/`", _WIDE_FLOATS)  # may be off by 2 ulp in float32
div_rn = _binary("gl.div_rn", "div_rn", _WIDE_FLOATS)
remf = _binary("arith.remf", "`%`", _WIDE_FLOATS)
minnumf = _binary("arith.minnumf", "minimum", _FLOATS)
maxnumf = _binary("arith.maxnumf", "maximum", _FLOATS)
minimumf = _binary("arith.minimumf", "minimum", _FLOATS)  # a NaN wins
maximumf = _binary("arith.maximumf", "maximum", _FLOATS)
negf = _unary("arith.negf", _FLOATS)
absf = _unary("math.absf", _FLOATS)
floor = _unary("math.floor", _WIDE_FLOATS)
ceil = _unary("math.ceil", _WIDE_FLOATS)
exp = _unary("math.exp", _WIDE_FLOATS)
exp2 = _unary("math.exp2", _WIDE_FLOATS)
log = _unary("math.log", _WIDE_FLOATS)
log2 = _unary("math.log2", _WIDE_FLOATS)
sin = _unary("math.sin", _WIDE_FLOATS)
cos = _unary("math.cos", _WIDE_FLOATS)
erf = _unary("math.erf", _WIDE_FLOATS)
rsqrt = _unary("math.rsqrt", _WIDE_FLOATS)
sqrt = _unary("math.sqrt", _WIDE_FLOATS)  # approximate in float32
sqrt_rn = _unary("gl.sqrt_rn", _WIDE_FLOATS)


@declare("math.fma", keeps_layout=True)
def fma(b: Builder, x: Value, y: Value, z: Value) -> Type:
    return _uniform("fma", _FLOATS, x, y, z)


def _comparison(allowed: Sequence[dtype], predicates: Sequence[str]) -> Callable[..., Type]:
    def infer(b: Builder, x: Value, y: Value, *, predicate: str) -> Type:
        checks.expect_choice(predicate, predicates, "the predicate")
        return with_element(_uniform("a comparison", allowed, x, y), dtypes.int1)

    return infer


cmpi = Declaration("arith.cmpi", _comparison(_INTEGERS, INTEGER_PREDICATES), keeps_layout=True)
cmpf = Declaration("arith.cmpf", _comparison(_FLOATS, FLOAT_PREDICATES), keeps_layout=True)


@declare("arith.select", keeps_layout=True)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Type:
    checks.expect_element(condition, [dtypes.int1], "the condition")
    checks.expect_element(y, [element_of(x.type)], "each branch of this where")
    return checks.common_type("where", x, y, condition)


@declare("gl.cast", keeps_layout=True)
def cast(b: Builder, x: Value, *, element: dtype, signed: bool = True, rounding: str = "rtne") -> Type:
    """Converts between any two number types, except that fp8 converts only to and from floats.

    `signed` is about the integer source or, from a float, the integer result. Integers truncate, even to int1, and an
    int1 source is never signed. `rounding` applies between floats. Casts to fp8 saturate.
    """
    checks.expect_choice(rounding, ("rtne", "rtz"), "fp_downcast_rounding")
    ends = element_of(x.type), element
    if any(end.is_ptr() or (end.is_fp8() and not other.is_floating()) for end, other in (ends, ends[::-1])):
        raise CompilationError(f"cannot cast {ends[0]} to {element}", fix="go through float32 or int64")
    return with_element(x.type, element)


@declare("gl.bitcast", keeps_layout=True)
def bitcast(b: Builder, x: Value, *, element: dtype) -> Type:
    """Returns the same bits as another type. Pointers count as 64 bits."""
    source = element_of(x.type)
    if source.primitive_bitwidth != element.primitive_bitwidth:
        raise CompilationError(
            f"cannot bitcast {source} to {element}",
            cause=f"they have {source.primitive_bitwidth} and {element.primitive_bitwidth} bits",
            fix="bitcast to a type of the same width, then cast",
        )
    return with_element(x.type, element)


@declare("gl.add_pointer", keeps_layout=True)
def add_pointer(b: Builder, pointer: Value, offset: Value) -> Type:
    """Moves a pointer by a signed number of elements."""
    assert isinstance(element_of(pointer.type), pointer_type)
    checks.expect_element(offset, _INTEGERS[1:], "a pointer offset")
    return checks.common_type("`+`", pointer, offset)


@declare("gl.hint", keeps_layout=True)
def hint(b: Builder, x: Value, *, kind: str, values: tuple[int, ...]) -> Type:
    """Returns `x`, with the author's promise about each dimension. A scalar has one dimension."""
    checks.expect_choice(kind, ("multiple_of", "max_contiguous", "max_constancy"), "the hint")
    rank = getattr(x.type, "rank", 1)
    if len(values) != rank or min(values) < 1:
        raise CompilationError(
            f"{kind} needs one positive number for each dimension",
            cause=f"the rank is {rank}, and the numbers are {list(values)}",
            fix=f"pass {rank} of them",
        )
    return x.type


@declare("gl.extern", keeps_layout=True)
def extern(b: Builder, arguments: tuple[Value, ...], *, symbol: str, element: dtype) -> Type:
    """Calls a pure function of NVIDIA's libdevice, such as `__nv_tanhf`, or its match in another vendor's library."""
    return with_element(checks.common_type(symbol, *arguments), element)


@declare("gl.inline_asm", effects=lambda op: () if op["pure"] else (Effect(),), keeps_layout=True)
def inline_asm(
    b: Builder,
    arguments: tuple[Value, ...],
    *,
    text: str,
    constraints: str,
    types: Sequence[dtype],
    pure: bool,
    pack: int,
) -> list[Type]:
    """Runs assembly on `pack` elements at a time. Elements under 32 bits share a register."""
    type = checks.common_type("inline_asm_elementwise", *arguments) if arguments else dtypes.void
    return [with_element(type, element) for element in types]


def check_scalar_region(what: str, region: Block) -> None:
    """Each thread runs such a region on values of its own, so nothing in it can act for the whole partition."""
    for op in region.walk():
        alone = all(type(effect) is Effect or effect == Global() for effect in op.effects)
        if not alone or not all(isinstance(value.type, dtype) for value in op.results):
            raise CompilationError(
                f"the function of {what} cannot use `{op.name.partition('.')[2]}`",
                cause="it runs on each element alone, so it has no tensors, stores, atomics or barriers",
                fix=f"return what is needed, and do this after {what}",
            )


@declare("gl.map", keeps_layout=True)
def map_(b: Builder, arguments: tuple[Value, ...], *, pack: int, regions: Sequence[Block]) -> list[Type]:
    """Runs scalar code on each element. The region takes, and yields, `pack` scalars of one tensor after another."""
    type = checks.common_type("map_elementwise", *arguments)
    check_scalar_region("map_elementwise", regions[0])
    return [with_element(type, value.type) for value in regions[0].yielded[::pack]]
