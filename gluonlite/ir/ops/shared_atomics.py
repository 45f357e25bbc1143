"""Atomics on shared memory."""

from __future__ import annotations

from gluonlite.core import dtypes
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access, Effect
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.combine import check_gather
from gluonlite.ir.ops.memory import check_atomic
from gluonlite.ir.ops.shared import check_one_tile, is_remote
from gluonlite.ir.types import Type


def _effects(op: Op) -> tuple[Effect, ...]:
    remote = is_remote(op["destination"].type, op["indices"].type, True, op["axis"])
    return (Access("destination", writes=True, remote=remote),)


@declare("gl.shared_atomic", effects=_effects, keeps_layout=True)
def shared_atomic(
    b: Builder, destination: Value, value: Value, indices: Value, mask: Value | None, *, axis: int, kind: str
) -> Type:
    """Combines `value` with the elements that `shared_scatter` would overwrite, and returns what they were.

    `kind` is one of those of `atomic`, but not cas.
    """
    view = check_one_tile(destination)
    check_gather(view.shape, indices, axis)
    checks.expect_element(value, [view.element], "the values of this atomic")
    checks.expect_element(mask, [dtypes.int1], "the mask")
    checks.expect_choice(kind, ("add", "and", "or", "xor", "max", "min", "umax", "umin", "xchg"), "kind")
    check_atomic(kind, view.element)
    return checks.common_type("an atomic scatter", value, indices, mask)
