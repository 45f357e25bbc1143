"""Translates inline PTX, a statement at a time, through the table of models.

Writing a PTX register only rebinds its name, so moves and tied operands cost nothing at run time.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gluonlite.core.errors import UnsupportedError
from gluonlite.nvidia.model import ptx, special_registers
from gluonlite.nvidia.model.ptx import Address, Operand, PtxStatement
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.translate.steps import Register, Role, StepCode
from gluonlite.simulator.values import BOOL, F32, F64, S64, U32, U64, UNSIGNED, named_dtype, select

# PTX's name: the item's type, and how many are packed in a register
_TYPES = {
    "pred": ("bool", 1),
    **{f"{letter}{bits}": (f"uint{bits}", 1) for letter in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": (f"int{bits}", 1) for bits in (8, 16, 32, 64)},
    **{f"f{bits}": (f"float{bits}", 1) for bits in (16, 32, 64)},
    "bf16": ("bfloat16", 1),
    "tf32": ("float32", 1),
    "e4m3": ("float8_e4m3fn", 1),
    "e5m2": ("float8_e5m2", 1),
}
_TYPES |= {f"{name}x2": (_TYPES[name][0], 2) for name in ("f32", "f16", "bf16", "e4m3", "e5m2", "u16", "s16")}
# These pairs are plain bits here, and `narrow_floats.py` says what they mean.
_TYPES |= {"e2m1x2": ("uint8", 1), **dict.fromkeys(("e2m3x2", "e3m2x2", "ue8m0x2"), ("uint16", 1))}
_TYPES["b128"] = ("uint64", 1)  # Such a register is held as a vector of its two halves.


@dataclass(frozen=True)
class Type:
    name: str
    item: np.dtype
    count: int

    @property
    def whole(self) -> np.dtype:
        return self.item if self.count == 1 else UNSIGNED[self.item.itemsize * self.count]

    @property
    def is_float(self) -> bool:
        return self.item.kind not in "biu" or self.name.startswith(("bf", "e"))


@cache
def ptx_type(name: str) -> Type:
    return Type(name, named_dtype(_TYPES[name][0]), _TYPES[name][1])


Model = Callable[["Instruction"], None]
MODELS: dict[tuple[str, ...], tuple[Model, re.Pattern[str]]] = {}


def model(*opcodes: str, modifiers: str = "") -> Callable[[Model], Model]:
    """Registers the model of `opcodes`. Besides types it understands the `modifiers`, each a regular expression."""

    def register(function: Model) -> Model:
        for opcode in opcodes:
            MODELS[tuple(opcode.split("."))] = function, re.compile("|".join(modifiers.split()))
        return function

    return register


@cache
def _model_of(parts: tuple[str, ...]) -> Model | None:
    for length in range(len(parts), 0, -1):
        if parts[:length] in MODELS:
            function, understood = MODELS[parts[:length]]
            return function if all(part in _TYPES or understood.fullmatch(part) for part in parts[length:]) else None
    return None


class Assembly:
    """These are the registers of one inline assembly call."""

    def __init__(self, code: StepCode, constraints: str, operands: list[Register], results: list[np.dtype]) -> None:
        self.code = code
        self.operands = operands
        self.values: dict[str, Register] = {}
        self.sizes = {f"${index}": dtype.itemsize for index, dtype in enumerate(results)}
        self.pieces: dict[str, tuple[str, ...]] = {}
        """These are the names under which each declared register is held: its own, or two for 128 bits."""
        self.loops = False
        self._results = results
        inputs = [item for item in constraints.split(",") if item and item[0] not in "=~"]
        for index, (constraint, register) in enumerate(zip(inputs, operands, strict=True), len(results)):
            self.values[f"${index}"] = register
            if constraint.isdigit():
                self.values[f"${constraint}"] = register

    def translate(self, text: str) -> list[Register]:
        code = self.code
        try:
            statements = ptx.parse(text)
        except ValueError as error:
            raise code.unsupported(f"the inline PTX `{error}`", "check its syntax") from None
        labels = {statement.parts[1]: at for at, statement in enumerate(statements) if statement.parts[0] == ":"}
        branches = [(at, labels.get(str(s.operands[0]), -1)) for at, s in enumerate(statements) if s.parts[0] == "bra"]
        self.loops = any(target < at for at, target in branches)
        # A forward branch becomes a guard on the statements that it skips.
        reached, jumped = code.constant(True, BOOL), dict[Operand, Register]()
        for at, statement in enumerate(statements):
            guard = reached if statement.guard is None else self._both(reached, self.read(statement.guard, BOOL))
            if statement.parts[0] == "reg":
                self._declare(statement)
            elif statement.parts[0] == ":":
                reached = self._either(reached, jumped.pop(statement.parts[1], None))
            elif (known := code.value_of(guard)) is not None and not known:
                continue
            elif statement.parts[0] == "bra":
                if dict(branches)[at] < at:
                    code.effect(_refuse_loop(code), guard=guard)
                jumped[statement.operands[0]] = self._either(guard, jumped.get(statement.operands[0]))
                reached = self._both(reached, code.apply(operator.invert, BOOL, guard))
            else:
                self._run(Instruction(self, statement, guard if known is None else None))
        return [self.current(f"${index}", dtype) for index, dtype in enumerate(self._results)]

    def _run(self, instruction: Instruction) -> None:
        function = _model_of(instruction.parts)
        if function is None:
            raise instruction.unsupported()
        try:
            function(instruction)
        except (IndexError, ValueError, TypeError) as error:
            raise instruction.unsupported(" with these types and operands") from error

    def _both(self, a: Register, b: Register) -> Register:
        for one, other in ((a, b), (b, a)):
            if (known := self.code.value_of(one)) is not None:
                return other if known else one
        return self.code.apply(operator.and_, BOOL, a, b)

    def _either(self, a: Register, b: Register | None) -> Register:
        return a if b is None else self.code.apply(operator.or_, BOOL, a, b)

    def _declare(self, statement: PtxStatement) -> None:
        if len(statement.parts) != 2 or statement.parts[1] not in _TYPES:
            raise self.code.unsupported(f"the PTX declaration `.{'.'.join(statement.parts)}`")
        for declared in map(str, statement.operands):
            family = re.fullmatch(r"(.*)<(\d+)>", declared)
            for name in [f"{family[1]}{index}" for index in range(int(family[2]))] if family else [declared]:
                self.pieces[name] = (f"{name}.low", f"{name}.high") if statement.parts[1] == "b128" else (name,)
                for part in self.pieces[name]:
                    self.sizes[part] = ptx_type(statement.parts[1]).whole.itemsize
                    self.values.pop(part, None)

    def current(self, name: str, dtype: np.dtype) -> Register:
        """Returns what register `name` holds so far, which is zero before its first write."""
        known = self.values.get(name)
        return self.code.constant(0, dtype) if known is None else self.code.reinterpret(known, dtype)

    def read(self, name: str, dtype: np.dtype) -> Register:
        code = self.code
        if name in self.values or name in self.sizes:
            return self.current(name, dtype)
        if name[0] == "!":
            return code.apply(operator.invert, BOOL, self.read(name[1:], BOOL))
        if name[0] == "%":
            return code.reinterpret(special_registers.read(code, name[1:]), dtype)
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", name):
            bits, spelt = (U32, F32) if len(name) == 10 else (U64, F64)
            value = bits.type(int(name[2:], 16)).view(spelt)
            return (
                code.constant(value, dtype)
                if dtype.kind == "f"
                else code.reinterpret(code.constant(value, spelt), dtype)
            )
        if re.fullmatch(r"-?\d+", name):
            return code.constant(int(name), dtype)
        if re.fullmatch(r"-?\d*\.?\d*([eE][-+]?\d+)?", name):
            return code.constant(float(name), dtype)
        raise code.unsupported(f"the PTX operand `{name}`", "declare it with `.reg`, or check the operand's number")


def _refuse_loop(code: StepCode) -> Callable[[Threads], None]:
    error = code.unsupported("a loop inside inline PTX", "write the loop in Python")

    def effect(threads: Threads) -> None:
        raise UnsupportedError(error.summary, fix=error.fix)

    return effect


class Instruction:
    """This is one statement, as its model sees it."""

    def __init__(self, assembly: Assembly, statement: PtxStatement, guard: Register | None) -> None:
        self.assembly = assembly
        self.code = assembly.code
        self.parts = statement.parts
        self.operands = statement.operands
        self.guard = guard
        self.types = [ptx_type(part) for part in self.parts[1:] if part in _TYPES]

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.parts

    def __str__(self) -> str:
        return ".".join(self.parts)

    def one_of(self, choices: Collection[str], default: str = "") -> str:
        return next((part for part in self.parts[1:] if part in choices), default)

    @property
    def spaces(self) -> list[Space]:
        names = (part.split("::")[0] for part in self.parts)
        return [Space[name.upper()] for name in names if name in ("global", "shared")] or [Space.GLOBAL]

    def unsupported(self, detail: str = "") -> UnsupportedError:
        return self.code.unsupported(f"the PTX instruction `{self}`{detail}")

    def names(self, index: int) -> tuple[str, ...]:
        """Returns the items of a vector operand. A scalar is a vector of one."""
        operand = self.operands[index]
        if isinstance(operand, Address):
            raise TypeError(operand)
        return self.assembly.pieces.get(operand, (operand,)) if isinstance(operand, str) else operand

    def read_all(self, index: int, dtype: np.dtype) -> list[Register]:
        return [self.assembly.read(name, dtype) for name in self.names(index)]

    def read(self, index: int, dtype: np.dtype, default: int | None = None) -> Register:
        if default is not None and index >= len(self.operands):
            return self.code.constant(default, dtype)
        (register,) = self.read_all(index, dtype)
        return register

    def immediate(self, index: int) -> int:
        return int(self.code.value_of(self.read(index, S64)))  # type: ignore[arg-type]

    def address(self, index: int) -> Register:
        operand = self.operands[index]
        if not isinstance(operand, Address):
            raise TypeError(operand)
        base = self.assembly.values.get(operand.base) or self.assembly.read(operand.base, U64)
        base = self.code.reinterpret(base, UNSIGNED[base.dtype.itemsize])
        self.code.address(base)
        if not operand.offset:
            return base
        return self.code.apply(operator.add, base.dtype, base, self.code.constant(operand.offset, base.dtype))

    def write(self, name: str, value: Register) -> None:
        """Gives register `name` this value in the threads whose guard holds."""
        if name == "_":
            return
        assembly = self.assembly
        if name not in assembly.sizes and name not in assembly.values:
            raise ValueError(name)
        if self.guard is not None:
            if assembly.sizes.get(name, 0) > value.dtype.itemsize:
                value = self.code.reinterpret(value, UNSIGNED[assembly.sizes[name]])
            value = self.code.apply(select, value.dtype, self.guard, value, assembly.current(name, value.dtype))
        assembly.values[name] = value

    def compute(self, function: Callable[..., Any], dtype: np.dtype, *operands: Register) -> None:
        """Writes `function(*operands)` to the first operand."""
        (name,) = self.names(0)
        self.write(name, self.code.apply(function, dtype, *operands))

    def effect(
        self,
        function: Callable[..., Any],
        *operands: Register,
        outputs: Sequence[str] = (),
        dtype: np.dtype = U32,
        role: Role = Role.ACTS,
    ) -> list[Register]:
        """Calls `function` as `StepCode.effect` does, and binds its rows to the registers named in `outputs`."""
        olds = [self.assembly.current(name, dtype) for name in outputs]
        made = self.code.effect(function, operands, guard=self.guard, results=olds, role=role)
        self.assembly.values.update(zip(outputs, made, strict=True))
        return made
