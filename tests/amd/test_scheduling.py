"""Priorities, scheduling barriers, ping-pong loops and occupancy."""

import re

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.amd import hint, warp_pipeline_stage
from gluonlite.simulator import profile
from tests.amd.support import ROW, count, reported
from tests.language.support import check
from tests.support import integers


@gluon.jit
def ping_pong(x, out, steps, APART: gl.constexpr):
    """Sums rows that change warps on their way through shared memory, less each row's own sum."""
    first: gl.constexpr = gl.BlockedLayout([2], [64], [gl.num_warps()], [0])
    second: gl.constexpr = gl.BlockedLayout([1], [64], [gl.num_warps()], [0])
    row = gl.allocate_shared_memory(gl.float32, [1024], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    total = gl.zeros([1024], gl.float32, second)
    for step in range(steps):
        with warp_pipeline_stage("store", priority=1):
            row.store(gl.load(x + step * 1024 + gl.arange(0, 1024, first)))
        if APART:
            with warp_pipeline_stage():
                pass
        with warp_pipeline_stage("load", priority=3):
            values = row.load(second)
        with warp_pipeline_stage("add"):
            total += values - gl.sum(values)
    gl.store(out + gl.arange(0, 1024, second), total)


@pytest.mark.parametrize(("warps", "steps", "apart"), [(8, 3, True), (8, 0, True), (4, 3, False)])
def test_stages_keep_the_result(device, warps, steps, apart):
    x, out = integers(3, 1024, dtype=np.float32), device.put(np.ones(1024, np.float32))
    with profile() as counts:
        kernel = ping_pong[(1,)](device.put(x), out, steps, apart, num_warps=warps)
    np.testing.assert_array_equal(device.get(out), x[:steps].sum(0) - x[:steps].sum())
    assert set(re.findall(r"s_setprio (\d)", kernel.asm["amdgcn"])) == {"0", "1", "3"}
    # Staggered warps pass one barrier more, and the sum's barrier twice.
    assert device.is_gpu or counts.total.barriers == warps * (1 + 6 * steps if warps == 8 else 4 * steps)


def test_neighbouring_stages_that_share_memory_are_reported(device):
    with reported("race|uninitialized", "row.load", gluon.KernelFault):
        ping_pong[(1,)](integers(3, 1024, dtype=np.float32), np.zeros(1024, np.float32), 3, False, num_warps=8)


def test_sched_barrier_holds_instructions_in_place(device):
    @gluon.jit
    def ordered(x, out, ALLOW: gl.constexpr):
        index = gl.arange(0, 1024, ROW)
        first = gl.exp2(gl.load(x + index))
        hint.sched_barrier(ALLOW)
        gl.store(out + index, first + gl.load(x + 1024 + index))

    def order(allow):
        assembly = ordered.warmup(gl.float32, gl.float32, allow, grid=(1,), target=device.target).asm["amdgcn"]
        return list(re.findall(r"global_load|v_exp", assembly))[:2]

    assert order(None) == ["global_load", "v_exp"]
    assert order(("vmem", "valu", "salu", "trans")) == ["global_load", "global_load"]
    with reported("`allow` cannot be 'vector'", "sched_barrier"):
        order("vector")


def test_slice_takes_registers(device):
    x = integers(2048, dtype=np.float32)
    check(device, lambda x: gl.amd.slice(x, [1024], [1024]), [x], x[1024:], ROW)


@gluon.jit
def hungry(x):
    pointers = x + gl.arange(0, 32768, ROW)
    values = gl.load(pointers)
    gl.store(pointers, values - gl.max(values))


def test_waves_per_eu_limits_registers(linker):
    free, limited = (hungry.warmup(gl.float32, grid=(1,), target="gfx942", waves_per_eu=waves) for waves in (0, 8))
    assert (free.n_spills, free.resources["occupancy"]) == (0, 512 // (-(-free.n_regs // 8) * 8))
    assert free.n_regs > 128
    with pytest.warns(gluon.PerformanceWarning, match="spills"):
        assert limited.n_regs <= 64 < limited.n_spills
    assert limited.resources["occupancy"] == 8
    assert count(limited, "scratch_store") > 0


def test_shared_memory_limits_occupancy(linker):
    @gluon.jit
    def large(x):
        index = gl.arange(0, 1024, ROW)
        rows = gl.allocate_shared_memory(gl.float32, [12, 1024], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        rows.index(0).store(gl.load(x + index))

    with pytest.warns(gluon.PerformanceWarning, match="waves_per_eu is 2, but only 1 fit"):
        assert large.warmup(gl.float32, grid=(1,), target="gfx942", waves_per_eu=2).resources["occupancy"] == 1
    assert large.warmup(gl.float32, grid=(1,), target="gfx950").resources["occupancy"] == 3


@pytest.mark.parametrize(
    "options", [{"maxnreg": 64}, {"launch_pdl": True}, {"waves_per_eu": 9}, {"num_ctas": 2}], ids=str
)
def test_an_option_that_the_chips_lack_is_refused(options):
    with pytest.raises(gluon.Error, match=next(iter(options))):
        hungry.warmup(gl.float32, grid=(1,), target="gfx942", **options)
