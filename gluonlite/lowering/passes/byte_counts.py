"""Refuses an `expect` whose constant byte count is not what its copies bring.

The check fires only where the kernel cannot be right. The simulator finds the rest.
"""

from __future__ import annotations

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Block, Kernel, Op
from gluonlite.ir.effects import Arrives, AsyncAccess
from gluonlite.lowering.passes.aliases import Aliases, identity


def _check(block: Block, expect: Op, arrival: Arrives, everything: list[Op], aliases: Aliases) -> None:
    """Checks the plain case, in which this is an allocation's only arrival and all its copies run just as often."""
    assert arrival.expects
    barrier, expected = expect[arrival.operand], expect[arrival.expects].constant

    def may_be_barrier(op: Op, operand: str | None) -> bool:
        return operand is not None and not aliases.owners(op[operand]).isdisjoint(aliases.owners(barrier))

    arrivals = [op for op in everything for effect in op.effects_of(Arrives) if may_be_barrier(op, effect.operand)]
    copies = [
        (op, copy) for op in everything for copy in op.effects_of(AsyncAccess) if may_be_barrier(op, copy.signals)
    ]
    alike = all(
        copy.writes
        and op in block.ops
        and op.conditions == expect.conditions
        and identity(op[copy.signals or ""]) == identity(barrier)
        for op, copy in copies
    )
    if expected is None or not copies or not alike or arrivals != [expect]:
        return
    filled = [op[copy.operand].type for op, copy in copies]
    copied = sum(type.elements_per_cta * type.element.itemsize for type in filled)
    if copied != expected:
        raise CompilationError(
            f"the mbarrier expects {expected} bytes, but its copies bring {copied}",
            cause="its phase would never end" if expected > copied else "its phase would end before the data is in",
            fix=f"expect {copied} bytes: the sum of each descriptor's `block_type.nbytes`",
            location=expect.location,
        )


def check_byte_counts(kernel: Kernel, aliases: Aliases) -> None:
    everything = [op for op in kernel.body.walk() if op.effects]
    for block in kernel.blocks():
        for op in block.ops:
            for arrival in op.effects_of(Arrives):
                if arrival.expects:
                    _check(block, op, arrival, everything, aliases)
