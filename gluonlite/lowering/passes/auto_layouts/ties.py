"""Says which layouts must agree, and where a conversion could go.

A *tie* is a set of values whose layouts decide one another: the operands and results of one op, or the values that one
variable of a loop passes through. In `y = sum(x, 1)`, the layout of `x` gives that of `y`, and the other way round.

Ties never share a value. Each use of an open tensor is replaced by a `Use`, which belongs to the tie of the op that
reads it. So every tie can be given a layout by itself, and where a use ends up in another layout than its source, a
conversion goes between them.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gluonlite import layouts
from gluonlite.core.errors import LayoutError
from gluonlite.ir import Builder, Kernel, Op, TensorType, Value, checks, ops
from gluonlite.layouts import DistributedLayout
from gluonlite.lowering.passes.dataflow import walk_with_warps


def is_open(value: Value) -> bool:
    """Returns whether this is a tensor with no layout yet."""
    return isinstance(value.type, TensorType) and not layouts.is_resolved(value.type.layout)


def in_layout(type: TensorType, layout: DistributedLayout) -> TensorType:
    return dataclasses.replace(type, layout=layout)


def replace_operands(op: Op, replacement: Callable[[Value], Value]) -> None:
    for name, operand in op.inputs.items():
        if operand is not None:
            op.inputs[name] = tuple(map(replacement, operand)) if isinstance(operand, tuple) else replacement(operand)


class Use(Value):
    """Stands for `source` in the one op that reads it."""

    __slots__ = ("source",)

    def __init__(self, source: Value) -> None:
        super().__init__(source.type, name=source.name)
        self.source = source


def _before_reduce(op: Op, result: TensorType) -> DistributedLayout:
    if not (isinstance(result.layout, layouts.SliceLayout) and result.layout.dim == op["axis"]):
        raise LayoutError(f"a reduction along axis {op['axis']} gives a SliceLayout of that axis")
    return result.layout.parent


def _before_permute(op: Op, result: TensorType) -> DistributedLayout:
    inverse = [op["order"].index(dim) for dim in range(result.rank)]
    return layouts.permute_layout(result.layout, result.shape, inverse)


BACKWARD: dict[Any, Callable[[Op, TensorType], DistributedLayout]] = {
    ops.expand_dims: lambda op, result: layouts.SliceLayout(op["axis"], result.layout),
    ops.broadcast: lambda op, result: ops.projected_layout(result.layout, result.shape, op["x"].type.shape),
    ops.reshape: lambda op, result: layouts.reshape_layout(result.layout, result.shape, op["x"].type.shape),
    ops.permute: _before_permute,
    ops.join: lambda op, result: layouts.split_layout(result.layout, result.shape),
    ops.split: lambda op, result: layouts.join_layout(result.layout, result.shape),
    ops.reduce: _before_reduce,
}
"""These give the layout of an op's operands from the type of its result. The op's declaration gives the reverse."""


@dataclass(eq=False)
class Tie:
    """Its operands have one layout, and its results have one. If it `is_uniform`, those are the same."""

    op: Op
    num_warps: int
    operands: list[Value]
    results: list[Value]
    is_uniform: bool = True
    is_stated: bool = False
    """This is true if the author's layouts decide it."""
    origin: str = ""
    """Names what its layout was chosen for. It is empty until the tie has a layout."""

    @property
    def size(self) -> int:
        """This is the number of elements in its largest tensor."""
        return max(map(elements_of, self.operands + self.results))

    @property
    def uses(self) -> list[Use]:
        return [value for value in self.operands if isinstance(value, Use)]


def elements_of(value: Value) -> int:
    return math.prod(value.type.shape)


class Ties:
    """Finds the ties of a kernel that have an open tensor, in the order of their ops."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.builder = Builder(kernel)
        for op in kernel.body.walk():
            replace_operands(op, lambda value: Use(value) if is_open(value) else value)
        every = (tie for op, num_warps, _ in walk_with_warps(kernel) for tie in _ties_of(op, num_warps))
        self.all = [tie for tie in every if any(map(is_open, tie.operands + tie.results))]
        self.of = {value: tie for tie in self.all for value in tie.uses + tie.results}
        self.uses_of: dict[Value, list[Use]] = defaultdict(list)
        for tie in self.all:
            for use in tie.uses:
                self.uses_of[use.source].append(use)

    def layouts_from(self, tie: Tie, value: Value, layout: DistributedLayout) -> tuple[Any, Any]:
        """Returns the layouts of a tie's operands and results, if `value` has `layout`. Raises if it cannot."""
        before = after = layout
        self.builder.num_warps = tie.num_warps
        if not tie.is_uniform and value in tie.results:
            if tie.op.declaration not in BACKWARD:
                raise LayoutError(f"the result of {tie.op.name} says nothing about its operands")
            before = BACKWARD[tie.op.declaration](tie.op, in_layout(value.type, layout))
        elif not tie.is_uniform:
            for use in tie.uses:
                use.type = in_layout(use.type, layout)
            after = tie.op.declaration.reinfer(self.builder, tie.op)[0].layout
        for values, own in ((tie.operands, before), (tie.results, after)):
            for type in (in_layout(each.type, own) for each in values[:1]):
                checks.check_tensor(type, self.kernel.target.warp_size, tie.num_warps, self.kernel.options.num_ctas)
        return before, after

    def downstream(self, starts: Iterable[Tie]) -> set[Tie]:
        """Returns these ties, and all whose operands come from them."""
        found = set(starts)
        waiting = list(found)
        while waiting:
            readers = {self.of[use] for result in waiting.pop().results for use in self.uses_of[result]}
            waiting += readers - found
            found |= readers
        return found


def _tensors(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if isinstance(value.type, TensorType)]


def _ties_of(op: Op, num_warps: int) -> Iterator[Tie]:
    kind, operands, results = op.declaration, _tensors(op.operands), _tensors(op.results)
    if kind in (ops.yield_, ops.condition):
        return  # The op around it has the ties.
    if flows := list(kind.flows(op)):
        yield from _variables(op, num_warps, flows)
    elif kind.keeps_layout:
        yield Tie(op, num_warps, operands, results)
    elif kind.follows is not None:
        yield Tie(op, num_warps, [op[kind.follows]], results)
        yield from (Tie(op, num_warps, [other], []) for other in operands if other is not op[kind.follows])
    else:
        by_shape: dict[Any, list[Value]] = defaultdict(list)
        for value in operands:
            by_shape[value.type.shape].append(value)
        groups = list(by_shape.values())
        if results:
            is_free = not groups or kind in (ops.convert_layout, ops.histogram)
            yield Tie(op, num_warps, [] if is_free else groups.pop(0), results, is_uniform=is_free)
        yield from (Tie(op, num_warps, group, []) for group in groups)


def _variables(op: Op, num_warps: int, flows: Iterable[tuple[Value, Value]]) -> Iterator[Tie]:
    """Yields a tie for each variable that control flow hands on. Destinations with the same sources are one."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    for source, destination in flows:
        sources[destination].append(source)
    variables: dict[tuple[Value, ...], list[Value]] = defaultdict(list)
    for destination in _tensors(sources):
        variables[tuple(sources[destination])].append(destination)
    for operands, results in variables.items():
        yield Tie(op, num_warps, list(operands), results)
