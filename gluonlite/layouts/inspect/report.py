"""Holds the account of a compiled kernel's layouts, which `compiled.layouts` gives."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gluonlite.layouts.named.base import Layout, SharedLayout
from gluonlite.layouts.named.blocked import SliceLayout
from gluonlite.layouts.named.mma import DotOperandLayout
from gluonlite.layouts.named.parsing import parse_layout


class NamedTensor(NamedTuple):
    """Describes a tensor that the source assigns to a variable, in one of the layouts that it is computed in."""

    name: str
    file: str
    line: int
    type: str
    layout: Layout
    chosen_by: str
    """This is "author" or "compiler"."""
    why: str


class AddedConversion(NamedTuple):
    """Describes a move that the source does not spell out. `line` makes the tensor, and `used_at` reads it."""

    expression: str
    file: str
    line: int
    type: str
    layout: Layout
    used_at: int
    cost: str
    is_for_dot: bool
    """A `dot` moves its operands whoever chose their layouts, so there is nothing to paste."""


class Remark(NamedTuple):
    """Holds a sentence about one line of the source."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class LayoutReport:
    """Lists the layouts of one compiled kernel. `print` it to see them as code to paste."""

    kernel: str
    target: str
    tensors: tuple[NamedTensor, ...]
    conversions: tuple[AddedConversion, ...]
    reasons: tuple[Remark, ...]
    """These say why the compiler made each choice that other tensors follow."""
    warnings: tuple[Remark, ...]

    def __str__(self) -> str:
        names: dict[Layout, str] = {}
        copies = Counter(entry[:3] for entry in self.tensors)
        tensors = [
            (
                _place(entry),
                entry.name,
                entry.type,
                _code(entry.layout, names),
                f"{entry.chosen_by}: {entry.why}" + f" (one of {copies[entry[:3]]} copies)" * (copies[entry[:3]] > 1),
            )
            for entry in self.tensors
        ]
        conversions = [
            (_place(entry), _move(entry, _code(entry.layout, names)), entry.cost) for entry in self.conversions
        ]
        sections: dict[str, Sequence[Sequence[str]]] = {
            f"Layouts of `{self.kernel}` for {self.target}": [(_definition(each, names),) for each in list(names)],
            "Tensors": tensors,
            "Added conversions": conversions,
            "Reasons": [(_place(entry), entry.text) for entry in self.reasons],
        }
        return "\n\n".join(f"{title}\n{_table(rows)}" for title, rows in sections.items())

    __repr__ = __str__

    def _stored(self) -> list[Any]:
        """Returns the report as data that JSON can hold."""
        text = functools.cache(repr)
        moves = [
            [[*entry[:4], text(entry.layout), *entry[5:]] for entry in each]
            for each in (self.tensors, self.conversions)
        ]
        return [self.kernel, self.target, *moves, self.reasons, self.warnings]

    @classmethod
    def _from_stored(cls, stored: Sequence[Any]) -> LayoutReport:
        def parsed(kind: Any, rows: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(kind(*row[:4], parse_layout(row[4]), *row[5:]) for row in rows)

        kernel, target, tensors, conversions, *remarks = stored
        reasons, warnings = (tuple(Remark(*row) for row in rows) for rows in remarks)
        return cls(
            kernel, target, parsed(NamedTensor, tensors), parsed(AddedConversion, conversions), reasons, warnings
        )


def _place(entry: NamedTensor | AddedConversion | Remark) -> str:
    return f"{os.path.basename(entry.file)}:{entry.line}"


def _move(entry: AddedConversion, layout: str) -> str:
    if entry.is_for_dot:
        return f"the dot moves {entry.expression} to {layout}"
    return f"gl.convert_layout({entry.expression}, {layout}) for line {entry.used_at}"


def _code(layout: Layout, names: dict[Layout, str]) -> str:
    """Returns an expression for a layout. A layout that has no parent is given a name in `names`."""
    if isinstance(layout, SliceLayout):
        return f"gl.SliceLayout({layout.dim}, {_code(layout.parent, names)})"
    if isinstance(layout, DotOperandLayout):
        return f"gl.DotOperandLayout({layout.operand_index}, {_code(layout.parent, names)}, {layout.k_width})"
    return names.setdefault(layout, f"{'SHARED' if isinstance(layout, SharedLayout) else 'LAYOUT'}_{len(names)}")


def _definition(layout: Any, names: dict[Layout, str]) -> str:
    kind = type(layout).__name__
    values = [getattr(layout, field.name) for field in dataclasses.fields(layout)]
    if dataclasses.fields(layout)[-1].name == "cga_layout" and not values[-1]:
        values.pop()
    module = "gl.amd" if kind.startswith("AMD") else "gl"
    return f"{names[layout]}: gl.constexpr = {module}.{kind}({', '.join(map(repr, values))})"


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ("    " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)) for row in rows)
    return "\n".join(line.rstrip() for line in lines) or "    none"
