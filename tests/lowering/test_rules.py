"""Every declared op can be lowered."""

import gluonlite.amd.lowering
import gluonlite.language.amd
import gluonlite.nvidia.lowering  # noqa: F401  (these declare and register)
from gluonlite.ir import ops
from gluonlite.ir.declare import DECLARATIONS
from gluonlite.lowering.hardware import Hardware
from gluonlite.lowering.registry import lowers


def test_every_op_has_a_rule():
    lowered = {*lowers, ops.yield_, ops.condition}.union(*(vendor.rules for vendor in Hardware.__subclasses__()))
    assert [name for name, op in DECLARATIONS.items() if op not in lowered] == []
