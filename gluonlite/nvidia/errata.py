"""Rewrites PTX that a supported ptxas is known to assemble wrongly.

ptxas 13.0 has two such faults, and 13.5 has neither. LLVM makes their instructions out of other arithmetic, so they can
only be avoided after it.

- It takes a 16-bit `neg` or `abs` of -32,768 to be 32,768, wherever the result is widened or shifted right.
- It fuses two integer `min`s or `max`es into Hopper's VIMNMX3, and loses a `neg` or `abs` on its middle operand.
"""

from __future__ import annotations

import re

_EXTREMUM = re.compile(r"\b(?:min|max)\.[su](?:16|32)\b")
_OPERANDS = r"\s+(%\w+), *(%\w+);"
_NARROW = re.compile(rf"\b(neg|abs)\.s16{_OPERANDS}")
_NEGATION = re.compile(rf"\bneg\.s32{_OPERANDS}")
_ABSOLUTE = re.compile(rf"\babs\.s32{_OPERANDS}")


def avoid_errata(ptx: str) -> str:
    """Returns the same program on the same lines.

    >>> avoid_errata("neg.s32 %r1, %r0; max.s32 %r3, %r1, %r2;")
    'not.b32 %r1, %r0; add.s32 %r1, %r1, 1; max.s32 %r3, %r1, %r2;'
    """
    ptx = _NARROW.sub(r"{ .reg .b32 %wide; cvt.s32.s16 %wide, \3; \1.s32 %wide, %wide; cvt.u16.u32 \2, %wide; }", ptx)
    if not _EXTREMUM.search(ptx):
        return ptx
    ptx = _NEGATION.sub(r"not.b32 \1, \2; add.s32 \1, \1, 1;", ptx)
    return _ABSOLUTE.sub(r"sad.s32 \1, \2, 0, 0;", ptx)
