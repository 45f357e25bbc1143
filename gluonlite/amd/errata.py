"""Keeps LLVM 22.1's AMDGPU back end away from the patterns that it is known to compile wrongly.

Each entry names the fault, and its pull request in llvm-project if it has one. Some are avoided by turning a feature or
a pass off. For the others a *fence* hides a value's origin from the back end. The optimiser makes these patterns out of
other arithmetic, so the fences go in after it has run.

A fence is `amdgcn.softwqm`, which outside a pixel shader is a copy, and leaves a scalar in its scalar register. Where
the value differs between lanes it becomes LLVM's `arithmetic.fence`, which costs no instruction. That one cannot serve
everywhere, since it ends the process if a value that all lanes share happens to be in a vector register.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

_FEATURES_OFF = {
    "bitop3-insts": "`v_bitop3` gets a wrong truth table where a term occurs twice (198556).",
    "dot1-insts": "A sum of byte products becomes a `v_dot4` that also swallows operations other than sums (198412).",
    "dot7-insts": "The same holds for the unsigned `v_dot4`.",
}
_FLAGS = {
    # The pass's own flag would also drop the clean-up passes that follow it.
    "--opt-disable=si-peephole-sdwa": "A 16-bit shift is folded into an operand that is extended to 32 bits (198491).",
    "--amdgpu-codegenprepare-mul24=false": "A 24-bit product loses its operands' masks inside a 64-bit sum (198729).",
}
FEATURES = ",".join(f"-{name}" for name in _FEATURES_OFF)
FLAGS = tuple(_FLAGS)

FENCE = "llvm.amdgcn.softwqm"

_VALUE = r'%(?:[-\w.$]+|"[^"]*")'

# Operands that are known to fit 23 or 24 bits are divided by a float reciprocal, which can be one off (201186, 202753).
_DIVISION = re.compile(rf"  {_VALUE} = [su](?:div|rem) (?:exact )?(?P<type>i32|i64) (?P<value>{_VALUE}|-?\d+), %.*")
# `select(x <> K, y, K)` becomes `select(x <> K, y, x)`, which is wrong for a NaN.
_UNEQUAL = re.compile(rf"  {_VALUE} = fcmp (?:one|ueq) (?P<type>half|float|double) {_VALUE}, (?P<value>[-\w.+]+).*")
# Bytes that are packed into a word become a `v_perm`, which takes zero or another byte in place of copies of a sign.
_SIGN_COPIES = re.compile(
    rf"  (?P<value>{_VALUE}) = (?:ashr (?:exact )?(?P<shifted>i16|i32|i64) {_VALUE}, (?:8|16|24|32|40|48|56)"
    rf"|sext (?:i8|i16) {_VALUE} to (?P<extended>i16|i32|i64))\b.*"
)
_MOVES_BYTES = re.compile(
    r" = (?:and|or|shl|lshr|ashr|trunc|zext|bitcast|insertelement|.*@llvm\.(?:fsh|bswap|amdgcn\.perm))(.*)"
)
_FENCED = re.compile(rf"  (?P<result>{_VALUE}) = .*@{FENCE}[.\w]*\((?P<type>\w+) .*?(?P<value>{_VALUE})\).*")
_SAME_IN_ALL_LANES = re.compile(r"@llvm\.amdgcn\.(?:readfirstlane|readlane|ballot)| asm ")
_FLOAT_OF = {"i16": "half", "i32": "float", "i64": "double"}


def avoid_errata(module: str) -> str:
    """Return the text of an optimised module with its fences in place.

    >>> print(avoid_errata("  %q = udiv i32 %x, %y"))
      %fence0 = call i32 @llvm.amdgcn.softwqm(i32 %x)
      %q = udiv i32 %fence0, %y
    """
    names = (f"%fence{number}" for number in itertools.count())
    taken_apart = set(re.findall(_VALUE, "".join(_MOVES_BYTES.findall(module))))
    lines = []
    for line in module.split("\n"):
        if match := _DIVISION.fullmatch(line) or _UNEQUAL.fullmatch(line):
            name = next(names)
            lines += [_fence(match["type"], match["value"], name), _renamed(match, name)]
        elif (match := _SIGN_COPIES.fullmatch(line)) and match["value"] in taken_apart:
            name = next(names)
            lines += [_renamed(match, name), _fence(match["shifted"] or match["extended"], name, match["value"])]
        else:
            lines.append(line)
    return "\n".join(_with_free_fences(lines))


def _with_free_fences(lines: list[str]) -> Iterator[str]:
    """Yield the lines, with `arithmetic.fence` for each fence whose value is seen to come from the thread's number."""
    varying = set[str]()
    for number, line in enumerate(lines):
        if line.startswith("define"):
            varying.clear()
        elif line.startswith("  %") and not _SAME_IN_ALL_LANES.search(line):
            result, *operands = re.findall(_VALUE, line)
            if "@llvm.amdgcn.workitem.id.x" in line or not varying.isdisjoint(operands):
                varying.add(result)
        if (fence := _FENCED.fullmatch(line)) and fence["value"] in varying:
            type, stem = fence["type"], f"%free{number}"
            carrier = _FLOAT_OF.get(type, type)  # It takes only floats.
            yield f"  {stem}.in = bitcast {type} {fence['value']} to {carrier}"
            yield f"  {stem}.out = call {carrier} @llvm.arithmetic.fence({carrier} {stem}.in)"
            yield f"  {fence['result']} = bitcast {carrier} {stem}.out to {type}"
        else:
            yield line


def _renamed(match: re.Match[str], name: str) -> str:
    """Return the matched line with `name` in place of its `value`."""
    return match.string[: match.start("value")] + name + match.string[match.end("value") :]


def _fence(type: str, value: str, result: str) -> str:
    """Return a line that defines `result` as a copy of `value`."""
    return f"  {result} = call {type} @{FENCE}({type} {value})"
