"""Parses the PTX of one inline assembly call."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class Address:
    """This is the operand `[base + offset]`, or `[base, {coordinates}]`."""

    base: str
    offset: int = 0
    coordinates: tuple[str, ...] = ()


Operand = str | tuple[str, ...] | Address
"""An operand is a name or a number, a vector `{a, b}`, a pair `a|b`, or an address."""


@dataclass(frozen=True)
class PtxStatement:
    """This is `@guard parts.joined.by.dots operands;`. A label is a statement whose parts are ":" and its name."""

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
_INTEGER = re.compile(r"(?<![\w$%.])(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)[uU]?(?![\w.])")
_CONSTANT_EXPRESSION = re.compile(r"[-+*&|^~<>()\d]+")
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: lambda a, b: a << b % 64,
    ast.RShift: operator.rshift,
}


def integer(text: str) -> int:
    """Returns the value of a PTX integer literal."""
    text = text.rstrip("uU")
    return int(text, 8 if re.fullmatch(r"-?0\d+", text) else 0)


def _evaluate(node: ast.AST) -> int:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
    raise ValueError(ast.unparse(node))


def _operand(text: str) -> Operand:
    decimal = _INTEGER.sub(lambda match: str(integer(match[0])), text)
    if _CONSTANT_EXPRESSION.fullmatch(decimal):
        try:
            # These operators bind in Python as they do in PTX.
            return str(_evaluate(ast.parse(decimal, mode="eval").body))
        except SyntaxError:
            raise ValueError(text) from None
    if text[0] == "[":
        place, *coordinates = re.sub(r"[][{}]", "", text).split(",")
        base, *terms = re.split(r"\+|(?<=\w)(?=-)", place)
        return Address(base, sum(map(integer, terms)), tuple(coordinates))
    return tuple(re.split(r"[,|]", text.strip("{}"))) if text[0] == "{" or "|" in text else text


@lru_cache(maxsize=4096)
def parse(text: str) -> tuple[PtxStatement, ...]:
    """Returns the statements of inline assembly whose operands are `$0`, `$1` and so on, or raises ValueError."""
    text = re.sub(r"\\([0-9A-Fa-f]{2})", lambda escape: chr(int(escape[1], 16)), text)
    text = re.sub(r"\$\{(\d+)(:\w+)?\}", r"$\1", _COMMENT.sub("", text).replace("${:uid}", ""))
    statements, at = [], 0
    while at < len(text):
        match = _STATEMENT.match(text, at)
        if match is None:
            raise ValueError(text[at:].strip())
        at = match.end()
        if match["label"]:
            statements.append(PtxStatement((":", match["label"])))
        elif match["opcode"]:
            opcode, operands, guard = ("".join((match[name] or "").split()) for name in ("opcode", "operands", "guard"))
            parts = tuple(opcode.strip(".").split("."))
            statements.append(PtxStatement(parts, tuple(map(_operand, _OPERAND.findall(operands))), guard or None))
    return tuple(statements)
