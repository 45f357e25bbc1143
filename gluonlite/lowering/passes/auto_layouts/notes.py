"""Collects the account of a kernel's layouts that `compiled.layouts` gives."""

from __future__ import annotations

import linecache
from collections.abc import Iterable

from gluonlite import layouts
from gluonlite.ir import Kernel, Op, TensorType, Value, ops
from gluonlite.layouts import AddedConversion, LayoutReport, NamedTensor, Remark

_WORDS = {"arith.remsi": "`%`", "scf.for": "loop", "scf.while": "loop", "scf.if": "`if`"}


def _word(op: Op) -> str:
    return _WORDS.get(op.name) or op.name.partition(".")[2]


def mention(op: Op) -> str:
    """Returns words for an op, such as "the load at line 12"."""
    return f"the {_word(op)} at line {op.location.line}"


def expression_for(value: Value) -> str:
    """Returns how the author's source spells a value: its name, or else the text that makes it."""
    if value.name or value.op is None:
        return value.name or "a tensor"
    where = value.op.location
    return linecache.getline(where.file, where.line)[where.column : where.end_column].strip() or "a tensor"


def cost_of(kernel: Kernel, type: TensorType, layout: layouts.DistributedLayout) -> layouts.ConversionCost:
    """Returns what lowering will spend on converting a tensor of this type to `layout`."""
    features = kernel.target.features
    return layouts.conversion_cost(
        type.layout,
        layout,
        type.shape,
        type.element.itemsize,
        banks=kernel.target.banks,
        matrix_load="mma_v2" in features,
        matrix_store="stmatrix" in features,
    )


class Notes:
    """Unrolled loops and inlined calls repeat their lines, so each collection keeps one of each entry."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._decisions: dict[Value, tuple[bool, str]] = {}
        self._tensors: dict[tuple[object, ...], NamedTensor] = {}
        self._conversions: dict[AddedConversion, None] = {}
        self._first_uses: dict[tuple[Value, layouts.Layout], int] = {}
        self._reasons: dict[Remark, None] = {}
        self._warnings: dict[Remark, None] = {}

    def decided(self, values: Iterable[Value], origin: str, by_author: bool) -> None:
        """Notes what the layouts of these open values were chosen for."""
        self._decisions.update(dict.fromkeys(values, (by_author, f"follows {origin}")))

    def explain(self, op: Op, predicate: str) -> None:
        self._reasons[Remark(op.location.file, op.location.line, f"the {_word(op)} {predicate}")] = None

    def warn(self, op: Op, text: str) -> None:
        self._warnings[Remark(op.location.file, op.location.line, text)] = None

    def converted(self, value: Value, layout: layouts.DistributedLayout, maker: Op, reader: Op) -> None:
        """Notes a conversion that the author could paste after `maker`."""
        expression = expression_for(value)
        if not value.name and maker.declaration is ops.cast and maker.location == reader.location:
            expression = f"{expression_for(maker['x'])}.to({value.type.element!r})"  # A store casts by itself.
        first_use = self._first_uses.setdefault((value, layout), reader.location.line)
        is_first = first_use == reader.location.line
        cost = cost_of(self._kernel, value.type, layout).brief if is_first else f"the same one as for line {first_use}"
        self._add(expression, value, layout, maker, reader, cost, is_for_dot=False)

    def moved(self, value: Value, layout: layouts.Layout, product: Op, cost: str) -> None:
        """Notes a move that a `dot` makes, and would make whatever the author stated."""
        self._add(expression_for(value), value, layout, product, product, cost, is_for_dot=True)

    def _add(
        self, expression: str, value: Value, layout: layouts.Layout, at: Op, reader: Op, cost: str, is_for_dot: bool
    ) -> None:
        file, line, reader_line = at.location.file, at.location.line, reader.location.line
        entry = AddedConversion(expression, file, line, str(value.type), layout, reader_line, cost, is_for_dot)
        self._conversions[entry] = None

    def list_tensors(self) -> None:
        """Lists the kernel's named tensors. A variable that control flow hands on is listed where it is assigned."""
        for op in self._kernel.body.walk():
            is_handed_on = op.regions and any(op.declaration.flows(op))
            for value in () if is_handed_on else op.results:
                if value.name and isinstance(value.type, TensorType):
                    by_author, why = self._decisions.get(value, (True, "stated, or computed from what is"))
                    file, line, type = op.location.file, op.location.line, value.type
                    chooser = "author" if by_author else "compiler"
                    entry = NamedTensor(value.name, file, line, str(type), type.layout, chooser, why)
                    self._tensors.setdefault((value.name, file, line, type), entry)

    def report(self) -> LayoutReport:
        return LayoutReport(
            self._kernel.name,
            self._kernel.target.name,
            tuple(self._tensors.values()),
            tuple(self._conversions),
            tuple(sorted(self._reasons)),
            tuple(self._warnings),
        )
