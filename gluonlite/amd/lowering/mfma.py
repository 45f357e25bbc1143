"""The rules for matrix instructions.

An MFMA computes D = A B + C, where a lane holds a column of D, and some of a row of A and of a column of B. A
transposed layout holds rows, so there the operands trade places. The order of K does not matter if both operands have
the same, and so any `k_width` works: each instruction takes a thread's next few elements along K.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir as llvm

from gluonlite.amd.lowering.instructions import in_register_class, lowers
from gluonlite.amd.lowering.mfma_operands import MfmaOperand, check_operand_layouts, packed_operand, scale_finder
from gluonlite.core.dtypes import dtype
from gluonlite.ir import Op, Value, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_builder import Number
from gluonlite.lowering.llvm_types import llvm_type, mangled

_FORMAT_CODES = {"e4m3": 0, "e5m2": 1, "e2m1": 4}
_SCALED_K_WIDTH = 16
_BROADCAST_ONE_BLOCK = 4
"""With this `cbsz`, all 2**4 blocks of a 4x4 instruction take A from the block that `abid` names."""

# LLVM spells the types of the first generation's instructions without a dot. A key has a lane's elements along K.
_OLDER_SUFFIXES = {
    ("fp16", 4): "f16",
    ("bf16", 4): "bf16.1k",
    ("int8", 4): "i8",
    ("fp32", 1): "f32",
    ("fp64", 1): "f64",
}
_NEWER_SUFFIXES = {"fp16": ".f16", "bf16": ".bf16", "int8": ".i8", "fp32": ".xf32"}

_AddAllOfK = Callable[[llvm.Value, int, int, int], llvm.Value]
"""Takes the accumulator of one instruction, its batch, its row of A and its column of B, and returns the new one."""


def _intrinsic_name(elements: Sequence[dtype], size: int, per_lane: int) -> str:
    """Returns what follows `llvm.amdgcn.mfma.` for an instruction of `size` by `size`."""
    first, depth = elements[0], per_lane if size == 4 else per_lane * 64 // size
    shape = f"{size}x{size}x{depth}"
    if first.is_fp8():
        return f"f32.{shape}." + ".".join("fp8" if element.fp_mantissa_width == 3 else "bf8" for element in elements)
    accumulator = "i32" if first.is_int() else "f64" if first.is_fp64() else "f32"
    return f"{accumulator}.{shape}{_OLDER_SUFFIXES.get((first.name, per_lane)) or _NEWER_SUFFIXES[first.name]}"


class _MfmaProduct:
    """Holds one op in the hardware's terms. `names` says which of the op's operands are the hardware's A and B."""

    def __init__(self, cx: Context, op: Op) -> None:
        self.cx, self.op, layout = cx, op, op.result.type.layout
        self.names = "ba" if layout.transposed else "ab"
        self.size = min(layout.instr_shape[:2])
        self.per_lane = layout.instr_shape[2] * self.size // 64
        """A lane gives an instruction this many elements of each operand."""
        self.a, self.b = (MfmaOperand(cx, op[name], k_last=name == "a") for name in self.names)

    def _for_each_tile(self, add_all_of_k: _AddAllOfK) -> Registers:
        """Cuts the accumulator into the tiles of one instruction each, and returns it with every tile updated."""
        code, type = self.cx.code, self.op.result.type
        linear, before, after = linear_of(type), self.cx[self.op["accumulator"]], Registers()
        zero, register_class = code.constant(llvm_type(type.element), None), self.op["register_class"]
        down, across = (-1, -2) if type.layout.transposed else (-2, -1)
        next_row = linear.flatten(dim == down % type.rank for dim in range(type.rank))
        # A lane holds runs of neighbouring rows, and between its runs lie those of the other lanes in its column.
        run_length, lanes_in_column = 1 if type.element.is_fp64() else 4, 64 // self.size
        places = (divmod(index, run_length) for index in range(max(4, self.size**2 // 64)))
        rows = [run * run_length * lanes_in_column + within for run, within in places]
        for first in keys_of(type):
            index = linear.unflatten(first)
            if index[down] % self.size == 0:
                # A tensor may be lower than the instruction. The rows beyond it have no key.
                keys = [first + row * next_row if index[down] + row < type.shape[down] else -1 for row in rows]
                tile = in_register_class(code, code.vector([before.get(key, zero) for key in keys]), register_class)
                tile = add_all_of_k(tile, sum(index[:-2]), index[down], index[across])
                after.update(zip(keys, code.elements(in_register_class(code, tile, register_class))))
        return {key: after[key] for key in keys_of(type)}

    def _issue(self, name: str, a: llvm.Value, b: llvm.Value, tile: llvm.Value, *modifiers: Number) -> llvm.Value:
        arguments = [a, b, tile, *map(self.cx.code.i32, modifiers)]
        return self.cx.code.external(f"llvm.amdgcn.mfma.{name}", tile.type, arguments, convergent=True)

    def _silence_replicas(self) -> None:
        for operand in (self.a, self.b):
            operand.silence_replicas(self.cx, first_lane_bit=self.size.bit_length() - 1)

    def dense(self) -> Registers:
        """Multiplies with the instructions that take no scales."""
        code, count = self.cx.code, self.per_lane
        name = _intrinsic_name([self.op[operand].type.element for operand in self.names], self.size, count)
        if self.size == 4:
            # A 4 by 64 tile is sixteen of what AMD calls blocks. The lanes of each hold another part of A's K, and
            # one instruction broadcasts one block's part to them all.
            broadcast, parts = _BROADCAST_ONE_BLOCK, gf2.combinations(k for k in self.a.lane_depths[2:] if k)
        else:
            broadcast, parts = 0, [0]
            self._silence_replicas()

        def add_all_of_k(tile: llvm.Value, batch: int, row: int, column: int) -> llvm.Value:
            for first in range(0, len(self.a.depths), count):
                depths = self.a.depths[first : first + count]
                for block, part in enumerate(parts):
                    of_a = self.a.take(batch, row, depths, count)
                    of_b = self.b.take(batch, column, [k ^ part for k in depths], count)
                    a, b = (packed_operand(code, values, as_integers=name.endswith("1k")) for values in (of_a, of_b))
                    tile = self._issue(name, a, b, tile, broadcast, block, 0)
            return tile

        return self._for_each_tile(add_all_of_k)

    def scaled(self, formats: dict[str, str], scales: dict[str, Value | None]) -> Registers:
        """Multiplies with CDNA4's instructions for any mix of fp8 and fp4. Both dicts go by the op's operand names."""
        code, shape = self.cx.code, f"{self.size}x{self.size}x{self.per_lane * 64 // self.size}"
        bytes_per_lane = [self.per_lane // (2 if formats[name] == "e2m1" else 1) for name in self.names]
        format_codes = [_FORMAT_CODES[formats[name]] for name in self.names]
        finders = [scale_finder(self.cx, self.op, scales[name], name) for name in self.names if any(scales.values())]
        self._silence_replicas()

        def add_all_of_k(tile: llvm.Value, batch: int, row: int, column: int) -> llvm.Value:
            for step in range(-(-len(self.a.depths) // bytes_per_lane[0])):
                a, b = (
                    packed_operand(code, operand.take(batch, outer, operand.depths[step * count :][:count], count))
                    for operand, outer, count in zip((self.a, self.b), (row, column), bytes_per_lane)
                )
                found = [part for find, outer in zip(finders, (row, column)) for part in find(batch, outer, step)]
                # For scales of zero, LLVM selects the shorter instruction that has none.
                name = f"scale.f32.{shape}.f8f6f4.{mangled(a.type)}.{mangled(b.type)}"
                tile = self._issue(name, a, b, tile, *format_codes, *(found or [0] * 4))
            return tile

        return self._for_each_tile(add_all_of_k)


def _any_k_width(op: Op) -> Sequence[int]:
    return gf2.units(op["a"].type.shape[-1].bit_length())


@lowers(ops.mfma)
def _mfma(cx: Context, op: Op) -> Registers:
    check_operand_layouts(op, _any_k_width(op))
    product = _MfmaProduct(cx, op)
    if product.per_lane < 32:
        return product.dense()
    formats = {name: "e4m3" if op[name].type.element.is_fp8e4nv() else "e5m2" for name in "ab"}
    return product.scaled(formats, {"a": None, "b": None})


@lowers(ops.mfma_scaled)
def _mfma_scaled(cx: Context, op: Op) -> Registers:
    # Scales, or operands that pack K differently, tie each element to its place in the instruction.
    order_matters = op["a_scale"] or op["b_scale"] or op["formats"].count("e2m1") == 1
    check_operand_layouts(op, [_SCALED_K_WIDTH] if order_matters else _any_k_width(op))
    return _MfmaProduct(cx, op).scaled(dict(zip("ab", op["formats"])), {"a": op["a_scale"], "b": op["b_scale"]})
