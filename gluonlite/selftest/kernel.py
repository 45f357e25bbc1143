"""A random kernel as data: a tree of statements, each written once for the language and once for NumPy.

A kernel's arrays are known by their names alone. `in3_int8` is an input of int8 and `out7_float32` an output, and the
number seeds the contents. So a statement can be dropped or replaced without any change to the others.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from textwrap import indent

import numpy as np

from gluonlite.selftest.data import edge_values

PROGRAMS = 2
"""A kernel is launched over a grid of this size, unless it needs more."""

_ARRAY = re.compile(r"(in|out)(\d+)_(\w+)")
_HELPERS = {
    "plus": "def plus(a, b):\n    return a + b",
    "affine": "def affine(scale, shift, next_scale, next_shift):\n"
    "    return scale * next_scale, shift * next_scale + next_shift",
}


@dataclass(frozen=True)
class Statement:
    """A line, or the header of a loop or an `if` together with the statements under it."""

    text: str
    numpy: str
    defines: str = ""
    """The variable that the line assigns, or a loop's counter."""
    has_effect: bool = False
    """Whether the line matters even if nothing reads `defines`."""
    body: tuple[Statement, ...] = ()
    otherwise: tuple[Statement, ...] = ()
    simpler: tuple[Statement, ...] = ()
    """Statements that could stand in its place, for shrinking to try."""

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """Every name in its own text."""
        return frozenset(re.findall(r"\b[A-Za-z]\w*", self.text))

    @property
    def is_compound(self) -> bool:
        return self.text.partition("\n")[0].endswith(":")


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Yield the statements and all those under them, in the order of the source."""
    for statement in statements:
        yield statement
        yield from walk(statement.body + statement.otherwise)


def _render(statements: Sequence[Statement], for_numpy: bool) -> str:
    """Return the statements' source, indented by one level."""
    lines = []
    for statement in statements:
        lines.append(statement.numpy if for_numpy else statement.text)
        if statement.is_compound:
            lines.append(_render(statement.body, for_numpy))
        if statement.otherwise:
            lines += ["else:", _render(statement.otherwise, for_numpy)]
    return indent("\n".join(lines) or "pass", "    ")


def _needed(statements: Sequence[Statement], read: set[str]) -> tuple[Statement, ...]:
    """Return the statements that have an effect or assign one of the names in `read`, and the headers around them."""
    kept = []
    for statement in statements:
        if statement.is_compound:
            body, otherwise = _needed(statement.body, read), _needed(statement.otherwise, read)
            if body or otherwise:
                kept.append(replace(statement, body=body, otherwise=otherwise))
        elif statement.has_effect or statement.defines in read:
            kept.append(statement)
    return tuple(kept)


@dataclass(frozen=True)
class RandomKernel:
    """A kernel with all that it takes to launch it. All its tensors have `size` elements."""

    seed: int
    statements: tuple[Statement, ...]
    layouts: tuple[str, ...]
    """The source of the layouts that the statements call `L0`, `L1` and so on."""
    size: int
    num_warps: int
    scalars: dict[str, int]
    """The arguments that follow the arrays, by name."""
    quoted: str = ""
    """The source of a module whose functions the statements call. It stands in place of the imports."""
    num_ctas: int = 1
    programs: int = PROGRAMS

    @functools.cached_property
    def names(self) -> frozenset[str]:
        """Every name in its statements."""
        return frozenset().union(*(statement.names for statement in walk(self.statements)))

    @property
    def array_recipes(self) -> dict[str, tuple[str, int, int]]:
        """The arguments of `edge_values` for each array, in the order of the kernel's parameters."""
        recipes = {}
        for name in sorted(self.names):
            if match := _ARRAY.fullmatch(name):
                direction, number, dtype = match.groups()
                slack = 32 if direction == "in" else 0  # A load may start up to 31 elements late.
                recipes[name] = (dtype, self.programs * self.size + slack, 100 * self.seed + int(number))
        return recipes

    def arrays(self) -> dict[str, np.ndarray]:
        """Return new arrays, with what they hold before the launch."""
        return {name: edge_values(*recipe) for name, recipe in self.array_recipes.items()}

    @property
    def options(self) -> dict[str, int]:
        """The launch options. Nothing is fused, so that every float result has one right value."""
        cluster = {"num_ctas": self.num_ctas} if self.num_ctas > 1 else {}
        return {"num_warps": self.num_warps, "enable_fp_fusion": False} | cluster

    def pruned(self) -> RandomKernel:
        """Return the kernel without the statements that no effect depends on."""
        read: set[str] = set()
        while True:
            kernel = replace(self, statements=_needed(self.statements, read))
            if kernel.names <= read:
                return kernel
            read |= kernel.names

    def source(self, package: str = "gluonlite") -> str:
        """Return a module that defines the jit function `kernel`."""
        imports = self.quoted.rstrip() or f"import {package} as gluon\nfrom {package} import language as gl\n"
        layouts = [f"L{i} = gl.constexpr(gl.{text})" for i, text in enumerate(self.layouts) if f"L{i}" in self.names]
        functions = [text for name, text in _HELPERS.items() if name in self.names] + [self._function(for_numpy=False)]
        return "\n\n\n@gluon.jit\n".join(["\n".join([imports, *layouts]), *functions]) + "\n"

    def numpy_source(self) -> str:
        """Return a module that defines the function `kernel`, which reads the global `program_id`."""
        return self._function(for_numpy=True)

    def _function(self, for_numpy: bool) -> str:
        return f"def kernel({', '.join([*self.array_recipes, *self.scalars])}):\n{_render(self.statements, for_numpy)}"
