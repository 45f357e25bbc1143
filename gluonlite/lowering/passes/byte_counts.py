"""Refuses an `expect` whose constant byte count is not what its copies bring.

The check fires only where the kernel cannot be right. The simulator finds the rest.
"""

from __future__ import annotations

from collections.abc import Hashable

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Block, Kernel, Op, Value, ops
from gluonlite.ir.effects import Arrives, AsyncAccess
from gluonlite.lowering.passes.aliases import Aliases


def _identity(view: Value) -> Hashable:
    """Equal for views that are surely the same."""
    op = view.op
    return (_identity(op["source"]), op["index"]) if op is not None and op.declaration is ops.shared_index else view


def _check_block(block: Block, everything: list[Op], aliases: Aliases) -> None:
    """The plain case: an allocation's only arrival is one `expect`, and all its copies run just as often."""
    for expect in (op for op in block.ops if op.declaration is ops.mbarrier_expect):
        barrier, expected = expect["barrier"], expect["size_bytes"].constant
        users = [op for op in everything if aliases.owners(op.inputs.get("barrier")) & aliases.owners(barrier)]
        copies = [op for op in users if op.has(AsyncAccess)]
        arrivals = [op for op in users if op.has(Arrives)]
        alike = all(
            op in block.ops
            and op["predicate"] is expect["predicate"]
            and _identity(op["barrier"]) == _identity(barrier)
            for op in copies
        )
        filled = [op["destination"].type for op in copies]
        copied = sum(type.elements_per_block * type.element.itemsize for type in filled)
        if expected is not None and copies and alike and arrivals == [expect] and copied != expected:
            raise CompilationError(
                f"the mbarrier expects {expected} bytes, but its copies bring {copied}",
                cause="its phase would never end" if expected > copied else "its phase would end before the data is in",
                fix=f"expect {copied} bytes: the sum of each descriptor's `block_type.nbytes`",
                location=expect.location,
            )


def check_byte_counts(kernel: Kernel, aliases: Aliases) -> None:
    everything = [op for op in kernel.body.walk() if op.effects]
    for block in (kernel.body, *(region for op in kernel.body.walk() for region in op.regions)):
        _check_block(block, everything, aliases)
