"""Matrix instructions.

An instruction computes D = A B + C, where a lane holds a column of D, and some of a row of A and of a column of B. A
transposed layout holds rows, so there the operands trade places. The order of K does not matter if both operands have
the same, and so any `k_width` works: each instruction takes a thread's next few elements along K.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from gluonlite import layouts
from gluonlite.amd.lowering.instructions import joined, lowers
from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, TensorType, Value, ops
from gluonlite.layouts import gf2
from gluonlite.layouts.algebra.spread import replica_bits
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import BF16, F16, I8, I16, I64, llvm_type, mangled

_FORMAT_CODES = {"e4m3": 0, "e5m2": 1, "e2m1": 4}
_SCALED_WIDTH = 16
_SCALE_OF_ONE = 127
_BROADCAST_ONE_BLOCK = 4
"""`cbsz`: all 2**4 blocks of a 4x4 instruction take A from the block that `abid` names."""


def _check_operands(op: Op, widths: Sequence[int]) -> None:
    parent = op.result.type.layout

    def fits(index: int, width: int) -> bool:
        type = op["ab"[index]].type
        return layouts.same_distribution(type.layout, layouts.DotOperandLayout(index, parent, width), type.shape)

    if not any(fits(0, width) and fits(1, width) for width in widths):
        width = "one k_width" if len(widths) > 1 else f"k_width={widths[0]}"
        raise CompilationError(
            f"the operands of this MFMA need DotOperandLayouts of the accumulator's layout, with {width}",
            cause="\n".join(f"{name} has {op[name].type.layout!r}" for name in ("a", "b", "accumulator")),
            fix="convert or load them into `DotOperandLayout(0, layout, k_width)` and `(1, layout, k_width)`",
        )


class _Operand:
    """A thread's share of `a` or `b`, or of their scales, by (batch, row or column, index along K)."""

    def __init__(self, cx: Context, value: Value, k_last: bool) -> None:
        linear, self._zero = linear_of(value.type), cx.code.constant(llvm_type(value.type.element), None)

        def place(number: int) -> tuple[int, ...]:
            *batch, first, second = linear.unflatten(number)
            return (sum(batch), first, second) if k_last else (sum(batch), second, first)

        lanes = [place(column) for column in linear.columns("lane")]
        self.lanes = [k for _, _, k in lanes]
        self._values = {place(key): held for key, held in cx[value].items()}
        self.depths = sorted({k for _, _, k in self._values})

    def take(self, batch: int, outer: int, depths: Sequence[int], count: int) -> list[llvm.Value]:
        """`count` values. What lies outside the tile is zero."""
        values = [self._values.get((batch, outer, k), self._zero) for k in depths]
        return values + [self._zero] * (count - len(values))

    def silence_replicas(self, cx: Context, first_lane_bit: int) -> None:
        """If K is too short for the lanes, several hold each element, and all but one must add nothing."""
        counted = cx.thread_bits_clear(replica_bits([], self.lanes[first_lane_bit:]) << first_lane_bit)
        self._values = {place: cx.code.either(counted, x, self._zero) for place, x in self._values.items()}


def _packed(code: LlvmBuilder, values: list[llvm.Value], older_bf16: bool) -> llvm.Value:
    """In the type that LLVM's intrinsic takes."""
    type = values[0].type
    if type not in (I8, F16, BF16):
        return joined(code, values)
    words = code.pack(values)
    whole = joined(code, words)
    if type == I8:
        return code.op("bitcast", whole, I64) if len(words) == 2 else whole
    return code.op("bitcast", whole, llvm.VectorType(I16 if older_bf16 else type, len(values)))


def _name(elements: Sequence[Any], size: int, per_lane: int) -> str:
    """LLVM's, which is spelt differently for each generation."""
    first, shape = elements[0], f"{size}x{size}x{per_lane * (1 if size == 4 else 64 // size)}"
    if first.is_fp8():
        return f"f32.{shape}." + ".".join("fp8" if element.fp_mantissa_width == 3 else "bf8" for element in elements)
    suffixes = {("fp16", 4): "f16", ("bf16", 4): "bf16.1k", ("int8", 4): "i8", ("fp32", 1): "f32", ("fp64", 1): "f64"}
    suffix = suffixes.get((first.name, per_lane)) or "." + {"fp16": "f16", "int8": "i8", "fp32": "xf32"}.get(
        first.name, "bf16"
    )
    return f"{'i32' if first.is_int() else 'f64' if first.is_fp64() else 'f32'}.{shape}{suffix}"


class _Product:
    """One op, in the hardware's terms: `order` names the op's operands that are its A and its B."""

    def __init__(self, cx: Context, op: Op) -> None:
        self.cx, self.op, layout = cx, op, op.result.type.layout
        self.order = "ba" if layout.transposed else "ab"
        self.size = min(layout.instr_shape[:2])
        self.per_lane = layout.instr_shape[2] * self.size // 64
        self.a, self.b = (_Operand(cx, op[name], k_last=name == "a") for name in self.order)

    def run(self, chain: Any) -> Registers:
        """`chain(accumulator, batch, row of A, column of B)` adds all of K to one instruction's tile."""
        code, type, result = self.cx.code, self.op.result.type, Registers()
        linear, before, zero = (
            linear_of(type),
            self.cx[self.op["accumulator"]],
            code.constant(llvm_type(type.element), None),
        )
        down, across = (-1, -2) if type.layout.transposed else (-2, -1)
        group = 1 if type.element.is_fp64() else 4
        rows = [i % group + i // group * group * 64 // self.size for i in range(max(4, self.size**2 // 64))]
        unit = linear.flatten(dim == down % type.rank for dim in range(type.rank))
        for first in keys_of(type):
            index = linear.unflatten(first)
            if index[down] % self.size == 0:
                keys = [first + row * unit if index[down] + row < type.shape[down] else -1 for row in rows]
                tile = code.vector([before.get(key, zero) for key in keys])
                result.update(zip(keys, code.elements(chain(tile, sum(index[:-2]), index[down], index[across]))))
        return {key: result[key] for key in keys_of(type)}

    def issue(self, name: str, a: llvm.Value, b: llvm.Value, tile: llvm.Value, *modifiers: Any) -> llvm.Value:
        code = self.cx.code
        return code.external(
            f"llvm.amdgcn.mfma.{name}", tile.type, [a, b, tile, *map(code.i32, modifiers)], convergent=True
        )

    def dense(self) -> Registers:
        code, count, elements = self.cx.code, self.per_lane, [self.op[name].type.element for name in self.order]
        name, lane_bits = _name(elements, self.size, count), self.size.bit_length() - 1
        # A 4 by 64 tile is sixteen blocks side by side. The lanes of each hold a different part of A, for all to use.
        parts = gf2.combinations(k for k in self.a.lanes[2:] if k) if self.size == 4 else [0]

        def chain(tile: llvm.Value, batch: int, row: int, column: int) -> llvm.Value:
            for first in range(0, len(self.a.depths), count):
                depths = self.a.depths[first : first + count]
                for block, part in enumerate(parts):
                    taken = (
                        self.a.take(batch, row, depths, count),
                        self.b.take(batch, column, [k ^ part for k in depths], count),
                    )
                    a, b = (_packed(code, values, name.endswith("1k")) for values in taken)
                    tile = self.issue(name, a, b, tile, _BROADCAST_ONE_BLOCK * (self.size == 4), block, 0)
            return tile

        for operand in (self.a, self.b) if self.size > 4 else ():
            operand.silence_replicas(self.cx, lane_bits)
        return self.run(chain)

    def _scales(self, scale: Value | None, index: int) -> Any:
        """A function from (batch, row or column, step along K) to the byte's place in a word, and that word."""
        cx, code = self.cx, self.cx.code
        # Unused bytes are not zero: LLVM takes two words of zero for no scales, and a small constant reads as a float.
        one = code.constant(I8, _SCALE_OF_ONE)
        if scale is None or scale.constant is not None or not isinstance(scale.type, TensorType):
            (word,) = code.pack([one if scale is None else cx.scalar(scale), one, one, one])
            return lambda *_: (0, word)
        wanted = ops.scale_layout(layouts.DotOperandLayout(index, self.op.result.type.layout, 1), scale.type.shape)
        if not layouts.same_distribution(scale.type.layout, wanted, scale.type.shape):
            raise CompilationError(
                f"{'ab'[index]}_scale is not in the layout that the instruction reads",
                cause=layouts.describe_difference(scale.type.layout, wanted, scale.type.shape),
                fix="load or convert it into `get_mfma_scale_layout(operand_layout, scale_shape)`",
            )
        linear, keys = linear_of(scale.type), keys_of(scale.type)
        words = code.pack([cx[scale][key] for key in keys] + [one] * (-len(keys) % 4))

        def find(batch: int, outer: int, step: int) -> tuple[int, llvm.Value]:
            place = keys.index(linear.flatten((batch, outer, step * 64 // self.size)[-linear.rank :]))
            return place % 4, words[place // 4]

        return find

    def scaled(self, formats: dict[str, str], given: dict[str, Value | None]) -> Registers:
        code, depth = self.cx.code, self.per_lane * 64 // self.size
        counts = [self.per_lane // (2 if formats[name] == "e2m1" else 1) for name in self.order]
        scales = [self._scales(given.get(name), "ab".index(name)) for name in self.order]
        if not any(given.values()):
            scales = [lambda *_: (0, 0)] * 2  # from this LLVM selects the shorter instruction that has no scales
        codes = [_FORMAT_CODES[formats[name]] for name in self.order]

        def chain(tile: llvm.Value, batch: int, *outers: int) -> llvm.Value:
            for step in range(-(-len(self.a.depths) // counts[0])):
                a, b = (
                    _packed(code, operand.take(batch, outer, operand.depths[step * count :][:count], count), False)
                    for operand, outer, count in zip((self.a, self.b), outers, counts)
                )
                name = f"scale.f32.{self.size}x{self.size}x{depth}.f8f6f4.{mangled(a.type)}.{mangled(b.type)}"
                chosen = [part for find, outer in zip(scales, outers) for part in find(batch, outer, step)]
                tile = self.issue(name, a, b, tile, *codes, *chosen)
            return tile

        for operand in (self.a, self.b):
            operand.silence_replicas(self.cx, self.size.bit_length() - 1)
        return self.run(chain)


@lowers(ops.mfma)
def _mfma(cx: Context, op: Op) -> Registers:
    _check_operands(op, gf2.units(op["a"].type.shape[-1].bit_length()))
    product = _Product(cx, op)
    if product.per_lane < 32:
        return product.dense()
    return product.scaled({name: "e4m3" if op[name].type.element.is_fp8e4nv() else "e5m2" for name in "ab"}, {})


@lowers(ops.mfma_scaled)
def _mfma_scaled(cx: Context, op: Op) -> Registers:
    plain = not (op["a_scale"] or op["b_scale"]) and op["formats"].count("e2m1") != 1
    _check_operands(op, gf2.units(op["a"].type.shape[-1].bit_length()) if plain else [_SCALED_WIDTH])
    return _Product(cx, op).scaled(dict(zip("ab", op["formats"])), {"a": op["a_scale"], "b": op["b_scale"]})
