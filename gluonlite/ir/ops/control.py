"""Loops, branches and warp specialisation. Conditions are scalars."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Effect, Synchronises
from gluonlite.ir.graph import Block, Op, Value
from gluonlite.ir.types import TensorType, Type

_Flows = Iterator[tuple[Value, Value]]


@declare("gl.yield")
def yield_(b: Builder, values: tuple[Value, ...]) -> None:
    """Ends a region."""


@declare("scf.condition")
def condition(b: Builder, condition: Value, values: tuple[Value, ...]) -> None:
    """Ends the first region of a `while_`. `values` go to the second region, or become the results."""
    checks.expect_scalar(condition, dtypes.int1, "the condition of a `while`")


def _for_flows(op: Op) -> _Flows:
    (body,) = op.regions
    for sources in (op["initial"], body.yielded):
        yield from zip(sources, body.arguments[1:])
        yield from zip(sources, op.results)


@declare("scf.for", flows=_for_flows)
def for_(
    b: Builder, start: Value, stop: Value, step: Value, initial: tuple[Value, ...], *, regions: Sequence[Block]
) -> list[Type]:
    """Counts up by the unsigned `step` while the signed index is below `stop`, and never wraps around.

    The region takes the index, then the carried values.
    """
    for bound in (start, stop, step):
        checks.expect_scalar(bound, regions[0].arguments[0].type, "a bound of this loop")
    return [value.type for value in initial]


def _while_flows(op: Op) -> _Flows:
    test, body = op.regions
    yield from zip(op["initial"], test.arguments)
    yield from zip(test.yielded, body.arguments)
    yield from zip(test.yielded, op.results)
    yield from zip(body.yielded, test.arguments)


@declare("scf.while", flows=_while_flows)
def while_(b: Builder, initial: tuple[Value, ...], *, regions: Sequence[Block]) -> list[Type]:
    """The regions are the test, which ends in `condition`, and the body."""
    return [value.type for value in regions[0].yielded]


def _result_flows(op: Op) -> _Flows:
    for region in op.regions:
        yield from zip(region.yielded, op.results)


@declare("scf.if", flows=_result_flows)
def if_(b: Builder, condition: Value, *, regions: Sequence[Block]) -> list[Type]:
    """There are always two regions."""
    checks.expect_scalar(condition, dtypes.int1, "the condition of an `if`")
    return [value.type for value in regions[0].yielded]


@declare("gl.placeholder")
def placeholder(b: Builder, *, type: Type) -> Type:
    """Gives a value that nothing reads. One arm of an `if` yields it for a result that only the other arm has."""
    return type


@declare("gl.warp_specialize", Effect(), Synchronises(), needs="warp_specialize", flows=_result_flows)
def warp_specialize(
    b: Builder,
    *,
    names: tuple[str, ...],
    worker_warps: tuple[int, ...],
    worker_registers: tuple[int, ...] | None,
    regions: Sequence[Block],
) -> list[Type]:
    """Runs the first region on the kernel's warps and each other on warps of its own, and waits for them all.

    Regions use outer values directly. The first yields the results; the others yield nothing. `names` has the name
    of each region's function.
    """
    if b.in_partition:
        raise CompilationError("warp_specialize cannot be nested", fix="give the outer call more workers")
    workers = len(regions) - 1
    for name, numbers in (("worker_num_warps", worker_warps), ("worker_num_regs", worker_registers)):
        if numbers is not None and (len(numbers) != workers or any(number < 1 for number in numbers)):
            raise CompilationError(
                f"{name} needs one positive number for each worker",
                cause=f"there are {workers} workers, and {name} is {list(numbers)}",
                fix="leave the first function, the default partition, out of the list",
            )
    checks.expect_power_of_two(worker_warps, "worker_num_warps")
    if b.num_warps % 4:
        raise CompilationError(
            "warp_specialize needs whole warpgroups", cause=f"num_warps is {b.num_warps}", fix="use a multiple of 4"
        )
    for name, region in zip(names[1:], regions[1:]):
        for value in region.captures():
            if isinstance(value.type, TensorType):
                raise CompilationError(
                    f"the worker {name} cannot take a tensor",
                    cause=f"{value.describe('an argument')} is in the registers of other warps",
                    fix="pass it through shared memory, or compute it in the worker",
                )
    return [value.type for value in regions[0].yielded]


def region_warps(op: Op, outer: int) -> list[int | None]:
    """Returns, for each region of `op`, how many warps run it if it is a partition, and otherwise None."""
    return [outer, *op["worker_warps"]] if op.declaration is warp_specialize else [None] * len(op.regions)
