"""Calls that change no value, but steer how ptxas allocates registers and orders instructions.

Hopper has *uniform* registers, with one value for a whole warp. The descriptors of an MMA must be in them, and counters
that are kept there leave the ordinary registers to the accumulators.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def uniform(value: Any) -> Any:
    """Shows the assembler that all lanes agree, so that what depends on the value can live in uniform registers."""
    return gl.inline_asm_elementwise("redux.sync.max.s32 $0, $1, -1;", "=r,r", [value], gl.int32, False, 1)


@gluon.jit
def reconverge() -> None:
    """Ends a branch in which lanes may have parted, as they do for a masked store or a TMA copy.

    Otherwise the assembler takes the whole loop around it for divergent, and keeps nothing in uniform registers.
    """
    gl.inline_asm_elementwise("bar.warp.sync -1; mov.b32 $0, 0;", "=r", [], gl.int32, False, 1)


@gluon.jit
def keep_in_order() -> None:
    """Emits an instruction that does nothing unless a profiler counts it, and across which ptxas moves no other."""
    gl.inline_asm_elementwise("pmevent 0; mov.b32 $0, 0;", "=r", [], gl.int32, False, 1)


@gluon.jit
def unhoisted(value: Any, counter: Any) -> Any:
    """Gives `value` as something that seems to change with a loop's `counter`, which is never negative.

    What is computed from it then stays inside the loop. Hoisted out, it would hold registers throughout, and spill.
    """
    return value + (counter >> 31)
