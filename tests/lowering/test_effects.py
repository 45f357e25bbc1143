"""A new op gets its barriers and counts from its declared effects, whatever it calls its operands."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.ir import Builder, Value
from gluonlite.ir.declare import DECLARATIONS, declare
from gluonlite.ir.effects import Arrives, Releases
from gluonlite.language._builtin import builtin, emit
from gluonlite.language.nvidia.hopper import mbarrier
from gluonlite.nvidia.lowering.ptx import lowers, ptx
from gluonlite.nvidia.lowering.sync import barrier_address, leader
from tests.support import needs


@pytest.fixture
def commit():
    """An op that arrives exactly once, as Blackwell's tcgen05.commit does."""

    @declare("gl.commit", Arrives("mbar", by="leader"), Releases())
    def declaration(b: Builder, mbar: Value) -> None: ...

    @lowers(declaration)
    def _(cx, op):
        ptx(cx.code, "mbarrier.arrive.shared.b64 _, [{}]", barrier_address(cx, op["mbar"]), when=leader(cx))

    yield builtin(lambda mbar: emit(declaration, mbar.handle))
    del DECLARATIONS["gl.commit"], lowers[declaration]


def test_an_arrival_under_another_name_counts_once(device, commit):
    needs(device, "mbarrier")

    @gluon.jit
    def kernel(out):
        bar = mbarrier.allocate_mbarrier()
        mbarrier.init(bar, count=2)
        mbarrier.arrive(bar)
        commit(bar)
        mbarrier.wait(bar, 0)
        gl.store(out, 1)

    out = device.put(np.zeros(1, np.int32))
    kernel[(1,)](out)
    assert device.get(out)[0] == 1


def test_a_role_must_name_an_operand():
    with pytest.raises(TypeError, match="names 'barrier', which is none of its operands"):
        declare("gl.misspelt", Arrives("barrier", by="leader"))(lambda b, mbar: None)
