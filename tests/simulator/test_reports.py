"""A fault is reported in the words that the kernel's author uses."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier
from tests.support import reported

SWIZZLED = gl.NVMMASharedLayout(128, 16)
ROWS = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])


@gluon.aggregate
class Ring:
    full: gl.shared_memory_descriptor

    @gluon.jit
    def create():
        barriers = mbarrier.allocate_mbarrier(2)
        for stage in gl.static_range(2):
            mbarrier.init(barriers.index(stage), 1)
        return Ring(barriers)


@gluon.jit
def consume(ring):
    barrier = ring.full.index(1)
    mbarrier.wait(barrier, 0)


@gluon.jit
def produce(ring):
    mbarrier.arrive(ring.full.index(1))


def test_a_deadlock_names_the_mbarrier_by_its_holder_and_the_default_partition_by_its_function():
    @gluon.jit
    def kernel(inside: gl.constexpr):
        keys, values = Ring.create(), Ring.create()
        again = values
        gl.warp_specialize([(consume, (again if inside else keys,)), (produce, (keys,))], [1], [40])
        consume(values)

    with reported("deadlock", "mbarrier.wait", "mbarrier `values.full[1]`", "warps 0-3 (`consume`)"):
        kernel[(1,)](True)
    with reported("deadlock", "mbarrier.wait", "warps 0-3 (`kernel`)"):
        kernel[(1,)](False)


@gluon.jit
def multiply(tile, out):
    total = gl.zeros([64, 64], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
    total = hopper.warpgroup_mma_wait(0, [hopper.warpgroup_mma(tile, tile, total, is_async=True)])
    gl.store(out, gl.sum(gl.sum(total, 1), 0))


@gluon.jit
def overwrite(tile, out):
    tile.store(gl.zeros([64, 64], gl.float16, ROWS))


@pytest.mark.parametrize("functions", [(multiply, overwrite), (overwrite, multiply)], ids=["first", "second"])
def test_a_race_with_another_partitions_mma_advises_an_mbarrier(functions):
    @gluon.jit
    def kernel(out, first: gl.constexpr, second: gl.constexpr):
        tile = gl.allocate_shared_memory(gl.float16, [64, 64], SWIZZLED, gl.zeros([64, 64], gl.float16, ROWS))
        hopper.fence_async_shared()
        gl.warp_specialize([(first, (tile, out)), (second, (tile, out))], [4])

    with reported("race", "tile", "(`multiply`)", "(`overwrite`)") as caught:
        kernel[(1,)](np.zeros(1, np.float32), *functions)
    assert "mbarrier" in caught.value.fix and "warpgroup_mma_wait" not in caught.value.fix


@pytest.mark.parametrize("mistake", ["index", "add", "call", "join", "load", "lookup"])
def test_no_message_dumps_an_aggregate(mistake):
    @gluon.aggregate
    class Many:
        rings: gl.tuple

    @gluon.jit
    def kernel(flag, mistake: gl.constexpr):
        many = Many((Ring.create(),) * 50)
        if mistake == "index":
            [1, 2][many]
        elif mistake == "add":
            flag + many
        elif mistake == "call":
            many()
        elif mistake == "load":
            gl.load(flag, cache_modifier=many)
        elif mistake == "lookup":
            [1, 2].index(many)
        else:
            if flag > 0:
                many = flag
            gl.device_print("", many)

    with pytest.raises(gluon.CompilationError) as caught:
        kernel.warmup(5, mistake)
    assert len(str(caught.value)) < 1000
