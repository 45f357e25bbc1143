"""Every declared op has a rule, and LLVM can select what the elementwise rules emit. If not, it ends the process."""

import contextlib

import pytest

import gluonlite as gluon
import gluonlite.amd.lowering
import gluonlite.language.amd
import gluonlite.nvidia.lowering
from gluonlite.core import dtypes
from gluonlite.core.location import Location
from gluonlite.core.target import Options
from gluonlite.ir import Builder, Kernel, element_of, ops, signless
from gluonlite.ir.declare import DECLARATIONS
from gluonlite.layouts import BlockedLayout
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.timeline.markers import MARKERS

ELEMENTS = list(dict.fromkeys(map(signless, dtypes.NUMBERS)))


def test_every_op_has_a_rule():
    # A dot is replaced by other ops before lowering.
    lowered = {*lowers, ops.yield_, ops.condition, ops.dot}.union(
        *(vendor.rules for vendor in Hardware.__subclasses__())
    )
    assert [name for name, op in DECLARATIONS.items() if op not in lowered and op not in MARKERS] == []


def forms():
    """Each elementwise op, with each choice of its attributes."""
    for op in DECLARATIONS.values():
        if op.operand_names in (["x"], ["x", "y"], ["x", "y", "z"]) and op.keeps_layout and op.name[:3] != "gl.":
            predicates = {ops.cmpi: ops.INTEGER_PREDICATES, ops.cmpf: ops.FLOAT_PREDICATES}.get(op)
            yield from [(op, {"predicate": each}) for each in predicates] if predicates else [(op, {})]
    yield from ((op, {}) for op in (ops.umulhi, ops.div_rn, ops.sqrt_rn))
    for element in ELEMENTS:
        yield ops.cast, {"element": element}
        yield ops.cast, {"element": element, "signed": False, "rounding": "rtz"}


@pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")
@pytest.mark.parametrize("name", ["sm_80", "sm_90a", "gfx942"])
def test_every_elementwise_op_compiles_for_every_type(name):
    target = gluon.device_info(target=name).target
    b = Builder(Kernel("everything", target, Options(num_warps=1), Location("test.py", 1)))
    tile = {"shape": (2 * target.warp_size,), "layout": BlockedLayout([2], [target.warp_size], [1], [0])}
    scalars = {element: b.kernel.add_parameter("p", dtypes.pointer_type(element)) for element in ELEMENTS}
    index, made = ops.arange(b, start=0, **tile), set()
    pairs = {element: ops.add_pointer(b, ops.splat(b, base, **tile), index) for element, base in scalars.items()}
    for pointers, element in [
        *((scalars, each) for each in ELEMENTS),
        (pairs, dtypes.float16),
        (pairs, dtypes.bfloat16),
    ]:
        operands = [ops.load(b, pointers[element], None, None) for _ in "xyz"]
        for op, attributes in forms():
            with contextlib.suppress(gluon.CompilationError):  # not an op of this type
                result = op(b, *operands[: len(op.operand_names)], **attributes)
                ops.store(b, pointers[element_of(result.type)], result, None)
                made.add(op)
    assert made == {op for op, _ in forms()}
    compiler = gluon.backends.backends[{"cuda": "nvidia", "hip": "amd"}[target.backend]].compiler
    program = compiler.lower(b.kernel)
    assembly = compiler.emit(program)
    try:
        compiler.assembler_version()
    except gluon.ToolchainError as error:
        pytest.skip(error.summary)
    assert compiler.assemble(program, lambda: assembly, name, b.kernel.location).image
