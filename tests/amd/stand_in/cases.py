"""The tests that test_driver.py runs against libamdhip64.c."""

import ctypes
import gc
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.amd import driver
from gluonlite.core import arrays
from gluonlite.kernels import matmul
from tests.runtime.support import add

DRIVER = gluon.backends.backends["amd"].driver


def variable(name, kind=ctypes.c_int):
    return kind.in_dll(driver._hip(), name)


def last_launch():
    *grid, threads, shared, stream, device, size, segment = struct.unpack(
        "8Q512s", variable("last_launch", ctypes.c_char * 576).raw
    )
    return SimpleNamespace(
        grid=grid, threads=threads, shared=shared, stream=stream, device=device, segment=segment[:size]
    )


def zeros(shape=256, dtype=np.float32, device=0):
    with driver._on(device):
        return gluon.to_device(np.zeros(shape, dtype))


def test_devices():
    described = [(x.name, x.target.name, x.multiprocessors, x.shared_bytes) for x in DRIVER.devices()]
    assert described == [("Stand-in 0", "gfx942", 304, 65536), ("Stand-in 1", "gfx950", 256, 163840)]
    assert gluon.runtime.driver.active.get_current_target().arch == "gfx942"


def test_arguments_land_where_the_metadata_says():
    @gluon.jit
    def mixed(flag, x, small: gl.int16, wide, half: gl.float16, double: gl.float64, pair, SKIPPED: gl.constexpr):
        gl.store(x, flag + small + wide + half + double + pair[0] + pair[1] + gl.num_programs(1))

    x = zeros()
    mixed[(3, 4, 5)](True, x, -2, 2**40, 1.5, 0.1, (7, 2.5), 9, num_warps=2)
    launch = last_launch()
    assert launch.segment == struct.pack("?Phqedif", True, gluon.array_view(x).address, -2, 2**40, 1.5, 0.1, 7, 2.5)
    assert (launch.grid, launch.threads, launch.stream) == ([3, 4, 5], 128, 0)


def test_a_kernel_runs_on_its_arrays_device_with_that_chips_code():
    x = zeros((512, 512), np.float16, device=1)
    with gluon.record_launches() as kernels:
        matmul(x, x)
    assert kernels[-1].metadata.target.name == "gfx950"
    assert (last_launch().device, last_launch().shared) == (1, kernels[-1].metadata.shared)
    assert DRIVER.current_device() == 0
    assert DRIVER.device_of(gluon.array_view(x).address) == 1


def test_another_chips_target_is_refused():
    with pytest.raises(gluon.LaunchError, match="cannot run kernels for gfx950"):
        add[(1,)](zeros(), zeros(), zeros(), 256, target="gfx950")


def test_a_launch_goes_on_torchs_stream(monkeypatch):
    x = zeros()
    cuda, nn = SimpleNamespace(is_initialized=lambda: True), SimpleNamespace(Parameter=None)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda, nn=nn, Tensor=None))
    monkeypatch.setattr(arrays, "torch_stream", lambda number: lambda: 2**40 + 64)
    gluon.jit(add.fn)[(1,)](x, x, x, 256)
    assert last_launch().stream == 2**40 + 64


def test_too_many_threads_along_an_axis_are_refused():
    with pytest.raises(gluon.LaunchError, match=r"below 2\*\*32"):
        add[(2**24,)](zeros(), zeros(), zeros(), 256)


def test_memory_goes_both_ways_and_is_freed():
    gc.collect()
    before, values = variable("live_allocations").value, np.arange(100.0)
    x = gluon.to_device(values)
    DRIVER.clear(0, gluon.array_view(x).address, 80, 0)
    np.testing.assert_array_equal(gluon.to_host(x), np.where(values < 10, 0, values))
    assert variable("live_allocations").value > before
    del x
    assert variable("live_allocations").value == before


def test_events_are_timed_and_released():
    assert DRIVER.elapsed_ms(0, DRIVER.record_event(0, 0), DRIVER.record_event(0, 0)) == 1
    assert variable("live_events").value == 0


def test_errors_have_hips_name_and_are_not_left_for_others():
    with pytest.raises(gluon.DriverError, match="hipMalloc failed with hipErrorOutOfMemory"):
        DRIVER.allocate(0, 2**40)
    assert variable("sticky_error").value == 0
    variable("pending_error").value = 700
    with pytest.raises(gluon.DriverError, match=r"(?s)hipErrorIllegalAddress.*on host arrays"):
        DRIVER.synchronize(0)
    variable("pending_error").value = 0


def test_a_cooperative_launch_has_a_function_of_its_own():
    x = zeros()
    for count, cooperative in [(0, False), (1, True)]:
        add[(3,)](x, x, x, 7, launch_cooperative_grid=cooperative, stream=2**40)
        assert (variable("cooperative_launches").value, last_launch().grid, last_launch().stream) == (
            count,
            [3, 1, 1],
            2**40,
        )
