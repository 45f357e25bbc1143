"""The tests that test_driver.py runs against libcuda.c."""

import ctypes
import dataclasses
import gc
import re
import struct
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.core import dlpack
from gluonlite.language.nvidia.hopper import tma
from gluonlite.nvidia import driver
from gluonlite.nvidia.hopper import TensorDescriptor
from gluonlite.runtime import devices
from gluonlite.runtime.timeline.recording import instrumented
from tests.runtime.stand_in.support import (
    LAYOUT,
    Foreign,
    address,
    anything,
    check_planned_call,
    check_shortcuts,
    last_launch,
    variable,
    zeros,
)
from tests.runtime.support import add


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
        for array, number, target in [(far, 1, "sm_120a"), (near, 0, "sm_90a"), (Foreign(far), 1, "sm_120a")] * 2:
            kernel = anything[(1,)](array)
            assert (last_launch(kernel).device, kernel.metadata.target.name) == (number, target)
            assert gluon.runtime.driver.active.get_current_device() == 0


def test_a_new_thread_makes_no_call_that_the_driver_refuses():
    def launch():
        for _ in range(3):
            anything[(1,)](TensorDescriptor.from_tensor(zeros((11, 64), np.float16), [8, 64], LAYOUT))

    before = variable("refusals").value
    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch).result()
    assert variable("refusals").value == before


def test_a_launch_on_another_device_does_not_become_a_new_threads_default():
    def launch():
        anything[(1,)](zeros(device=1))
        return gluon.runtime.driver.active.get_current_device()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(launch).result() == 0


def test_a_launch_with_no_arrays_follows_the_current_device():
    for number in (0, 1, 0):
        with driver._on(number):
            assert last_launch(anything[(1,)](5)).device == number


def test_an_older_target_is_assembled_for_the_chip_that_is_present():
    for number, chip in [(0, b"sm_90"), (1, b"sm_120")]:
        assert b"-arch " + chip in gluon.jit(anything.fn)[(1,)](zeros(device=number), target="sm_80").asm["cubin"]
    with pytest.raises(gluon.LaunchError, match="Later cannot run kernels for sm_90a"):
        anything[(1,)](zeros(device=1), target="sm_90a")


@pytest.fixture
def arch(request):
    """Makes the later card one of this compute capability."""

    def become(capability):
        variable("later_arch").value = capability
        devices._devices_or_reason.cache_clear()
        devices.gpu_at.cache_clear()
        return capability

    yield become(request.param)
    become(120)


@pytest.mark.parametrize(
    ("arch", "own"), [(100, "sm_100a"), (103, "sm_103a"), (120, "sm_120a"), (121, "sm_89")], indirect=["arch"]
)
def test_a_blackwell_card_gets_its_own_target_and_still_runs_the_older_ones(arch, own):
    x, kernel = zeros(device=1), gluon.jit(anything.fn)
    for asked in (None, "sm_89"):
        compiled = kernel[(1,)](x, target=asked)
        chip = own if asked is None and own.endswith("a") else f"sm_{arch}"
        assert compiled.metadata.target.name == (asked or own) and f"-arch {chip} ".encode() in compiled.asm["cubin"]
    assert re.search(rf"CTA slots +{32 if arch < 120 else 24}", kernel[(1,)](x).report())
    with driver._on(1):
        assert gl.target_info.cuda_capability_geq(10) == own.endswith("a")
    for other in {"sm_90a", "sm_100a", "sm_103a", "sm_120a"} - {own}:
        with pytest.raises(gluon.LaunchError, match=f"cannot run kernels for {other}"):
            kernel[(1,)](x, target=other)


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


def test_30000_launches_leak_nothing():
    rows = zeros((6000, 64), np.float16)
    views = [rows[first : first + 8] for first in range(5000)]

    def launch(turns):
        for turn in turns:
            anything[(1,)](rows, turn, TensorDescriptor.from_tensor(views[turn % 5000], [8, 64], LAYOUT))
        gc.collect()
        return sys.getallocatedblocks(), variable("live_blocks").value, variable("launches").value

    objects, blocks, launches = np.subtract(*[launch(range(10_000)), launch(range(10_000, 40_000))][::-1])
    assert (blocks, launches) == (0, 30_000)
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


@pytest.mark.parametrize("setting", ["restore_value", "reset_to_zero"])
def test_autotune_resets_whatever_arrays_an_argument_holds(cache_dir, setting):
    def scribble(arguments, exception):
        for array in touched:
            ctypes.memset(gluon.array_view(array).address, 7, 1)

    configs = [gluon.Config({}, num_warps=warps) for warps in (1, 2)]
    tuned = gluon.autotune(configs, key=[], post_hook=scribble, warmup=0, rep=0, **{setting: ["b", "c"]})(anything)
    x, y = zeros(16, np.uint8), zeros((8, 64), np.float16)
    for argument, touched in [(None, []), ((x, (3, TensorDescriptor.from_tensor(y, [8, 64], LAYOUT))), [x, y])]:
        tuned.configs_timings = {}
        tuned[(1,)](x, argument)
        assert len(tuned.configs_timings) == 2
        assert not any(gluon.to_host(array).any() for array in touched)


def test_autotune_searches_again_when_the_winners_code_has_changed(cache_dir):
    def searches(value):
        @gluon.autotune([gluon.Config({}, num_warps=warps) for warps in (1, 2)], key=[], warmup=0, rep=0)
        @gluon.jit
        def tuned(x):
            gl.store(x, value)

        tuned[(1,)](zeros())
        return bool(tuned.configs_timings)

    assert [searches(value) for value in (1, 1, 2)] == [True, False, True]


class Lender:
    """A DLPack producer whose capsule alone owns the memory. It notes what it is asked, and when it gets that back."""

    def __init__(self):
        self.requests, self.waits_at_release = [], []

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, **request):
        self.requests.append(request)
        array = np.zeros(4, np.float32)
        weakref.finalize(array, lambda: self.waits_at_release.append(variable("waits").value))
        capsule = array.__dlpack__(max_version=request["max_version"])
        managed = dlpack._capsule_pointer(capsule, b"dltensor_versioned")
        dlpack._DLManagedTensorVersioned.from_address(managed).tensor.device_type = dlpack.CUDA
        return capsule


@pytest.mark.parametrize(("stream", "asked"), [(None, [1]), (40, [1, 40])])
def test_dlpack_memory_is_ordered_on_the_launchs_stream_and_held_until_the_kernel_ends(stream, asked):
    kernel = gluon.jit(anything.fn)
    for _ in range(2):
        lender = Lender()
        gc.collect()
        before = variable("waits").value
        kernel[(1,)](lender, stream=stream)
        assert lender.requests == [{"stream": handle, "max_version": (1, 1)} for handle in asked]
        assert (len(lender.waits_at_release), lender.waits_at_release[-1]) == (len(asked), before + 1)


def test_a_device_array_names_its_stream():
    x = zeros()
    assert x.__cuda_array_interface__["stream"] == 1
    assert last_launch(anything[(1,)](Foreign(x, stream=1))).stream == 0


def test_a_gpu_that_no_target_runs_on_is_passed_over(monkeypatch):
    found = devices._devices_or_reason

    def with_unsupported(*numbers):
        def listed(driver):
            if not isinstance(real := found(driver), tuple):
                return real
            return tuple(dataclasses.replace(x, chips={}) if n in numbers else x for n, x in enumerate(real))

        monkeypatch.setattr(devices, "_devices_or_reason", listed)
        return gluon.device_info().name

    assert [with_unsupported(*numbers) for numbers in [(1,), (0,), (0, 1)]] == ["Hopper", "Later", "simulator"]


NUMBERS = [
    17,
    32,
    0,
    1,
    2,
    -16,
    -3,
    2**30,
    2**31 - 16,
    2**31,
    2**40 + 1,
    True,
    2.0,
    np.int32(32),
    gl.constexpr(16),
    None,
]


@pytest.mark.parametrize("first", [1, 17, 2.0, None], ids=str)
def test_a_shortcut_launches_what_a_first_launch_would(first):
    x, kernel = zeros(), gluon.jit(anything.fn)
    launches = [((1,), (x, number), {}) for number in [first, *NUMBERS]]
    launches += [(grid, (x[1:], 5), {}) for grid in [(3,), (2, 2), [2], (np.int8(2),), lambda given: (given["b"],)]]
    launches += [((1,), (x, 5), options) for options in [{"num_warps": 2}, {"num_ctas": 2}, {"stream": 8}, {"c": 7}]]
    check_shortcuts(kernel, launches)


def test_a_shortcut_tells_constexprs_and_descriptors_apart():
    @gluon.jit
    def kernel(x, VALUE: gl.constexpr):
        gl.device_print(repr(VALUE))

    rows = zeros((32, 64), np.float16)
    tiles = [
        TensorDescriptor.from_tensor(rows[start:], [height, 64], LAYOUT) for start, height in [(0, 8), (1, 8), (0, 16)]
    ]
    check_shortcuts(kernel, [((1,), (tile, 1), {}) for tile in tiles] + [((1,), (rows, x), {}) for x in (2, True, 1.0)])


def test_a_shortcut_sees_changes_mistakes_and_observers():
    @gluon.jit
    def kernel(x):
        gl.store(x, value)

    x, value, launch = zeros(), 1, kernel[(1,)]
    first = launch(x)
    with gluon.record_launches() as launched:
        assert [launch(x)] == launched == [first]
    before = variable("launches").value
    assert kernel.warmup(x) is kernel[(0,)](x) is first
    assert variable("launches").value == before
    value = 2
    assert launch(x) is not first
    for grid in [(-1,), (2**31,), (1, 65536), (1.0,)]:
        with pytest.raises(gluon.LaunchError, match="the grid"):
            kernel[grid](x)
    for arguments, message in [((), "`x`.*not given"), ((object(),), "`x`"), ((x, 1), "too many")]:
        with pytest.raises(gluon.LaunchError, match=message):
            launch(*arguments)


def test_a_planned_call_patches_pointers_and_tensor_maps():
    check_planned_call(lambda: zeros((16, 64), np.float16))


@pytest.mark.parametrize("dependent", [False, True])
def test_a_cooperative_launch(dependent):
    x, options = zeros(), {"launch_cooperative_grid": True, "launch_pdl": dependent}
    launch = last_launch(anything[(132,)](x, **options))
    assert (launch.cooperative, launch.dependent) == (1, dependent)
    assert not last_launch(anything[(132,)](x)).cooperative
    with pytest.raises(gluon.DriverError, match="no more CTAs than fit at once"):
        anything[(100_000,)](x, **options)


@pytest.mark.parametrize("num_ctas", [8, 16])
def test_a_cluster_of_more_than_eight_is_allowed_at_loading(num_ctas):
    kernel = anything.warmup(zeros(), num_ctas=8)
    metadata = dataclasses.replace(kernel.metadata, num_ctas=num_ctas)
    driver.NvidiaDriver().load(0, kernel.asm["cubin"], metadata)(2, 1, 1, 0, [0])
    assert (last_launch(kernel).grid[0], last_launch(kernel).large_clusters) == (2 * num_ctas, num_ctas > 8)


def test_a_kernel_compiled_ahead_is_launched_as_it_was_compiled():
    source = gluon.GluonASTSource(anything, {"a": "*fp32", "b": "i64"}, attrs={(0,): [["tt.divisibility", 16]]})
    x, kernel = zeros(), gluon.compile(source)
    for number in (1, 1, 32):
        assert kernel[(1,)](x, number) is kernel
        assert last_launch(kernel).values == [address(x), struct.pack("q", number)]
    with pytest.raises(gluon.LaunchError, match="not a multiple of 16"):
        kernel[(1,)](x[1:], 1)


def test_a_timeline_takes_over_a_kernel_that_has_a_shortcut_and_reuses_its_logs():
    x = zeros()
    for _ in range(100):
        plain = anything[(10,)](x)
    with gluon.timeline(launches=1, capacity=8) as timeline:
        timed, logs = instrumented(plain, 4, 8), set()
        for _ in range(3):
            assert anything[(10,)](x) is plain
            given, pointer, *clusters = last_launch(timed).values
            logs.add(struct.unpack("Q", pointer)[0])
        ctypes.memset(min(logs), 0, timed._lowered().probes.size_bytes)  # The stand-in runs nothing.
    assert given == address(x) and clusters == [struct.pack("q", number) for number in (0, 3, 6, 9)] and len(logs) == 1
    assert "dropped: 2 of `anything`" in str(timeline)
    anything[(10,)](x)
    assert len(timeline.launches) == 1
