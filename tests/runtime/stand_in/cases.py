"""The tests that test_driver.py runs against libcuda.c."""

import ctypes
import gc
import re
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import tma
from gluonlite.nvidia import driver, hopper
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.runtime.support import add

LAYOUT = gl.NVMMASharedLayout(128, 16)


def variable(name, kind=ctypes.c_int):
    return kind.in_dll(ctypes.CDLL("libcuda.so.1"), name)


def last_launch(kernel):
    """What the driver was last given, with as many bytes of each parameter as the kernel's PTX declares."""
    read = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_uint64))(("last_launch", ctypes.CDLL("libcuda.so.1")))
    x, y, z, threads, shared, stream, dependent, device, parameters = read()[:9]
    declared = re.findall(
        r"\.param [^,)]*?\.[bsuf](\d+) [^,)\[]*(?:\[(\d+)\])?", kernel.asm["ptx"].split(".entry")[1].split(")")[0]
    )
    sizes = [int(bits) // 8 * int(count or 1) for bits, count in declared]
    addresses = (ctypes.c_void_p * len(sizes)).from_address(parameters)
    values = [ctypes.string_at(address, size) for address, size in zip(addresses, sizes)]
    return SimpleNamespace(
        grid=(x, y, z), threads=threads, shared=shared, stream=stream, dependent=dependent, device=device, values=values
    )


def address(array):
    return struct.pack("Q", gluon.array_view(array).address)


def zeros(count=256, dtype=np.float32, device=0):
    with driver._on(device):
        return gluon.to_device(np.zeros(count, dtype))


class Foreign:
    """Another framework's array."""

    def __init__(self, array, stream=None):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | {"stream": stream}


@gluon.jit
def anything(a, b=None, c=None, d=None, e: gl.bfloat16 = None):
    pass


def test_a_launch_reaches_the_driver_whole():
    x = zeros()
    launch = last_launch(anything[(5, 6, 7)](True, x[1:], (-3, 1, 2**40), 0.5, 1.0, num_warps=2, stream=99))
    assert (launch.grid, launch.threads, launch.stream, launch.dependent) == ((5, 6, 7), 64, 99, 0)
    assert launch.values == [
        b"\1",
        address(x[1:]),
        struct.pack("i", -3),
        struct.pack("q", 2**40),
        struct.pack("f", 0.5),
        b"\x80\x3f",
    ]


def test_clusters_and_dependent_launch():
    kernel = anything[(5, 6)](zeros(), num_ctas=2, launch_pdl=True)
    assert (last_launch(kernel).grid, last_launch(kernel).dependent) == ((10, 6, 1), 1)


def test_a_descriptor_becomes_a_tensor_map_then_its_shape_and_strides():
    x = zeros((9, 256), np.float16)[:, :200]
    tensor_map, *rest = last_launch(anything[(1,)](TensorDescriptor.from_tensor(x, [16, 128], LAYOUT, "nan"))).values
    assert tensor_map[:8] == address(x)
    assert struct.unpack_from("9I", tensor_map, 8) == (6, 3, 1, 200, 0, 64, 9, 512, 16)
    assert struct.unpack("iiqq", b"".join(rest)) == (9, 200, 256, 1)


def test_a_launch_goes_to_the_device_of_its_arrays_and_leaves_the_current_one():
    near, far = zeros(device=0), zeros(device=1)
    with driver._on(0):
        for array, number, target in [(far, 1, "sm_89"), (near, 0, "sm_90a"), (Foreign(far), 1, "sm_89")] * 2:
            kernel = anything[(1,)](array)
            assert (last_launch(kernel).device, kernel.metadata.target.name) == (number, target)
            assert gluon.runtime.driver.active.get_current_device() == 0


def test_a_launch_with_no_arrays_follows_the_current_device():
    for number in (0, 1, 0):
        with driver._on(number):
            assert last_launch(anything[(1,)](5)).device == number


def test_an_older_target_is_assembled_for_the_chip_that_is_present():
    for number, chip in [(0, b"sm_90"), (1, b"sm_120")]:
        assert b"-arch " + chip in gluon.jit(anything.fn)[(1,)](zeros(device=number), target="sm_80").asm["cubin"]
    with pytest.raises(gluon.LaunchError, match="Later cannot run kernels for sm_90a"):
        anything[(1,)](zeros(device=1), target="sm_90a")


def test_arrays_in_different_places_are_named():
    with pytest.raises(gluon.LaunchError, match="`c` is on the host, but `a` is on cuda:0"):
        anything[(1,)](zeros(), zeros(), (3, np.zeros(1)))
    with pytest.raises(gluon.LaunchError, match="`b` is on cuda:1, but `a` is on cuda:0"):
        anything[(1,)](zeros(), zeros(device=1))


def test_the_first_arrays_stream_is_used_after_waiting_for_the_others():
    first, second = Foreign(zeros(), stream=40), Foreign(zeros(), stream=50)
    for other, waits in [(first, 0), (second, 1)]:
        gc.collect()
        before = variable("waits").value
        assert last_launch(anything[(1,)](first, other)).stream == 40
        assert variable("waits").value - before == waits


def test_a_driver_error_is_an_exception(monkeypatch):
    x = zeros()
    monkeypatch.setattr(variable("launch_error"), "value", 700)
    with pytest.raises(
        gluon.DriverError, match=r"cases.py:\d+.*launching anything failed with CUDA_ERROR_ILLEGAL_ADDRESS"
    ):
        anything[(1,)](x)
    with pytest.raises(gluon.DriverError, match="OUT_OF_MEMORY"):
        gluon.empty(2**40, like=x)


def test_threads_do_not_see_each_others_arguments():
    x = zeros()

    def launch_many(value):
        return {last_launch(anything[(value,)](x, value)).values[1] for _ in range(500)}

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch_many, range(2, 6))) == [{struct.pack("i", value)} for value in range(2, 6)]
    sys.setswitchinterval(5e-3)


def test_100000_launches_leak_nothing():
    rows = zeros((6000, 64), np.float16)
    views = [rows[first:] for first in range(5000)]

    def launch(turns):
        for turn in turns:
            anything[(1,)](rows, turn, TensorDescriptor.from_tensor(views[turn % 5000], [8, 64], LAYOUT))
        assert len(hopper._recent) < len(views)
        hopper._recent.clear()  # How full that cache is varies.
        gc.collect()
        return sys.getallocatedblocks(), variable("live_blocks").value, variable("launches").value

    objects, blocks, launches = np.subtract(*[launch(range(10_000)), launch(range(10_000, 110_000))][::-1])
    assert (blocks, launches) == (0, 100_000)
    assert objects < 100


def test_memory_is_freed_with_its_last_view():
    gc.collect()
    before = variable("live_blocks").value
    view = zeros()[4:].T
    assert variable("live_blocks").value == before + 1
    del view
    assert variable("live_blocks").value == before


def test_scratch_comes_from_the_allocator(request):
    @gluon.jit
    def describes(x):
        tile = gl.allocate_shared_memory(gl.float16, [8, 64], LAYOUT)
        tma.async_copy_shared_to_global(tma.make_tensor_descriptor(x, [8, 64], [64, 1], [8, 64], LAYOUT), [0, 0], tile)
        tma.store_wait(0)

    x, given, requests = zeros(512, np.float16), zeros(4096, np.uint8), []
    assert last_launch(describes[(1,)](x)).values[1] not in (bytes(8), address(x))
    request.addfinalizer(lambda: gluon.set_allocator(None))
    gluon.set_allocator(lambda *request: requests.append(request) or given)
    kernel = describes[(2, 3)](x, stream=8)
    assert requests == [(6 * kernel.metadata.global_scratch_size, 128, 8)]
    assert last_launch(kernel).values[1] == address(given)
    with pytest.raises(gluon.LaunchError, match="it gave 4096 bytes"):
        describes[(1000,)](x)


@pytest.mark.parametrize("slow_warps", [1, 2])
def test_autotune_keeps_the_fastest_on_disk(cache_dir, slow_warps):
    def launches_to_run(n):
        configs = [gluon.Config({"BLOCK": 128}, num_warps=warps) for warps in (1, 2)]
        tuned, before = gluon.autotune(configs, key=["n"], warmup=1, rep=1)(add), variable("launches").value
        assert tuned[(1,)](x, x, x, n).metadata.num_warps == 3 - slow_warps
        return variable("launches").value - before

    x = zeros()
    variable("slow_threads", ctypes.c_uint64).value = 32 * slow_warps
    assert [launches_to_run(n) == 1 for n in (7, 7, 9)] == [False, True, False]
    assert variable("live_events").value == 0


def test_autotune_resets_and_restores_arrays(cache_dir):
    def scribble(arguments, exception):
        for array in (kept, cleared):
            assert gluon.to_host(array)[0] == (array is kept)
            ctypes.memset(gluon.array_view(array).address, 7, 1)

    kept, cleared = gluon.to_device(np.ones(4, np.uint8)), gluon.to_device(np.ones(4, np.uint8))
    configs = [gluon.Config({}, num_warps=warps) for warps in (1, 2)]
    settings = {"reset_to_zero": ["b"], "restore_value": ["a"], "post_hook": scribble, "warmup": 1, "rep": 1}
    gluon.autotune(configs, key=[], **settings)(anything)[(1,)](kept, cleared[::2])
    assert (gluon.to_host(kept).tolist(), gluon.to_host(cleared).tolist()) == ([1, 1, 1, 1], [0, 1, 0, 1])


def test_do_bench_reads_the_devices_clock():
    x = zeros()
    variable("slow_threads", ctypes.c_uint64).value = 128
    assert gluon.testing.do_bench(lambda: anything[(1,)](x), warmup=1, rep=1) == 5
