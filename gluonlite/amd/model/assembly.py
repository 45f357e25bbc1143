"""Models inline assembly, as far as it is plain 32-bit arithmetic on its own operands."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from gluonlite.amd.model.calls import Call, model
from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.translate.steps import Register, StepCode
from gluonlite.simulator.values import F32, U32, U64, Numbers


def pick_bytes(high: Numbers, low: Numbers, choices: Numbers) -> Numbers:
    """Computes `v_perm_b32`. Choices 8 to 11 give copies of a 16-bit half's sign, 12 gives 0, and more give 255."""
    both, result = high.astype(U64) << 32 | low, U32.type(0)
    for shift in range(0, 32, 8):
        choice = choices >> shift & 255
        sign = (both >> 16 * (choice & 3) + 15 & 1) * 255
        special = np.where(choice < 12, sign, U64.type(255) * (choice > 12))
        byte = np.where(choice < 8, both >> 8 * (choice & 7) & 255, special)
        result = result | byte.astype(U32) << shift
    return result


@model("perm")
def _perm(call: Call) -> list[Register]:
    return call.apply(pick_bytes)


_TIMING = ("s_nop", "s_setprio", "s_sleep")
_ARITHMETIC: dict[str, Callable[..., Numbers]] = {
    "v_mov_b32": lambda x: x,
    "v_not_b32": np.invert,
    "v_and_b32": np.bitwise_and,
    "v_or_b32": np.bitwise_or,
    "v_xor_b32": np.bitwise_xor,
    "v_lshlrev_b32": lambda count, x: x << count % 32,
    "v_lshrrev_b32": lambda count, x: x >> count % 32,
    **dict.fromkeys(("v_add_u32", "v_add_f32"), np.add),
    **dict.fromkeys(("v_sub_u32", "v_sub_f32"), np.subtract),
    **dict.fromkeys(("v_mul_lo_u32", "v_mul_f32"), np.multiply),
    "v_perm_b32": pick_bytes,
    "v_and_or_b32": lambda x, y, z: x & y | z,
    "v_lshl_or_b32": lambda x, count, z: x << count % 32 | z,
    "v_bfe_u32": lambda x, low, bits: x >> low % 32 & (1 << bits % 32) - 1,
    "v_bfi_b32": lambda mask, x, y: mask & x | ~mask & y,
    "v_min3_f32": lambda x, y, z: arithmetic.minnum(arithmetic.minnum(x, y), z),
    "v_max3_f32": lambda x, y, z: arithmetic.maxnum(arithmetic.maxnum(x, y), z),
    "v_fma_f32": arithmetic.fma,
    "v_min_f32": arithmetic.minnum,
    "v_max_f32": arithmetic.maxnum,
    "v_exp_f32": np.exp2,
    "v_log_f32": np.log2,
    "v_rcp_f32": np.reciprocal,
}


def translate(
    code: StepCode, text: str, constraints: str, operands: list[Register], results: list[np.dtype]
) -> list[Register]:
    held = {f"${index}": code.constant(0, dtype) for index, dtype in enumerate(results)}
    for index, (constraint, operand) in enumerate(zip(constraints.split(",")[len(results) :], operands), len(results)):
        held[f"${index}"] = held[f"${constraint if constraint.isdigit() else index}"] = operand

    def read(word: str, dtype: np.dtype) -> Register:
        if re.fullmatch(r"-?(0x[0-9a-fA-F]+|0|[1-9]\d*)", word):
            return code.reinterpret(code.constant(int(word, 0), U32), dtype)
        return code.reinterpret(held[word] if word in held else code.constant(float(word), F32), dtype)

    for line in text.splitlines():
        name, *words = re.split(r"[\s,]+", line.partition(";")[0].strip())
        name = re.sub(r"_e(32|64)$", "", name)
        if name and name not in _TIMING:
            dtype = F32 if name.endswith("f32") else U32
            try:
                held[words[0]] = code.apply(_ARITHMETIC[name], dtype, *(read(word, dtype) for word in words[1:]))
            except (LookupError, ValueError, TypeError):
                raise code.unsupported(f"the instruction `{line.strip()}`") from None
    return [code.reinterpret(held[f"${index}"], dtype) for index, dtype in enumerate(results)]
