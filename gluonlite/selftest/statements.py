"""The kinds of statement that random kernels are made of. Each writes its text for the language and for NumPy.

Every result that a kernel stores has exactly one right value. Where the language leaves a value unspecified, as for a
division by zero, the kernel guards it as an author would: with `where`, a mask or an `if`.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gluonlite.selftest.data import DTYPES, FLOATS, INTEGERS, bits_of
from gluonlite.selftest.kernel import RandomKernel, Statement, walk
from gluonlite.selftest.writer import KernelWriter, RandomTensor, Recipe

_Write = Callable[[KernelWriter], object]
_KINDS: dict[str, _Write] = {}
_WEIGHTS: dict[str, int] = {}
_INTEGER_KINDS = "load positions arithmetic formula bytewise divide shift unary choose cast loop branch".split()  # noqa: SIM905
_COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
_LARGEST_INT32 = 2**31 - 1


def random_kernel(seed: int, recipe: Recipe) -> RandomKernel:
    """Return the kernel of this seed. It stores every tensor that nothing else reads, and a few of the others."""
    w = KernelWriter(seed, recipe)
    # Each kernel draws from only a few kinds, so that rare combinations come up far more often than by chance.
    kinds = _INTEGER_KINDS if recipe.only_integers else list(_WEIGHTS)
    w.kinds = w.random.choices(kinds, [_WEIGHTS[kind] for kind in kinds], k=w.pick([2, 3, 5, 8]))
    first = load(w)
    w.pick([load, positions])(w, first.layout)
    for _ in range(recipe.statements):
        _KINDS[w.pick(w.kinds)](w)
    read = set().union(*(statement.names - {statement.defines} for statement in walk(w.statements)))
    for x in w.tensors:
        if x.name not in read or recipe.portable or w.random.random() < 0.05:
            w.store(x, w.pick([None, None, None, w.mask(x.layout)]))
    n = w.pick([w.tiling.columns // 2 + 2, w.tiling.columns + 1, 16, 3])
    edge = w.pick([0, 0, -1, 2, -7, 32, 2**24 + 1, _LARGEST_INT32, _LARGEST_INT32 - 15, -(2**31)])
    return RandomKernel(seed, tuple(w.statements), w.layouts, w.tiling.size, w.tiling.warps, {"n": n, "edge": edge})


def _kind(weight: int) -> Callable[[_Write], _Write]:
    def register(write: _Write) -> _Write:
        _KINDS[write.__name__], _WEIGHTS[write.__name__] = write, weight
        return write

    return register


def _literal(w: KernelWriter, dtype: str) -> int | float:
    """Pick a literal that `dtype` holds exactly."""
    if dtype in FLOATS:
        return w.pick([0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 256.0])
    limits, power = np.iinfo(dtype), 1 << w.random.randrange(bits_of(dtype) - 1)
    return w.pick(
        [1, 3, 7, 100, power, power + 1, 2 * power - 1, limits.max, limits.min or 5, max(-1, limits.min) or 2]
    )


def _scalar(w: KernelWriter, dtype: str) -> tuple[str, str]:
    """Pick a run-time scalar, and cast it to `dtype`."""
    scalar = w.pick(w.scalars)
    return f"{scalar}.to(gl.{dtype})", f"from_int32({scalar}, {dtype})"


# Memory


def load(w: KernelWriter, layout: int | None = None) -> RandomTensor:
    dtype, layout = w.dtype(), w.layout() if layout is None else layout
    array, mask = w.input(dtype), w.pick([None, w.mask(layout)])
    offsets = f"pid * {w.tiling.size} + {w.pick(['', '', '16 + ', '2 + ', 'n % 32 + '])}{w.offsets(layout)}"
    start = f"gl.amd.cdna3.buffer_load({array}, {offsets}" if w.wants_buffer_op() else f"gl.load({array} + ({offsets})"
    if mask is None:
        return w.define(dtype, layout, f"{start})", f"{array}[{offsets}]")
    return w.define(dtype, layout, f"{start}, {mask}, 7)", f"np.where({mask}, {array}[{offsets}], {dtype}(7))")


def positions(w: KernelWriter, layout: int | None = None) -> RandomTensor:
    """Make a tensor of the elements' own numbers. The optimiser knows their range, unlike that of loaded values."""
    layout = w.layout() if layout is None else layout
    text = w.pick([f"at{layout}", f"at{layout}", f"at{layout} - n", f"at{layout} + {w.pick(w.scalars)}"])
    return w.cast(w.define("int32", layout, text), w.dtype())


_kind(2)(load)
_kind(1)(positions)


@_kind(1)
def indirect_load(w: KernelWriter) -> None:
    """Load through offsets that may be far outside the array, under a mask that keeps those out."""
    index, dtype = w.operand(["int16", "int32", "int64"]), w.dtype()
    array, mask = w.input(dtype), f"({index} >= 0) & ({index} < {w.tiling.size})"
    numpy = f"np.where({mask}, {array}.take({index}, mode='clip'), {dtype}(7))"
    w.define(dtype, index.layout, f"gl.load({array} + {index}, {mask}, 7)", numpy)


@_kind(1)
def scalar_load(w: KernelWriter) -> None:
    name, array, offset = w.new_name(), w.input("int32"), f"pid + {w.random.randrange(16)}"
    w.assign(name, f"gl.load({array} + ({offset}))", f"int({array}[{offset}])")
    w.scalars.append(name)


@_kind(1)
def atomic(w: KernelWriter) -> None:
    x, kind = w.operand(["int32", "uint32", "int64"]), w.pick(["add", "max", "min", "and", "or", "xor", "xchg"])
    array, offsets, mask = w.output(x.dtype), f"pid * {w.tiling.size} + {w.offsets(x.layout)}", w.mask(x.layout)
    text = f"gl.where({mask}, gl.atomic_{kind}({array} + ({offsets}), {x}, {mask}, sem='relaxed'), {x})"
    w.define(x.dtype, x.layout, text, f"atomic({kind!r}, {array}, {offsets}, {x}, {mask})", has_effect=True)


@_kind(2)
def shared(w: KernelWriter) -> None:
    x, layout = w.operand(), w.layout()
    swizzle = f"{w.pick([1, 2, 8])}, {w.pick([1, 2])}, {w.pick([1, 4, 8])}, {w.pick([[1, 0], [0, 1]])}"
    buffer = f"gl.allocate_shared_memory(gl.{x.dtype}, {w.tiling.shape}, gl.SwizzledSharedLayout({swizzle}), {x})"
    w.define(x.dtype, layout, f"{buffer}.load(L{layout})", x.name)


# Each element alone


@_kind(4)
def arithmetic(w: KernelWriter) -> None:
    x, y = w.pair()
    symbol, literal = w.pick("+-*" if x.dtype in FLOATS else "+-*&|^"), _literal(w, x.dtype)
    text, numpy = w.pick([(y, y), (literal, f"{x.dtype}({literal})"), _scalar(w, x.dtype)])
    w.define(x.dtype, x.layout, f"{x} {symbol} {text}", f"{x} {symbol} {numpy}")


@_kind(3)
def formula(w: KernelWriter) -> None:
    """Write a tree of integer operations whose leaves repeat, which is what fused instructions are selected from."""
    x, y = w.pair(INTEGERS)
    terms, symbols = [x.name, y.name, w.operand([x.dtype], x.layout).name], w.pick(["&|^", "&|^+-", "+-*"])
    for _ in range(w.pick([2, 3, 4])):
        left, right = w.pick(terms[-2:]), w.pick(terms)
        terms.append(f"({w.pick(['', '', '', '~'])}{left} {w.pick(symbols)} {right})")
    w.define(x.dtype, x.layout, terms[-1][1:-1])


@_kind(3)
def bytewise(w: KernelWriter) -> None:
    """Take bytes out of integers, and pack them again or add up their products. Chips have instructions for both."""
    x, y = w.pair(["int32", "uint32", "int64", "uint64"])

    def byte() -> str:
        return (
            f"(({w.pick([x, y])} >> {w.random.randrange(0, bits_of(x.dtype), 8)}) & {w.pick([255, 255, 255, 65535])})"
        )

    if w.pick([True, False]):
        text = " | ".join(f"({byte()} << {place})" for place in w.random.sample([0, 8, 16, 24], w.pick([2, 3, 4])))
    else:
        text = " + ".join([f"{byte()} * {byte()}" for _ in range(w.pick([1, 2, 4]))] + [w.pick([x.name, byte()])])
    w.define(x.dtype, x.layout, text)


@_kind(4)
def divide(w: KernelWriter) -> None:
    """Divide integers by a literal, by a divisor that is kept from zero, or by any divisor under a guard."""
    x, y = w.pair(INTEGERS)
    symbol, function = w.pick([("//", "quotient"), ("%", "np.fmod")])
    literal = _literal(w, x.dtype)
    guard = w.pick(["literal", "nonzero"] + ["where", "mask", "if"] * (not w.recipe.portable))
    test = f"{y} {w.pick(['!=', '>'])} 0"
    if guard == "literal" and (literal > 0 or not w.recipe.portable):
        w.define(x.dtype, x.layout, f"{x} {symbol} {literal}", f"{function}({x}, {x.dtype}({literal}))")
    elif guard == "where":
        numpy = f"np.where({test}, {function}({x}, {y}), {x.dtype}({literal}))"
        w.define(x.dtype, x.layout, f"gl.where({test}, {x} {symbol} {y}, {literal})", numpy)
    elif guard == "mask":
        result = w.define(x.dtype, x.layout, f"{x} {symbol} {y}", f"{function}({x}, {y})")
        w.tensors.remove(result)  # Nothing else may read it, since it is unspecified where the mask is off.
        w.store(result, test)
    elif guard == "if":
        result, (divisor, numpy) = w.define(x.dtype, x.layout, x.name), _scalar(w, x.dtype)
        step = Statement(f"{result} = {x} {symbol} {divisor}", f"{result} = {function}({x}, {numpy})", result.name)
        w.statements.append(Statement(f"if {divisor} != 0:", f"if {numpy} != 0:", body=(step,)))
    else:
        low_bits = (1 << w.random.randrange(1, bits_of(x.dtype) - 1)) - 1
        forms = [f"(({y} & {low_bits}) + 2)"] + [f"(-2 - ({y} & {low_bits}))"] * x.dtype.startswith("int")
        divisor = w.pick(forms)
        w.define(x.dtype, x.layout, f"{x} {symbol} {divisor}", f"{function}({x}, {divisor})")


@_kind(1)
def divide_floats(w: KernelWriter) -> None:
    x, y = w.pair(["float32"] if w.recipe.portable else ["float32", "float64"])
    forms = [(f"gl.div_rn({x}, {y})", f"{x} / {y}")] * 3 + [(f"{x} % {y}", f"np.fmod({x}, {y})")]
    if w.recipe.portable:  # Gluon negates by subtracting from zero, so its zeros may have other signs.
        forms = [(f"gl.div_rn({x}, gl.abs({y}) + 1)", f"{x} / (abs({y}) + 1)")]
    text, numpy = w.pick(forms)
    w.define(x.dtype, x.layout, text, numpy)


@_kind(3)
def shift(w: KernelWriter) -> None:
    x, y = w.pair(INTEGERS)
    bits = bits_of(x.dtype)
    counts = [f"({y} & {bits - 1})", w.random.randrange(bits), w.random.randrange(0, bits, 8) or bits - 8]
    w.define(x.dtype, x.layout, f"{x} {w.pick(['<<', '>>', '>>'])} {w.pick(counts + [y] * (not w.recipe.portable))}")


@_kind(2)
def unary(w: KernelWriter) -> None:
    x = w.operand()
    forms = [(f"gl.abs({x})", f"abs({x})"), (f"-{x}", f"-{x}")]
    forms += [(f"~{x}", f"~{x}")] * (x.dtype in INTEGERS)
    if x.dtype in ("float32", "float64"):
        forms += [(f"gl.{name}({x})", f"np.{name}({x})") for name in ("floor", "ceil")]
    forms += [(f"gl.sqrt_rn({x})", f"np.sqrt({x})")] * (x.dtype == "float32")
    text, numpy = w.pick(forms)
    w.define(x.dtype, x.layout, text, numpy)


@_kind(3)
def choose(w: KernelWriter) -> None:
    x, y = w.pair()
    z = w.operand(layout=x.layout)
    test = w.pick([f"{x} {w.pick(_COMPARISONS)} {y}", f"({z} > 3) | ({x} == 0)", f"{z} {w.pick(_COMPARISONS)} 0"])
    either_zero = " + 0" * (x.dtype in FLOATS)  # The larger of the two zeros may be either, and adding 0 gives +0.
    forms = [(f"gl.{end}imum({x}, {y}){either_zero}", f"np.f{end}({x}, {y}){either_zero}") for end in ("max", "min")]
    forms += [(f"gl.where({test}, {x}, {y})", f"np.where({test}, {x}, {y})")] * 2
    text, numpy = w.pick([*forms, (test, test)] if x.dtype in INTEGERS else forms)
    w.define(x.dtype, x.layout, text, numpy)


@_kind(5)
def cast(w: KernelWriter) -> None:
    x = w.operand()
    w.cast(x, w.pick([w.dtype(), w.pick(w.all_dtypes), w.pick(INTEGERS if x.dtype in INTEGERS else FLOATS)]))


@_kind(2)
def narrow(w: KernelWriter) -> None:
    """Round toward zero, or go through fp8."""
    x = w.operand(["float16", "bfloat16", "float32"])
    if x.dtype == "float32" and w.pick([True, False]):
        dtype = w.pick(["float16", "bfloat16"])
        w.define(dtype, x.layout, f"{x}.to(gl.{dtype}, 'rtz')", f"toward_zero({x}, {dtype})")
    else:
        formats = [("float8e4nv", "float8_e4m3fn"), ("float8e5", "float8_e5m2")]
        formats += [("float8e4b8", "float8_e4m3fnuz"), ("float8e5b16", "float8_e5m2fnuz")] * (w.recipe.lanes == 64)
        ours, theirs = w.pick(formats)
        w.define(x.dtype, x.layout, f"{x}.to(gl.{ours})", f"saturated({x}, {theirs!r})")


@_kind(1)
def bitcast(w: KernelWriter) -> None:
    x = w.operand([dtype for dtype in INTEGERS if bits_of(dtype) > 8])
    dtype = w.pick([dtype for dtype in DTYPES if bits_of(dtype) == bits_of(x.dtype)])
    # A clear top bit in the exponent keeps out the signalling NaNs, which NumPy's fmax treats differently.
    bits = f"({x} & {(1 << bits_of(dtype) - 2) - 1})" if dtype in FLOATS else x
    w.define(dtype, x.layout, f"{bits}.to(gl.{dtype}, bitcast=True)", f"{bits}.view({dtype})")


# Across elements


@_kind(2)
def convert(w: KernelWriter) -> None:
    w.convert(w.operand(), w.layout())


@_kind(1)
def rearrange(w: KernelWriter) -> None:
    (x, y), shape = w.pair(), w.tiling.shape
    pair_layout = f"gl.BlockedLayout([1, 2], [{w.recipe.lanes}, 1], [{w.tiling.warps}, 1], [1, 0])"
    pairs = f"gl.convert_layout(gl.join({x}, {y}).permute(2, 0, 1).reshape({w.tiling.size}, 2), {pair_layout})"
    forms = [(f"{x}.permute(1, 0)", f"{x}.T"), (f"{pairs}.split()[1]", f"np.stack([{x}, {y}]).ravel()[1::2]")]
    text, numpy = w.pick(forms)
    w.define(x.dtype, x.layout, f"gl.convert_layout({text}.reshape({shape}), L{x.layout})", f"{numpy}.reshape({shape})")


@_kind(2)
def reduce(w: KernelWriter) -> None:
    x, axis = w.operand(), w.pick([0, 1])
    kinds = [("max", "fmax"), ("min", "fmin")] + [("sum", "add"), ("xor_sum", "bitwise_xor")] * (x.dtype in INTEGERS)
    (ours, theirs), spread = w.pick(kinds), ["None, :", ":, None"][axis]
    either_zero = " + 0" * (x.dtype in FLOATS)
    text = f"{x} + gl.{ours}({x}, {axis})[{spread}].to(gl.{x.dtype}){either_zero}"
    w.define(x.dtype, x.layout, text, f"{x} + np.{theirs}.reduce({x}, {axis})[{spread}].astype({x.dtype}){either_zero}")


@_kind(1)
def scan(w: KernelWriter) -> None:
    x = w.operand(INTEGERS, 0 if w.recipe.portable else None)
    axis, reverse = w.pick([0, 1]), w.pick([False, True])
    inputs, combiner, part = w.pick([(x.name, "plus", ""), (f"({x} | 1, {x})", "affine", "[1]")])
    text = f"gl.associative_scan({inputs}, {axis}, {combiner}, reverse={reverse}){part}"
    scales = f"{x} | 1" if part else f"np.ones_like({x})"
    w.define(x.dtype, x.layout, text, f"recurrence({scales}, {x}, {axis}, {reverse})")


@_kind(1)
def gather(w: KernelWriter) -> None:
    x, index, axis = w.operand(), w.operand(["int32"]), w.pick([0, 1])
    chosen = f"{index} & {w.tiling.shape[axis] - 1}"
    w.define(x.dtype, index.layout, f"gl.gather({x}, {chosen}, {axis})", f"np.take_along_axis({x}, {chosen}, {axis})")


@_kind(1)
def histogram(w: KernelWriter) -> None:
    x, bins = w.operand(["int32"]), w.tiling.columns
    values = f"({x} & {bins - 1}).reshape({w.tiling.size})"
    text = f"{x} + gl.histogram({values}, {bins}, layout=gl.SliceLayout(0, L{x.layout}))[None, :]"
    w.define("int32", x.layout, text, f"{x} + np.bincount({values}, minlength={bins})")


@_kind(2)
def product(w: KernelWriter) -> None:
    """Multiply matrices of small whole numbers, whose sums are exact in any order."""
    if w.recipe.portable or w.tiling.rows != w.tiling.columns or w.layouts[2].startswith("Blocked"):
        arithmetic(w)
        return
    (x, y), dtype = w.pair(INTEGERS), w.pick(["float16", "bfloat16"])
    zeros = f"gl.zeros({w.tiling.shape}, gl.float32, L2)"
    text = f"gl.dot(({x} & 15).to(gl.{dtype}), ({y} & 7).to(gl.{dtype}), {zeros})"
    w.define("float32", 2, text, f"({x} & 15).astype(int32) @ ({y} & 7).astype(int32)")


# Control flow


def _update(w: KernelWriter, carried: RandomTensor, *scalars: str) -> tuple[Statement, ...]:
    """Return the body of a loop or a branch: a statement or two, whose last result is mixed into `carried`."""
    with w.nested(*scalars) as body:
        barred = ["atomic", "early_return"] + ["loop", "branch"] * (w.depth > 1)
        for _ in range(w.pick([1, 1, 2]) if w.recipe.portable else 1):
            _KINDS[w.pick([kind for kind in w.kinds if kind not in barred] + ["arithmetic"])](w)
        w.assign(carried.name, f"{carried} {w.pick('+-')} {w.operand([carried.dtype], carried.layout)}")
    return tuple(body)


def _condition(w: KernelWriter) -> str:
    scalar = w.pick(w.scalars)
    return w.pick([f"({scalar} ^ pid) & 1 == 0", f"{scalar} {w.pick(_COMPARISONS)} {w.pick(['pid', 'n', 0])}"])


@_kind(2)
def loop(w: KernelWriter) -> None:
    x, counter = w.operand(), w.new_name()
    carried = w.define(x.dtype, x.layout, x.name)
    if w.pick([True, True, False]):
        bounds = ["n % 4", "pid, 3", "n, n + 5, 2", "4, pid, -2", "n, pid"]
        if not w.recipe.portable:  # The step after the last iteration of these would overflow the counter.
            bounds += [f"(edge | {_LARGEST_INT32}) - pid - 3, edge | {_LARGEST_INT32}, 2"]
            bounds += [
                f"pid - {_LARGEST_INT32 - 3}, (edge & {-(2**31)}) | {-(2**31)}, -3",
                f"pid, {2**31 - 1}, {2**30}",
            ]
        header = f"for {counter} in range({w.pick(bounds)}):"
    else:
        w.assign(counter, "pid + n % 4")
        header = f"while {counter} > 1:\n    {counter} = {counter} // 2"
    w.statements.append(Statement(header, header, counter, body=_update(w, carried, counter)))


@_kind(2)
def branch(w: KernelWriter) -> None:
    x = w.operand()
    carried, header = w.define(x.dtype, x.layout, x.name), f"if {_condition(w)}:"
    body, otherwise = _update(w, carried), _update(w, carried) if w.pick([True, False]) else ()
    w.statements.append(Statement(header, header, body=body, otherwise=otherwise))


@_kind(1)
def early_return(w: KernelWriter) -> None:
    """Let the second program leave, or not, by a test that is only known at run time."""
    header = f"if (pid == 1) & ({_condition(w)}):"
    w.statements.append(Statement(header, header, body=(Statement("return", "return", has_effect=True),)))
