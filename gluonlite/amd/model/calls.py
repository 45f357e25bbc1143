"""Holds the table of the models of intrinsics and library functions, and the calls that they are given."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gluonlite.simulator.translate.steps import Register, Role, StepCode


@dataclass
class Call:
    """This is one call. Vectors are flattened, both among its `operands` and among its `results`."""

    code: StepCode
    name: str
    operands: list[Register]
    results: list[np.dtype]

    @property
    def is_cdna4(self) -> bool:
        return self.code.program.target.name == "gfx950"

    def immediate(self, index: int) -> int:
        value = self.code.value_of(self.operands[index])
        assert value is not None, f"operand {index} of {self.name} must be a constant"
        return int(value)

    def apply(self, function: Callable[..., Any]) -> list[Register]:
        """Returns the one result of an elementwise function."""
        return [self.code.apply(function, self.results[0], *self.operands)]

    def effect(
        self,
        function: Callable[..., Any],
        operands: Sequence[Register],
        guard: Register | None = None,
        role: Role = Role.ACTS,
    ) -> list[Register]:
        """Adds an effect as `StepCode.effect` does. Threads that the guard leaves out get zeros."""
        zeros = [self.code.constant(0, dtype) for dtype in self.results]
        return self.code.effect(function, operands, guard=guard, results=zeros, role=role)


Model = Callable[..., list[Register]]
_MODELS: dict[re.Pattern[str], Model] = {}


def model(pattern: str) -> Callable[[Model], Model]:
    """Decorates the model of the names that match, after any `llvm.amdgcn.`. It gets the call, then the groups."""
    return lambda function: _MODELS.setdefault(re.compile(pattern), function)


def translate(call: Call) -> list[Register]:
    for pattern, function in _MODELS.items():
        if match := pattern.fullmatch(call.name.removeprefix("llvm.amdgcn.")):
            return function(call, *match.groups())
    raise call.code.unsupported(f"the function `{call.name}`")
