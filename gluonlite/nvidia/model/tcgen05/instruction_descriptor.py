"""Decodes the 32 bits that give a tcgen05 MMA its shape and types. The assembler checks none of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from gluonlite.core.errors import KernelFault, UnsupportedError

_NARROW = {0: "e4m3", 1: "e5m2", 3: "e2m3", 4: "e3m2", 5: "e2m1"}

# kind: K, the types of A and B by their codes, those of D, and the bits that must be 0
_KINDS: dict[str, tuple[int, dict[int, str], dict[int, str], int]] = {
    "tf32": (8, {2: "tf32"}, {1: "f32"}, 0xE080004C),
    "f16": (16, {0: "f16", 1: "bf16"}, {0: "f16", 1: "f32"}, 0xE080004C),
    "f8f6f4": (32, _NARROW, {0: "f16", 1: "f32"}, 0xE080004C),
    "i8": (32, {0: "u8", 1: "s8"}, {2: "s32"}, 0xE0806044),
    "mxf8f6f4": (32, _NARROW, {}, 0x8700004F),
    "mxf4": (64, {1: "e2m1"}, {}, 0x0701804F),
    "mxf4nvf4": (64, {1: "e2m1"}, {}, 0x0701804F),
}
KINDS = tuple(_KINDS)
_FIX = "build it from the PTX manual's tables; the compiler does so for its own ops, but not for inline PTX"


@dataclass(frozen=True)
class Factor:
    """This describes A or B."""

    type: str
    negated: bool
    transposed: bool
    scale_byte: int
    """In a block-scaled MMA, its scales start at this byte of their words."""


@dataclass(frozen=True)
class MMAForm:
    """This is what one MMA computes. For a pair, `rows` and `columns` are those of both CTAs together."""

    rows: int
    columns: int
    depth: int
    a: Factor
    b: Factor
    result: str
    saturates: bool
    scale_type: str


@lru_cache(maxsize=256)
def decode(descriptor: int, kind: str, group: int, scales: int, a_in_tensor_memory: bool) -> MMAForm:
    """Returns the form of an MMA for a `group` of 1 or 2 CTAs, with this many `scales` to a row.

    >>> form = decode(0x08400490, "f16", group=1, scales=0, a_in_tensor_memory=False)
    >>> form.rows, form.columns, form.depth, form.a.type, form.result
    (128, 256, 16, 'bf16', 'f32')
    """

    def field(low: int, count: int) -> int:
        return descriptor >> low & (1 << count) - 1

    def require(holds: object, cause: str) -> None:
        if not holds:
            summary = f"{descriptor:#010x} is not a valid instruction descriptor for `kind::{kind}`"
            raise KernelFault("invalid-instruction", summary, cause=cause, fix=_FIX)

    def named(types: dict[int, str], code: int, matrix: str) -> str:
        require(code in types, f"{matrix} cannot have type {code}; the types are {types}")
        return types[code]

    depth, inputs, results, reserved = _KINDS[kind]
    require(not descriptor & reserved, f"the bits {descriptor & reserved:#x} must be 0")
    a = Factor(named(inputs, field(7, 3), "A"), bool(field(13, 1)), bool(field(15, 1)), field(29, 2) * bool(scales))
    b = Factor(named(inputs, field(10, 3), "B"), bool(field(14, 1)), bool(field(16, 1)), field(4, 2) * bool(scales))
    result, scale_type = "f32" if scales else named(results, field(4, 2), "D"), ("ue4m3", "ue8m0")[field(23, 1)]
    require(result != "f16" or "bf16" not in (a.type, b.type), "bf16 operands need an f32 accumulator")
    require(not (a.transposed and a_in_tensor_memory), "an A in tensor memory cannot be transposed")

    rows, columns, whom = 16 * field(24, 5), 8 * field(17, 6), ("one block", "a pair")[group - 1]
    heights = [128] if scales and group == 1 else [64 * group, 128 * group]
    require(rows in heights, f"M is {rows}, and for {whom} it must be {' or '.join(map(str, heights))}")
    is_coarse = (b.transposed and depth == 32) or (kind == "i8" and (group == 2 or columns > 32))
    step = 8 * group << is_coarse
    fits = 0 < columns <= 256 and columns % step == 0
    require(fits, f"N is {columns}, and for {whom} it must be a multiple of {step} up to 256")

    if scales:
        require(scale_type == "ue8m0" or scales == 4, "only blocks of 16 can have ue4m3 scales")
        starts = a.scale_byte, b.scale_byte
        aligned = not any(start % scales for start in starts)
        require(aligned, f"the scales of A and B start at bytes {starts}, which must be multiples of {scales}")
        if field(31, 1) or rows // group == 64:
            what = "a block-scaled MMA with K of 96, or with 64 rows in each block"
            raise UnsupportedError(f"the simulator has no model of {what}", fix="run this kernel on a GPU")
    return MMAForm(rows, columns, depth, a, b, result, bool(field(3, 1)), scale_type)
