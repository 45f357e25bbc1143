"""Warp specialisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite import ir
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, builtin, emit, keeping_location, static_ints
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._program import num_warps
from gluonlite.language._structure import leaves, with_handles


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
