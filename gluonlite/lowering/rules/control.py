"""Loops, branches and barriers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir as llvm

from gluonlite.ir import Block, BufferType, DescriptorType, Op, element_of, ops
from gluonlite.lowering.context import Context, Registers, keys_of
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import GENERIC, I32, llvm_type
from gluonlite.lowering.registry import lowers


def _run(cx: Context, region: Block, arguments: Sequence[Registers] = ()) -> list[llvm.Value]:
    cx.run(region, arguments)
    return cx.flatten(region.yielded)


@lowers(ops.if_)
def _if(cx: Context, op: Op) -> list[Registers]:
    then, otherwise = op.regions
    merged = cx.code.choose(cx.scalar(op["condition"]), lambda: _run(cx, then), lambda: _run(cx, otherwise))
    return cx.unflatten(op.results, merged)


def _enter_loop(cx: Context, initial: Sequence[llvm.Value]) -> list[llvm.Value]:
    """Starts the head of a loop, and returns a phi for each value that the loop carries."""
    head, before = cx.code.new_block(), cx.code.block
    cx.code.branch(head)
    cx.code.start(head)
    return cx.code.join((initial, before))


def _finish_loop(
    cx: Context, head: llvm.Block, phis: Sequence[llvm.Value], goes_on: llvm.Value, body: Callable[[], list[llvm.Value]]
) -> None:
    """Runs `body`, which returns the next value of each phi, and goes back to `head`, as long as `goes_on` holds."""
    code = cx.code
    inside, after = code.new_block(), code.new_block()
    code.cbranch(goes_on, inside, after)
    code.start(inside)
    with code.scope():
        following = body()
    for phi, value in zip(phis, following, strict=True):
        phi.add_incoming(value, code.block)
    code.branch(head)
    code.start(after)


@lowers(ops.while_)
def _while(cx: Context, op: Op) -> list[Registers]:
    test, body = op.regions
    phis = _enter_loop(cx, cx.flatten(op["initial"]))
    head = cx.code.block
    cx.run(test, cx.unflatten(op["initial"], phis))
    results = [cx[value] for value in test.yielded]
    _finish_loop(cx, head, phis, cx.scalar(test.ops[-1]["condition"]), lambda: _run(cx, body, results))
    return results


def _may_overflow(op: Op) -> bool:
    """Says whether adding the step to an index below the stop might pass the largest integer."""
    stop, step, largest = op["stop"].constant, op["step"].constant, (1 << op["stop"].type.int_bitwidth - 1) - 1
    return step != 1 and (stop is None or step is None or step < 0 or stop - 1 + step > largest)


def _last_step_limit(code: LlvmBuilder, stop: llvm.Value, step: llvm.Value) -> llvm.Value:
    """Returns `stop - step` for a step taken as unsigned, or the lowest integer if the difference is lower still."""
    lowest = code.constant(stop.type, -1 << stop.type.width - 1)
    fits = code.op("icmp_unsigned", "<=", step, code.op("xor", stop, lowest))
    return code.either(fits, code.op("sub", stop, step), lowest)


@lowers(ops.placeholder)
def _placeholder(cx: Context, op: Op) -> Registers:
    type = op.result.type
    if isinstance(type, BufferType | DescriptorType):
        register_type = I32 if isinstance(type, BufferType) else GENERIC
    else:
        register_type = llvm_type(element_of(type))
    return dict.fromkeys(keys_of(type), cx.code.constant(register_type, None))


@lowers(ops.for_)
def _for(cx: Context, op: Op) -> list[Registers]:
    """Where `index + step` might wrap around, the loop asks beforehand whether `index < stop - step`."""
    code, (start, stop, step) = cx.code, (cx.scalar(op[name]) for name in ("start", "stop", "step"))
    limit = _last_step_limit(code, stop, step) if _may_overflow(op) else None
    counters = [start] if limit is None else [start, code.op("icmp_signed", "<", start, stop)]
    phis = _enter_loop(cx, [*counters, *cx.flatten(op["initial"])])
    head, index, carried = code.block, phis[0], cx.unflatten(op["initial"], phis[len(counters) :])

    def body() -> list[llvm.Value]:
        following = _run(cx, op.regions[0], [{0: index}, *carried])
        if limit is None:
            return [code.op("add", index, step, flags=("nsw",)), *following]
        return [code.op("add", index, step), code.op("icmp_signed", "<", index, limit), *following]

    _finish_loop(cx, head, phis, code.op("icmp_signed", "<", index, stop) if limit is None else phis[1], body)
    return carried


@lowers(ops.barrier, ops.placed_barrier)
def _barrier(cx: Context, op: Op) -> None:
    cx.barrier()


@lowers(ops.cluster_barrier)
def _cluster_barrier(cx: Context, op: Op) -> None:
    cx.hardware.cluster_barrier(cx, op["relaxed"])
