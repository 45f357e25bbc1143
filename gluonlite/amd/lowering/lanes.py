"""Moves a word between the lanes of a wave by the cheapest means: DPP, a row swap, or the LDS crossbar."""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.lowering.llvm_builder import LlvmBuilder, Number
from gluonlite.lowering.llvm_types import I1, I32

# DPP moves words within a row of 16 lanes. For bits 2 and 3 of a mask, this has what `row_half_mirror`, `row_ror:8` or
# `row_mirror` XORs into a lane's number, and the control code of that move.
_WITHIN_ROW = {4: (7, 0x141), 8: (8, 0x128), 12: (15, 0x140)}


def permute(code: LlvmBuilder, word: llvm.Value, lane: Number) -> llvm.Value:
    """Returns the word of any lane, through the LDS crossbar."""
    return code.external("llvm.amdgcn.ds.bpermute", I32, [code.i32(code.times(lane, 4)), word], convergent=True)


def _dpp(code: LlvmBuilder, word: llvm.Value, control: int) -> llvm.Value:
    # Every lane of every row gets a word, so the old value is never read.
    old, all_rows, all_banks, bound_control = code.constant(I32, llvm.Undefined), 15, 15, code.constant(I1, 1)
    arguments = [old, word, *map(code.i32, (control, all_rows, all_banks)), bound_control]
    return code.external("llvm.amdgcn.update.dpp.i32", I32, arguments, convergent=True)


def _swap(code: LlvmBuilder, word: llvm.Value, mask: int, lane: Number) -> llvm.Value:
    """Swapping halves between two copies leaves the lower partner's word in one, and the upper's in the other."""
    no = code.constant(I1, 0)
    pair = llvm.LiteralStructType([I32, I32])
    both = code.external(f"llvm.amdgcn.permlane{mask}.swap", pair, [word, word, no, no], convergent=True)
    lower, upper = (code.op("extract_value", both, index) for index in (0, 1))
    return code.op("select", code.equal(code.bits(lane, mask), 0), upper, lower)


def butterfly(code: LlvmBuilder, word: llvm.Value, mask: int, lane: Number, swaps: bool) -> llvm.Value:
    """Returns the word of lane `lane ^ mask`. `swaps` says whether the chip has `v_permlane16_swap` and its like."""
    if swaps and mask in (16, 32):
        return _swap(code, word, mask, lane)
    if mask >= 32:
        return permute(code, word, code.flip(lane, mask))
    if mask >= 16:
        keep_all_bits = 31
        pattern = code.i32(mask << 10 | keep_all_bits)
        return code.external("llvm.amdgcn.ds.swizzle", I32, [word, pattern], convergent=True)
    if mask >= 4:
        done, control = _WITHIN_ROW[mask & 12]
        word, mask = _dpp(code, word, control), mask ^ done
    # `quad_perm` has two bits for each of four neighbouring lanes, which say whose word it takes.
    quad_perm = sum((index ^ mask) << 2 * index for index in range(4))
    return _dpp(code, word, quad_perm) if mask else word
