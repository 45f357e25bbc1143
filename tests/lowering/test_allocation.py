import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import tma
from gluonlite.nvidia.hopper import TensorDescriptor

PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])


@gluon.jit
def indices(SIZE: gl.constexpr, lanes: gl.constexpr = 32):
    return gl.arange(0, SIZE, gl.BlockedLayout([1], [lanes], [gl.num_warps()], [0]))


@gluon.jit
def two_buffers(out, rounds, lanes: gl.constexpr, how: gl.constexpr):
    x = indices(1024, lanes)
    first = gl.allocate_shared_memory(gl.int32, [1024], PLAIN, x)
    total = first.load(x.type.layout)
    for _ in range(rounds):
        if how == "in the loop":
            total += first.load(x.type.layout)
        second = gl.allocate_shared_memory(gl.int32, [1024], PLAIN, total)
        total += second.load(x.type.layout)
    if how == "kept":
        first._keep_alive()
    gl.store(out + x, total)


@pytest.mark.parametrize(("how", "size", "factor"), [("dead", 4096, 4), ("kept", 8192, 4), ("in the loop", 8192, 10)])
def test_bytes_are_reused_only_after_the_last_use(device, how, size, factor):
    out = device.put(np.zeros(1024, np.int32))
    compiled = two_buffers[(1,)](out, 2, gluon.device_info(out).target.warp_size, how)
    assert compiled.metadata.shared == size
    np.testing.assert_array_equal(device.get(out), factor * np.arange(1024))


@gluon.jit
def store_then_allocate(out, other, waits_first: gl.constexpr):
    x = indices(256)
    first = gl.allocate_shared_memory(gl.int32, [256], out.layout, x)
    hopper.fence_async_shared()
    tma.async_store(out, [0], first)
    if waits_first:
        tma.store_wait(0)
    gl.store(other + x, gl.allocate_shared_memory(gl.int32, [256], PLAIN, -x).load(x.type.layout))
    tma.store_wait(0)


@pytest.mark.parametrize(("waits_first", "size"), [(True, 1024), (False, 2048)])
def test_a_buffer_lives_until_its_async_use_is_retired(waits_first, size):
    out, other = np.zeros((2, 256), np.int32)
    descriptor = TensorDescriptor.from_tensor(out, [256], gl.NVMMASharedLayout(0, 32, 1))
    assert store_then_allocate[(1,)](descriptor, other, waits_first, target="sm_90a").metadata.shared == size
    np.testing.assert_array_equal([out, -other], [np.arange(256)] * 2)


@gluon.jit
def too_much():
    ring = gl.allocate_shared_memory(gl.float32, [3, 16384], PLAIN)
    extra = gl.allocate_shared_memory(gl.float32, [16384], PLAIN)
    ring._keep_alive()
    extra._keep_alive()


def test_too_much_shared_memory_names_the_buffers():
    with pytest.raises(gluon.OutOfResources) as caught:
        too_much.warmup(grid=(1,), target="sm_90a")
    text = str(caught.value)
    assert "ring = gl.allocate_shared_memory" in caught.value.location.excerpt()
    assert all(part in text for part in ("232448", "196608 bytes for ring", "65536 bytes for extra", "fix: "))
