"""Rewrites PTX that a supported ptxas is known to assemble wrongly.

ptxas 13.0 fuses two integer `min`s or `max`es into Hopper's VIMNMX3, and loses a `neg` or `abs` on its middle operand.
LLVM makes both out of other arithmetic, so they can only be avoided after it. ptxas 13.5 is right.
"""

from __future__ import annotations

import re

_EXTREMUM = re.compile(r"\b(?:min|max)\.[su](?:16|32)\b")
_NEGATION = re.compile(r"\bneg\.s(16|32)\s+(%\w+), *(%\w+);")
_ABSOLUTE = re.compile(r"\babs\.s32\s+(%\w+), *(%\w+);")


def avoid_errata(ptx: str) -> str:
    """Returns the same program on the same lines.

    >>> avoid_errata("neg.s32 %r1, %r0; max.s32 %r3, %r1, %r2;")
    'not.b32 %r1, %r0; add.s32 %r1, %r1, 1; max.s32 %r3, %r1, %r2;'
    """
    if not _EXTREMUM.search(ptx):
        return ptx
    ptx = _NEGATION.sub(r"not.b\1 \2, \3; add.s\1 \2, \2, 1;", ptx)
    return _ABSOLUTE.sub(r"sad.s32 \1, \2, 0, 0;", ptx)
