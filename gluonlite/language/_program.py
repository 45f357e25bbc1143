"""Where a program stands in the grid, its warps, and promises to the compiler."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite import ir
from gluonlite.core.dtypes import int1, int32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, builtin, emit, keeping_location, static, static_int, static_ints
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._structure import leaves, with_handles
from gluonlite.language._tensor import apply, convert, literal, tensor, to_tensor


@builtin
def program_id(axis: int) -> tensor:
    """This program's index along axis 0, 1 or 2 of the grid. A program is one block, or one cluster of them."""
    return apply(ops.program_id, int32, axis=static_int(axis, "`axis`"))


@builtin
def num_programs(axis: int) -> tensor:
    """The extent of the grid along axis 0, 1 or 2."""
    return apply(ops.num_programs, int32, axis=static_int(axis, "`axis`"))


@builtin
def num_warps() -> int:
    """How many warps run this code, as a constexpr: the partition's inside `warp_specialize`, else the kernel's."""
    return builder().num_warps


@builtin
def num_ctas() -> int:
    """How many blocks a cluster has, as a constexpr."""
    return builder().options.num_ctas


@builtin
def barrier(*, cluster: bool = False) -> None:
    """Waits for every thread of the partition, or with `cluster` of the whole cluster, and orders their memory."""
    emit(ops.cluster_barrier if static(cluster, "`cluster`") and num_ctas() > 1 else ops.barrier)


@builtin
def warp_specialize(
    functions_and_args: Sequence[Any], worker_num_warps: Sequence[int], worker_num_regs: Sequence[int] | None = None
) -> Any:
    """Runs several `(function, arguments)` pairs at once on different warps, and returns what the first returns.

    The first runs on the kernel's own warps. Each other is a worker with its own number of warps and, optionally,
    of registers per thread. Workers cannot take tensors: pass those through shared memory.
    """
    pairs = functions_and_args if is_sequence(functions_and_args) else ()
    if not pairs or not all(is_sequence(p) and len(p) == 2 and callable(p[0]) and is_sequence(p[1]) for p in pairs):
        raise CompilationError(
            "`warp_specialize` needs a list of (function, arguments) pairs",
            fix="write `[(main, (a, b)), (worker, (a,))]`; one argument needs the comma",
        )
    warps = static_ints(worker_num_warps, "`worker_num_warps`")
    attributes = {
        "names": [getattr(function, "__name__", "partition") for function, _ in pairs],
        "worker_warps": warps,
        "worker_registers": None if worker_num_regs is None else static_ints(worker_num_regs, "`worker_num_regs`"),
    }
    # The op checks the counts against the regions, so try it on empty ones before compiling for wrong counts.
    regions = [ir.Block() for _ in pairs]
    for region in regions:
        with builder().inside(region):
            emit(ops.yield_, [])
    with builder().inside(ir.Block()):
        emit(ops.warp_specialize, regions=regions, **attributes)
    returned = []
    for region, count, (function, arguments) in zip(regions, (num_warps(), *warps), pairs):
        region.ops.clear()
        with builder().inside(region, count):
            with keeping_location():
                returned.append(function(*arguments))
            emit(ops.yield_, leaves(returned[0]) if region is regions[0] else [])
    return with_handles(returned[0], emit(ops.warp_specialize, regions=regions, **attributes))


@builtin
def assume(cond: Any) -> None:
    """Promises that a condition is true, so that the compiler may simplify."""
    if not literal(cond):
        emit(ops.assume, convert(cond, int1))


@builtin
def expect_zero(x: Any, mask: Any) -> Any:
    """`x`, which the author expects to be zero, or too small to matter, where `mask` is true. Nothing is checked."""
    return x


def _hint(kind: str, input: Any, values: Any) -> Any:
    if literal(input) is not None:
        return input
    x = to_tensor(input)
    numbers = static_ints(values if is_sequence(values) else [values], f"the values of `{kind}`")
    return apply(ops.hint, x.dtype, x, kind=kind, values=numbers)


@builtin
def multiple_of(input: Any, values: Any) -> Any:
    """`input`, with a promise for each dimension: each run of consecutive values starts at a multiple of it."""
    return _hint("multiple_of", input, values)


@builtin
def max_contiguous(input: Any, values: Any) -> Any:
    """`input`, with a promise for each dimension: the values are consecutive in aligned runs of that length."""
    return _hint("max_contiguous", input, values)


@builtin
def max_constancy(input: Any, values: Any) -> Any:
    """`input`, with a promise for each dimension: the values are equal in aligned runs of that length."""
    return _hint("max_constancy", input, values)


HINTS = (multiple_of, max_contiguous, max_constancy)
"""As a statement of its own, `gl.multiple_of(x, 16)` applies to later uses of `x`."""
