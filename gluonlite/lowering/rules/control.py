"""Loops, branches and barriers."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.ir import Block, Op, ops
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.registry import lowers


def _run(cx: Context, region: Block, arguments: Sequence[Registers] = ()) -> list[llvm.Value]:
    cx.run(region, arguments)
    return cx.flatten(region.yielded)


@lowers(ops.if_)
def _if(cx: Context, op: Op) -> list[Registers]:
    then, otherwise = op.regions
    merged = cx.code.choose(cx.scalar(op["condition"]), lambda: _run(cx, then), lambda: _run(cx, otherwise))
    return cx.unflatten(op.results, merged)


@lowers(ops.for_, ops.while_)
def _loop(cx: Context, op: Op) -> list[Registers]:
    code, counted = cx.code, op.declaration is ops.for_
    initial = [op["start"], *op["initial"]] if counted else op["initial"]
    head, body, after = code.new_block(), code.new_block(), code.new_block()
    entry = cx.flatten(initial), code.block
    code.branch(head)
    code.start(head)
    phis = code.join(entry)
    carried = cx.unflatten(initial, phis)
    if counted:
        condition, results = code.op("icmp_signed", "<", phis[0], cx.scalar(op["stop"])), carried[1:]
    else:
        test = op.regions[0]
        cx.run(test, carried)
        condition, results = cx.scalar(test.ops[-1]["condition"]), [cx[value] for value in test.yielded]
    code.cbranch(condition, body, after)
    code.start(body)
    with code.scope():
        following = _run(cx, op.regions[-1], carried if counted else results)
        if counted:
            following.insert(0, code.op("add", phis[0], cx.scalar(op["step"]), flags=("nsw",)))
    for phi, value in zip(phis, following):
        phi.add_incoming(value, code.block)
    code.branch(head)
    code.start(after)
    return results


@lowers(ops.barrier, ops.placed_barrier)
def _barrier(cx: Context, op: Op) -> None:
    cx.barrier()
