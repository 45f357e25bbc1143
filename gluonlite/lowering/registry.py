"""Which function lowers which op."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from gluonlite.ir import Op
from gluonlite.ir.declare import Declaration
from gluonlite.lowering.passes.allocation import Scratch

if TYPE_CHECKING:
    from gluonlite.lowering.context import Context
    from gluonlite.lowering.interface import Hardware

Emit = Callable[["Context", Op], Any]
Measure = Callable[["Hardware", Op], Scratch | None]


class Rule(NamedTuple):
    emit: Emit
    """Returns the result's registers, or a bare value for a scalar, or a list of those for several results."""
    scratch: Measure | None


class Rules(dict[Declaration, Rule]):
    def __call__(self, *declarations: Declaration, scratch: Measure | None = None) -> Callable[[Emit], Emit]:
        """Decorates the rule for these ops. `scratch` says how much shared memory it needs for one."""

        def register(emit: Emit) -> Emit:
            self.update(dict.fromkeys(declarations, Rule(emit, scratch)))
            return emit

        return register


lowers = Rules()
"""These are the rules for every vendor. A back end has a `Rules` of its own for the rest."""
