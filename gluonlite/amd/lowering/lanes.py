"""Moves a word between the lanes of a wave by the cheapest means: DPP, a row swap, or the LDS crossbar."""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.lowering.llvm_builder import LlvmBuilder, Number
from gluonlite.lowering.llvm_types import I1, I32

# For bits 2 and 3 of a mask: what `row_half_mirror`, `row_ror:8` and `row_mirror` XOR into a lane, and their codes.
_WITHIN_ROW = {4: (7, 0x141), 8: (8, 0x128), 12: (15, 0x140)}


def permute(code: LlvmBuilder, word: llvm.Value, lane: Number) -> llvm.Value:
    return code.external("llvm.amdgcn.ds.bpermute", I32, [code.i32(code.times(lane, 4)), word], convergent=True)


def _dpp(code: LlvmBuilder, word: llvm.Value, control: int) -> llvm.Value:
    arguments = [code.constant(I32, llvm.Undefined), word, *map(code.i32, (control, 15, 15)), code.constant(I1, 1)]
    return code.external("llvm.amdgcn.update.dpp.i32", I32, arguments, convergent=True)


def _swap(code: LlvmBuilder, word: llvm.Value, mask: int, lane: Number) -> llvm.Value:
    """Swapping halves between two copies leaves the lower partner's word in one, and the upper's in the other."""
    no = code.constant(I1, 0)
    pair = llvm.LiteralStructType([I32, I32])
    both = code.external(f"llvm.amdgcn.permlane{mask}.swap", pair, [word, word, no, no], convergent=True)
    lower, upper = (code.op("extract_value", both, index) for index in (0, 1))
    return code.op("select", code.equal(code.bits(lane, mask), 0), upper, lower)


def butterfly(code: LlvmBuilder, word: llvm.Value, mask: int, lane: Number, swaps: bool) -> llvm.Value:
    """The word of lane `lane ^ mask`. `swaps` says whether the chip has `v_permlane16_swap` and its like."""
    if swaps and mask in (16, 32):
        return _swap(code, word, mask, lane)
    if mask >= 32:
        return permute(code, word, code.flip(lane, mask))
    if mask >= 16:
        return code.external("llvm.amdgcn.ds.swizzle", I32, [word, code.i32(mask << 10 | 31)], convergent=True)
    if mask >= 4:
        done, control = _WITHIN_ROW[mask & 12]
        word, mask = _dpp(code, word, control), mask ^ done
    return _dpp(code, word, sum((index ^ mask) << 2 * index for index in range(4))) if mask else word
