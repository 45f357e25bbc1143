import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import cluster, mbarrier


@gluon.jit
def signal(barrier):
    mbarrier.arrive(barrier, all_ctas=True)


@gluon.jit
def wait_then_mark(barrier, out):
    mbarrier.wait(barrier, 0)
    gl.store(out, 1)


@gluon.jit
def greet(out, BY_HAND: gl.constexpr):
    barrier = mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, 2)
    if BY_HAND:
        cluster.barrier(relaxed=True)
    gl.warp_specialize([(wait_then_mark, (barrier, out)), (signal, (barrier,))], [1])
    if BY_HAND:
        cluster.barrier(relaxed=True)


@pytest.mark.parametrize(("by_hand", "releases"), [(False, 2), (True, 0)])
def test_relaxed_barriers_take_the_place_of_the_compilers(device, by_hand, releases):
    out = device.put(np.zeros(1, np.int32))
    compiled = greet[(1,)](out, by_hand, num_ctas=2, target="sm_90a")
    assert device.get(out)[0] == 1
    assert compiled.asm["ptx"].count("barrier.cluster.arrive.aligned") == releases
