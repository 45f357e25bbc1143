"""What only a real GPU can show."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.nvidia import driver
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.runtime.support import add, python, write
from tests.runtime.test_descriptors import PLAIN, copy_corner

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_work_is_queued_on_torchs_current_stream(torch):
    x, out = torch.zeros(128, device="cuda"), torch.zeros(128, device="cuda")
    add[(1,)](x, x, out, 128)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(2)
        add[(1,)](x, x, out, 128)
        assert out.tolist() == [4] * 128


def test_launches_can_be_captured_in_a_graph(torch):
    x, out, graph = torch.ones(8, 16, device="cuda"), torch.zeros(8, 16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        gluon.jit(add.fn)[(1,)](x, x, x, 128)
        copy_corner[(1,)](*(TensorDescriptor.from_tensor(tensor, [8, 16], PLAIN) for tensor in (x, out)))
    for _ in range(3):
        graph.replay()
    assert out.eq(8).all()


def test_cupy_arrays_follow_cupys_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.asarray(np.arange(128, dtype=np.float32))
        out = gluon.empty(128, like=x)
        add[(1,)](x, x, out, 128)
        assert gluon.array_view(out).stream() == stream.ptr
        np.testing.assert_array_equal(out.get(), np.arange(128) * 2)


@pytest.mark.parametrize("protocol", ["__dlpack__", "__cuda_array_interface__"])
def test_any_array_with_a_standard_protocol(torch, protocol):
    x = torch.arange(100.0, device="cuda")
    foreign = type("Foreign", (), {})()
    setattr(foreign, protocol, getattr(x, protocol))
    add[(1,)](foreign, foreign, foreign, 100)
    assert x.tolist() == list(range(0, 200, 2))


def test_torch_can_read_a_device_array(torch):
    array = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert torch.as_tensor(gluon.to_device(array).T, device="cuda").tolist() == array.T.tolist()


def test_a_new_thread_can_launch(torch):
    x = torch.ones(128, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(add[(1,)], x, x, x, 128).result()
    assert x.eq(2).all()


def test_a_launch_leaves_another_context_current(torch):
    from cuda.bindings import driver

    x = torch.ones(128, device="cuda")
    torch.cuda.synchronize()
    status, other = driver.cuCtxCreate(None, 0, 0)
    assert not status
    try:
        add[(1,)](x, x, x, 128)
        assert driver.cuCtxGetCurrent()[1] == other
    finally:
        driver.cuCtxDestroy(other)
    assert x.eq(2).all()


def test_each_dtype_and_alignment_of_a_tensor_gets_its_own_kernel(torch):
    for dtype, start in [(torch.float32, 0), (torch.float32, 1), (torch.int8, 0), (torch.int8, 3)] * 2:
        x = torch.ones(600, device="cuda", dtype=dtype)
        add[(1,)](x[start:], x[start:], x[start:], 512, BLOCK=512)
        assert x.tolist() == [1] * start + [2] * 512 + [1] * (88 - start)


def test_100000_launches_leak_nothing_in_the_driver(torch):
    x = torch.zeros(128, device="cuda")

    def resident_bytes_after(count):
        for _ in range(count):
            add[(1,)](x, x, x, 128)
        torch.cuda.synchronize()
        with open("/proc/self/statm") as status:
            return int(status.read().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = resident_bytes_after(20_000)
    assert resident_bytes_after(100_000) - before < 400_000


def test_autotune_finds_the_configuration_that_does_less(torch, cache_dir):
    @gluon.autotune([gluon.Config({"STEPS": steps}) for steps in (3000, 2, 2000)], key=[], reset_to_zero=["out"])
    @gluon.jit
    def count(out, STEPS: gl.constexpr):
        for _ in range(STEPS):
            gl.atomic_add(out, 1)

    out = torch.zeros(1, dtype=torch.int32, device="cuda")
    count[(1,)](out)
    assert out.item() == 2


def test_a_faulting_kernel_becomes_an_exception(tmp_path):
    source = """
    import numpy as np

    @gluon.jit
    def stray(x):
        gl.store(x + 2**40, 1)

    x = gluon.to_device(np.zeros(1, np.int32))
    stray[(1,)](x)
    gluon.to_host(x)
    """
    output = python(write(tmp_path / "stray.py", source), status=1)
    assert "DriverError: cuCtxSynchronize failed with CUDA_ERROR_ILLEGAL_ADDRESS" in output
    assert "run that kernel on host arrays" in output


def test_every_argument_gets_the_kernel_that_a_first_launch_would(torch):
    @gluon.jit
    def put(out, value):
        gl.store(out, value)

    fresh = gluon.jit(put.fn)
    outs = itertools.product(["cuda", "cpu"], [torch.float32, torch.int64], [0, 1, 4])
    for (place, dtype, start), value in itertools.product(outs, [7, 32, 1, 2**40, 2.0]):
        for _ in range(2):
            out = torch.zeros(5, device=place, dtype=dtype)[start:]
            assert put[(1,)](out, value).asm["mlir"] == fresh.warmup(out, value).asm["mlir"]
            assert out[0] == value


@pytest.mark.parametrize("rows", [8, 1023, 1024, 50_000])
def test_a_patched_tensor_map_is_what_the_driver_would_encode(torch, rows):
    layout, memory = gl.NVMMASharedLayout(128, 16), torch.empty(60_000, 64, device="cuda", dtype=torch.float16)
    for base in (memory[:rows], memory[1 : rows + 1], memory[-rows:], memory[:rows].clone()):
        TensorDescriptor.from_tensor(base, [8, 64], layout)._specialize(values := [])
        assert values[0] == driver.encode_tensor_map(
            base.data_ptr(), gl.float16, (64, rows), (128,), (64, 8), 128, False
        )


def test_a_cooperative_grid_may_wait_for_all_its_ctas(device):
    @gluon.jit
    def meet(arrived, out):
        gl.atomic_add(arrived, 1)
        while gl.atomic_add(arrived, 0) < gl.num_programs(0):
            pass
        gl.store(out + gl.program_id(0), 1)

    count = 2 * gluon.device_info().multiprocessors
    arrived, out = (device.put(np.zeros(size, np.int32)) for size in (1, count))
    meet[(count,)](arrived, out, launch_cooperative_grid=True)
    assert device.get(out).all()
    with pytest.raises(gluon.DriverError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        meet[(100 * count,)](arrived, out, launch_cooperative_grid=True)
