"""Gives a layout to every tensor that the author left in `AutoLayout` or `CoalescedLayout`.

Known layouts spread along the ops, both ways. When nothing more follows, one coalesced access gets the layout that
suits its addresses, and spreading goes on. At the end every op is checked again, which finds conflicts.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from gluonlite import layouts
from gluonlite.core.errors import CompilationError, Error, refusal
from gluonlite.ir import Builder, Kernel, Op, TensorType, Value, checks, ops, pointee_bytes
from gluonlite.layouts.choices.coalescing import coalesced
from gluonlite.lowering.passes.alignment import Facts, analyse_alignment
from gluonlite.lowering.passes.dataflow import walk_with_warps


def _is_open(value: Value) -> bool:
    return isinstance(value.type, TensorType) and not layouts.is_resolved(value.type.layout)


def _unreduce(op: Op, result: TensorType) -> Any:
    sliced = isinstance(result.layout, layouts.SliceLayout) and result.layout.dim == op["axis"]
    return result.layout.parent if sliced else None  # type: ignore[attr-defined]


def _unbroadcast(op: Op, result: TensorType) -> Any:
    return ops.projected_layout(result.layout, result.shape, op["x"].type.shape)


def _unpermute(op: Op, result: TensorType) -> Any:
    inverse = [op["order"].index(dim) for dim in range(result.rank)]
    return layouts.permute_layout(result.layout, result.shape, inverse)


# The layout of an op's operands, given its result.
_BACKWARD: dict[Any, Callable[[Op, TensorType], Any]] = {
    ops.expand_dims: lambda op, result: layouts.SliceLayout(op["axis"], result.layout),
    ops.broadcast: _unbroadcast,
    ops.reshape: lambda op, result: layouts.reshape_layout(result.layout, result.shape, op["x"].type.shape),
    ops.permute: _unpermute,
    ops.join: lambda op, result: layouts.split_layout(result.layout, result.shape),
    ops.split: lambda op, result: layouts.join_layout(result.layout, result.shape),
    ops.reduce: _unreduce,
}


class _Resolver:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.builder = Builder(kernel)
        self.work = [
            (op, warps)
            for op, warps, _ in walk_with_warps(kernel)
            if any(map(_is_open, (*op.operands, *op.results, *(v for flow in op.declaration.flows(op) for v in flow))))
        ]
        self.changed = False

    def give(self, values: Any, layout: Any) -> None:
        if layout is not None and layouts.is_resolved(layout):
            for value in filter(_is_open, values):
                value.type = dataclasses.replace(value.type, layout=layout)
                self.changed = True

    def share(self, values: Any) -> None:
        known = (v.type.layout for v in values if isinstance(v.type, TensorType) and not _is_open(v))
        self.give(values, next(known, None))

    def spread(self, op: Op) -> None:
        for flow in op.declaration.flows(op):
            self.share(flow)
        if op.declaration.keeps_layout:
            self.share([*op.operands, *op.results])
        elif op.declaration in (ops.join, ops.reduce, ops.histogram):
            self.share(op.operands)
        if op.declaration in _BACKWARD and any(map(_is_open, op.operands)):
            for result in op.results:
                if isinstance(result.type, TensorType) and not _is_open(result):
                    self.give(op.operands, _BACKWARD[op.declaration](op, result.type))
        elif any(map(_is_open, op.results)) and op.declaration is not ops.warp_specialize:
            for result, type in zip(op.results, op.declaration.reinfer(self.builder, op)):
                self.give([result], getattr(type, "layout", None))

    def check(self, op: Op) -> None:
        for value in filter(_is_open, op.results):
            raise CompilationError(
                f"cannot infer the layout of {value.describe('this tensor')}",
                cause="nothing that it is computed from, or used with, has a layout",
                fix="give it one where it is made, or call `set_auto_layout` on it or on a value computed from it",
            )
        inferred = op.declaration.reinfer(self.builder, op)
        for source, destination in [*zip(map(Value, inferred), op.results), *op.declaration.flows(op)]:
            if isinstance(source.type, TensorType):
                checks.common_type("this op", source, destination)
                if op.regions:  # MLIR wants the very same type on both sides
                    source.type = destination.type

    def each(self, action: Callable[[Op], None], backward: bool = False) -> None:
        for op, num_warps in reversed(self.work) if backward else self.work:
            self.builder.num_warps = num_warps
            try:
                action(op)
            except Error as error:
                raise refusal(error, op.location) from None

    def settle(self) -> None:
        self.changed = True
        while self.changed:
            self.changed = False
            self.each(self.spread, backward=True)
            self.each(self.spread)

    def resolve(self) -> None:
        self.settle()
        # A tensor derived from a coalesced one forgets that, so in a kernel that asks for any, all accesses count.
        tensors = (value.type for op, _ in self.work for value in op.results if isinstance(value.type, TensorType))
        if any(isinstance(type.layout, layouts.CoalescedLayout) for type in tensors):
            facts = analyse_alignment(self.kernel)
            accesses = [(op["pointer"], warps) for op, warps in self.work if "pointer" in op.inputs and op.effects]
            # The largest goes first: a row of biases can follow its tile, but not the tile the row.
            for pointer, warps in sorted(accesses, key=lambda pair: -math.prod(getattr(pair[0].type, "shape", ()))):
                if _is_open(pointer):
                    self.give([pointer], _coalesced(pointer.type, facts[pointer], self.kernel, warps))
                    self.settle()
        self.each(self.check)


def _coalesced(type: TensorType, facts: Facts, kernel: Kernel, num_warps: int) -> layouts.BlockedLayout:
    """Neighbouring lanes take neighbouring vectors, as wide as the addresses allow."""
    order = sorted(range(type.rank), key=lambda dim: (-facts.dims[dim].contiguous, -dim))
    size, lanes = pointee_bytes(type), kernel.target.warp_size
    share = max(math.prod(type.shape) // (lanes * num_warps * kernel.options.num_ctas), 1)
    width = min(facts.vector(order[0], size), 16 // size, 1 << share.bit_length() - 1)
    slowest = [int(dim == order[-1]) for dim in range(type.rank)]
    blocks = [[step << bit for step in slowest] for bit in range(kernel.options.num_ctas.bit_length() - 1)]
    return coalesced(type.shape, order, width, lanes, num_warps, blocks)


def resolve_auto_layouts(kernel: Kernel) -> None:
    _Resolver(kernel).resolve()
