"""Rewrites PTX that a supported ptxas is known to assemble wrongly. Both faults are in 13.0, and not in 13.5.

1. It fuses two integer `min`s or `max`es into Hopper's VIMNMX3, and loses a `neg` or `abs` on its middle operand. LLVM
   makes both out of other arithmetic, so they can only be avoided after it.
2. When a register's only use is as the A operand of a wgmma in a loop, it may give that register to other values for
   the rest of the turn, although the next turn needs it. Any second use prevents that, even one that never runs.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict

_EXTREMUM = re.compile(r"\b(?:min|max)\.[su](?:16|32)\b")
_NEGATION = re.compile(r"\bneg\.s(16|32)\s+(%\w+), *(%\w+);")
_ABSOLUTE = re.compile(r"\babs\.s32\s+(%\w+), *(%\w+);")

_REGISTER = re.compile(r"%r\d+\b")
_A_IN_REGISTERS = re.compile(r"wgmma\.mma_async\S* \{[^}]*\}, \{([^}]*)\}")
_RESULTS = re.compile(r"\s*(?:@\S+\s+)?(?!wgmma)[a-z]\S*\s+(%r\d+|\{[^}]*\}),")
_COPY = re.compile(r"\s*mov\.b32\s+%r\d+, *(%r\d+);")
_BRANCH = re.compile(r"\bbra\S*\s+(\$L\w+);")
# No kernel with a wgmma has just one byte of shared memory, but the assembler cannot know that.
_NEVER_USED = (
    " {{ .reg .pred never; .reg .b32 size; mov.u32 size, %dynamic_smem_size; setp.eq.u32 never, size, 1;"
    " @never st.shared.b32 [size], {}; }}"
)


def avoid_errata(ptx: str) -> str:
    """The same program on the same lines.

    >>> avoid_errata("neg.s32 %r1, %r0; max.s32 %r3, %r1, %r2;")
    'not.b32 %r1, %r0; add.s32 %r1, %r1, 1; max.s32 %r3, %r1, %r2;'
    """
    if _EXTREMUM.search(ptx):
        ptx = _NEGATION.sub(r"not.b\1 \2, \3; add.s\1 \2, \2, 1;", ptx)
        ptx = _ABSOLUTE.sub(r"sad.s32 \1, \2, 0, 0;", ptx)
    return _use_invariant_operands_twice(ptx) if _A_IN_REGISTERS.search(ptx) else ptx


def _use_invariant_operands_twice(ptx: str) -> str:
    lines = ptx.split("\n")
    labels: dict[str, int] = {}
    loops, operands, written = [], [], defaultdict(list)
    for number, line in enumerate(lines):
        if line.startswith("$L"):
            labels[line.partition(":")[0]] = number
        elif found := _RESULTS.match(line):
            for register in _REGISTER.findall(found[1]):
                written[register].append(number)
        elif found := _A_IN_REGISTERS.search(line):
            operands += [(number, register) for register in _REGISTER.findall(found[1])]
        elif (found := _BRANCH.search(line)) and found[1] in labels:
            loops.append(range(labels[found[1]], number))

    def source(register: str) -> str:
        copy = len(written[register]) == 1 and _COPY.match(lines[written[register][0]])
        return source(copy[1]) if copy else register

    operands = [(number, source(register)) for number, register in operands]
    uses = Counter(register for _, register in operands)
    for number, register in operands:
        places = written[register]
        if uses[register] == 1 and any(number in loop and not any(at in loop for at in places) for loop in loops):
            for at in places:
                code, mark, comment = lines[at].partition("//")
                lines[at] = code + _NEVER_USED.format(register) + mark + comment
    return "\n".join(lines)
