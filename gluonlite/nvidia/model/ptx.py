"""Parses the PTX of one inline assembly call."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Address:
    """`[base + offset]`, or `[base, {coordinates}]`."""

    base: str
    offset: int = 0
    coordinates: tuple[str, ...] = ()


Operand = str | tuple[str, ...] | Address
"""A name or number; a vector `{a, b}` or pair `a|b`; or an address."""


@dataclass(frozen=True)
class Statement:
    """`@guard parts.joined.by.dots operands;`. A label is a statement whose parts are ":" and its name."""

    parts: tuple[str, ...]
    operands: tuple[Operand, ...] = ()
    guard: str | None = None


_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_STATEMENT = re.compile(
    r"""[\s{};]*(?:
        (?P<label>[\w$%]+)\s*:(?!:)
      | (?:@\s*(?P<guard>!?\s*[\w$%]+)\s+)? (?P<opcode>\.reg(?:\s*\.\w+)+|[\w.:]+) (?P<operands>[^;]*) (?:;|\Z)
      | \Z)""",
    re.VERBOSE,
)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^,]+")


def integer(text: str) -> int:
    """The value of a PTX integer literal."""
    text = text.rstrip("uU")
    return int(text, 8 if re.fullmatch(r"-?0\d+", text) else 0)


def _operand(text: str) -> Operand:
    if text[0] == "[":
        place, *coordinates = re.sub(r"[][{}]", "", text).split(",")
        base, *terms = re.split(r"\+|(?<=\w)(?=-)", place)
        return Address(base, sum(map(integer, terms)), tuple(coordinates))
    return tuple(re.split(r"[,|]", text.strip("{}"))) if text[0] == "{" or "|" in text else text


@lru_cache(maxsize=4096)
def parse(text: str) -> tuple[Statement, ...]:
    """The statements of LLVM inline assembly, whose operands are `$0`, `$1`... Raises ValueError if it is not PTX."""
    text = re.sub(r"\\([0-9A-Fa-f]{2})", lambda escape: chr(int(escape[1], 16)), text)
    text = re.sub(r"\$\{(\d+)(:\w+)?\}", r"$\1", _COMMENT.sub("", text).replace("${:uid}", ""))
    statements, at = [], 0
    while at < len(text):
        match = _STATEMENT.match(text, at)
        if match is None:
            raise ValueError(text[at:].strip())
        at = match.end()
        if match["label"]:
            statements.append(Statement((":", match["label"])))
        elif match["opcode"]:
            opcode, operands, guard = ("".join((match[name] or "").split()) for name in ("opcode", "operands", "guard"))
            parts = tuple(opcode.strip(".").split("."))
            statements.append(Statement(parts, tuple(map(_operand, _OPERAND.findall(operands))), guard or None))
    return tuple(statements)
