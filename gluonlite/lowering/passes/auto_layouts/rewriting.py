"""Connects each use of an open tensor to a value in the layout that was chosen for that use.

Index arithmetic is copied, once for each layout. Any other tensor is converted, directly after it is made, so that one
conversion serves all its uses and none runs in a loop that it need not.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from gluonlite.ir import Block, Kernel, Op, TensorType, Value, checks, ops
from gluonlite.layouts import DistributedLayout
from gluonlite.lowering.passes.auto_layouts.notes import Notes
from gluonlite.lowering.passes.auto_layouts.ties import BACKWARD, Tie, Ties, Use, in_layout, replace_operands
from gluonlite.lowering.passes.dataflow import walk_with_warps


def connect_uses(ties: Ties, notes: Notes) -> None:
    """Removes every `Use`. Raises an error where two stated layouts clash."""
    rewriter = _Rewriter(ties, notes)
    for tie in ties.all:
        if tie.origin:
            notes.decided(tie.results, tie.origin, by_author=tie.is_stated)
            rewriter.provided.update({use: rewriter.provide(use, tie) for use in tie.uses})
    # Users come after what they use, so going backwards meets each op when all its layouts are known.
    for tie in reversed(ties.all):
        if not tie.origin:
            rewriter.recompute(tie.op)
    rewriter.rebuild(ties.kernel.body)
    _check(ties)
    _skip_statements(ties.kernel)


class _Rewriter:
    def __init__(self, ties: Ties, notes: Notes) -> None:
        self.ties, self.notes = ties, notes
        self.provided: dict[Value, Value] = {}
        self.versions: dict[Value, dict[DistributedLayout, Value]] = defaultdict(dict)
        """This has each tensor's copies or conversions, by their layouts."""
        self.origins: dict[Value, str] = {}
        self.copies: dict[Op, list[Op]] = {}

    def provide(self, use: Use, reader: Tie) -> Value:
        source, maker = use.source, self.ties.of[use.source]
        if not maker.origin:
            return self._copy_of(source, use.type.layout, reader.origin)
        is_free = checks.same_layout(source.type, use.type)
        if source.type == use.type or (maker.is_stated and not is_free):
            return source  # If the layouts clash, the reader's own check says so.
        if use.type.layout not in self.versions[source]:
            converted = Value(use.type)
            where = maker.op.location
            converted.op = Op(ops.convert_layout, {"x": source}, {"assert_trivial": is_free}, where, (), (converted,))
            self.versions[source][use.type.layout] = converted
        # An author may mix layouts that mean the same, except that a new axis needs a SliceLayout by name.
        if not is_free or reader.op.declaration is ops.expand_dims:
            self.notes.converted(source, use.type.layout, maker.op, reader.op)
        return self.versions[source][use.type.layout]

    def _copy_of(self, value: Value, layout: DistributedLayout, origin: str) -> Value:
        if layout not in self.versions[value]:
            copy = self.versions[value][layout] = Value(in_layout(value.type, layout), name=value.name)
            self.origins[copy] = origin
            self.notes.decided([copy], origin, by_author=False)
        return self.versions[value][layout]

    def recompute(self, op: Op) -> None:
        self.copies[op] = [self._copied(op, result) for result in self.versions.pop(op.result, {}).values()]

    def _copied(self, op: Op, result: Value) -> Op:
        with checks.blaming(op):
            layout = BACKWARD[op.declaration](op, result.type) if op.declaration in BACKWARD else result.type.layout
        origin = self.origins[result]
        copy = result.op = dataclasses.replace(op, inputs=dict(op.inputs), results=(result,))
        replace_operands(copy, lambda x: self._copy_of(x.source, layout, origin) if isinstance(x, Use) else x)
        return copy

    def rebuild(self, block: Block) -> None:
        old, block.ops = block.ops, self._conversions(block.arguments)
        for op in old:
            if op in self.copies:
                block.ops += self.copies[op]
                continue
            replace_operands(op, lambda value: self.provided.get(value, value))
            for region in op.regions:
                self.rebuild(region)
            block.ops += [op, *self._conversions(op.results)]

    def _conversions(self, values: list[Value] | tuple[Value, ...]) -> list[Op]:
        return [new.op for value in values for new in self.versions.get(value, {}).values() if new.op]


def _check(ties: Ties) -> None:
    """Runs every op's own checks on the layouts that it now has."""
    for op, num_warps, _ in walk_with_warps(ties.kernel):
        ties.builder.num_warps = num_warps
        with checks.blaming(op):
            inferred = op.declaration.reinfer(ties.builder, op)
            for source, destination in [*zip(map(Value, inferred), op.results), *op.declaration.flows(op)]:
                if isinstance(source.type, TensorType):
                    checks.common_type("this op", source, destination)


def _skip_statements(kernel: Kernel) -> None:
    """Leads each use past `set_auto_layout`, so that a kernel compiles alike whoever chose its layouts."""
    sources: dict[Value, Value] = {}
    for op in kernel.body.walk():
        replace_operands(op, lambda value: sources.get(value, value))
        if op.declaration is ops.set_auto_layout and op["x"].type == op.result.type:
            sources[op.result] = op["x"]
