"""Finds, among a thread's registers, the operands and the scales that each matrix instruction takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir as llvm

from gluonlite import layouts
from gluonlite.amd.lowering.instructions import joined
from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, TensorType, Value, ops
from gluonlite.lowering.context import Context, keys_of, linear_of, replica_bits
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import BF16, F16, I8, I16, I64, llvm_type

_SCALE_OF_ONE = 127


def check_operand_layouts(op: Op, k_widths: Sequence[int]) -> None:
    """Refuses the op unless `a` and `b` are operands of the accumulator's layout, with the same one of `k_widths`."""
    parent = op.result.type.layout

    def fits(index: int, k_width: int) -> bool:
        type = op["ab"[index]].type
        return layouts.same_distribution(type.layout, layouts.DotOperandLayout(index, parent, k_width), type.shape)

    if not any(fits(0, k_width) and fits(1, k_width) for k_width in k_widths):
        wanted = "one k_width" if len(k_widths) > 1 else f"k_width={k_widths[0]}"
        raise CompilationError(
            f"the operands of this MFMA need DotOperandLayouts of the accumulator's layout, with {wanted}",
            cause="\n".join(f"{name} has {op[name].type.layout!r}" for name in ("a", "b", "accumulator")),
            fix="convert or load them into `DotOperandLayout(0, layout, k_width)` and `(1, layout, k_width)`",
        )


class MfmaOperand:
    """Holds a thread's share of `a` or `b` by (batch, outer, depth).

    *Outer* is the row of `a` or the column of `b`, and *depth* is the index along K.
    """

    def __init__(self, cx: Context, value: Value, k_last: bool) -> None:
        linear, self._zero = linear_of(value.type), cx.code.constant(llvm_type(value.type.element), None)

        def place(number: int) -> tuple[int, ...]:
            *batch, first, second = linear.unflatten(number)
            return (sum(batch), first, second) if k_last else (sum(batch), second, first)

        self._values = {place(key): held for key, held in cx[value].items()}
        self.depths = sorted({depth for _, _, depth in self._values})
        """These are the depths of the thread's registers."""
        self.lane_depths = [place(column)[2] for column in linear.columns("lane")]
        """Each bit of the lane's number adds one of these to the depth."""

    def take(self, batch: int, outer: int, depths: Sequence[int], count: int) -> list[llvm.Value]:
        """Returns the values at `depths`, and then zeros up to `count`. What lies outside the tile is zero too."""
        values = [self._values.get((batch, outer, depth), self._zero) for depth in depths]
        return values + [self._zero] * (count - len(values))

    def silence_replicas(self, cx: Context, first_lane_bit: int) -> None:
        """Zeroes all copies of an element but one. Several lanes hold each element if K is too short for them all."""
        replicas = replica_bits([], self.lane_depths[first_lane_bit:]) << first_lane_bit
        counts = cx.thread_bits_clear(replicas)
        self._values = {place: cx.code.either(counts, x, self._zero) for place, x in self._values.items()}


def packed_operand(code: LlvmBuilder, values: list[llvm.Value], as_integers: bool = False) -> llvm.Value:
    """Returns the values in the type that LLVM's intrinsic takes. The older ones take bfloat16 `as_integers`."""
    type = values[0].type
    if type not in (I8, F16, BF16):
        return joined(code, values)
    words = code.pack(values)
    whole = joined(code, words)
    if type == I8:
        return code.op("bitcast", whole, I64) if len(words) == 2 else whole
    return code.op("bitcast", whole, llvm.VectorType(I16 if as_integers else type, len(values)))


def scale_finder(cx: Context, op: Op, scale: Value | None, name: str) -> Callable[..., tuple[int, llvm.Value]]:
    """Returns a function that finds the scale of the operand `name` for one instruction.

    The function takes the batch, the row or column, and the number of the instruction along K. It returns the place of
    the scale's byte in a word, and that word.
    """
    code, parent = cx.code, op.result.type.layout
    # Unused bytes are not zero: LLVM takes two words of zero for no scales, and a small constant reads as a float.
    one = code.constant(I8, _SCALE_OF_ONE)
    if scale is None or scale.constant is not None or not isinstance(scale.type, TensorType):
        (word,) = code.pack([one if scale is None else cx.scalar(scale), one, one, one])
        return lambda *_: (0, word)
    wanted = ops.scale_layout(layouts.DotOperandLayout("ab".index(name), parent, 1), scale.type.shape)
    if not layouts.same_distribution(scale.type.layout, wanted, scale.type.shape):
        raise CompilationError(
            f"{name}_scale is not in the layout that the instruction reads",
            cause=layouts.describe_difference(scale.type.layout, wanted, scale.type.shape),
            fix="load or convert it into `get_mfma_scale_layout(operand_layout, scale_shape)`",
        )
    linear, keys = linear_of(scale.type), keys_of(scale.type)
    words = code.pack([cx[scale][key] for key in keys] + [one] * (-len(keys) % 4))
    scales_per_instruction = 64 // min(parent.instr_shape[:2])

    def find(batch: int, outer: int, step: int) -> tuple[int, llvm.Value]:
        index = (batch, outer, step * scales_per_instruction)[-linear.rank :]
        word, place = divmod(keys.index(linear.flatten(index)), 4)
        return place, words[word]

    return find
