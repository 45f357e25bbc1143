"""The order of the passes over the tile IR. `function.py` then turns the result into LLVM IR."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from gluonlite.ir import Kernel, mlir
from gluonlite.layouts import LayoutReport
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.allocation import allocate
from gluonlite.lowering.passes.arrivals import plan_arrivals
from gluonlite.lowering.passes.auto_layouts import resolve_auto_layouts
from gluonlite.lowering.passes.barriers import place_barriers
from gluonlite.lowering.passes.byte_counts import check_byte_counts
from gluonlite.lowering.passes.carried_buffers import check_carried_buffers
from gluonlite.lowering.passes.commits import committed_barriers
from gluonlite.lowering.passes.dead_code import remove_dead_code
from gluonlite.lowering.passes.in_flight import InFlight
from gluonlite.lowering.passes.memory_plan import MemoryPlan
from gluonlite.lowering.passes.per_cta import find_per_cta
from gluonlite.lowering.timeline.markers import take_markers

if TYPE_CHECKING:
    from gluonlite.lowering.interface import Hardware


def run_passes(hardware: Hardware) -> MemoryPlan:
    """Runs every pass over `hardware.kernel`, which is changed on the way, and returns what they decided."""
    kernel = hardware.kernel

    # The kernel takes its final form.
    hardware.markers = take_markers(kernel)
    remove_dead_code(kernel.body)
    resolve_auto_layouts(kernel)
    hardware.rewrite_kernel()

    # Three analyses follow values through it, and two checks refuse what cannot work.
    aliases = Aliases(kernel)
    in_flight = InFlight(kernel)
    hardware.per_cta = find_per_cta(kernel, aliases)
    check_carried_buffers(kernel, aliases)
    check_byte_counts(kernel, aliases)

    # Buffers get their addresses. Barriers come last, because buffers that share bytes need them too.
    arrivals = plan_arrivals(kernel, aliases)
    scratch = {op: wanted for op in kernel.body.walk() if (wanted := hardware.scratch_of(op))}
    buffers = allocate(kernel, aliases, in_flight, hardware.per_cta, scratch)
    buffers |= {op: replace(buffers[op], arrival_scale=scale) for op, scale in arrivals.scale.items()}
    memory = MemoryPlan(
        aliases, in_flight, hardware.per_cta, arrivals, scratch, buffers, committed_barriers(kernel, aliases)
    )
    place_barriers(kernel, memory)
    return memory


def prepare(kernel: Kernel) -> tuple[str, LayoutReport]:
    """Returns the kernel as verified MLIR, and the account of its layouts.

    The first two passes run early, since the text must state every layout.
    """
    remove_dead_code(kernel.body)
    report = resolve_auto_layouts(kernel)
    return mlir.to_text(kernel), report
