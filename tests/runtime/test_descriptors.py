import dataclasses
import inspect

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor

PLAIN = gl.NVMMASharedLayout(0, 32)


@gluon.jit
def copy_corner(source, destination):
    tile = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, source.block_type.nbytes)
    tma.async_copy_global_to_shared(source, [0] * len(source.block_shape), arrived, tile)
    mbarrier.wait(arrived, 0)
    tma.async_copy_shared_to_global(destination, [0] * len(source.block_shape), tile)
    tma.store_wait(0)


def copied(device, source):
    out = device.put(np.full(source.block_shape, 7, source.base.dtype))
    copy_corner[(1,)](source, TensorDescriptor.from_tensor(out, source.block_shape, source.layout), target="sm_90a")
    return device.get(out)


@pytest.mark.parametrize(
    ("shape", "block", "dtype"),
    [
        ((20,), (32,), np.float32),
        ((5, 48), (8, 128), np.float16),
        ((1, 3), (8, 16), np.int32),
        ((3, 5, 16), (4, 8, 32), np.uint8),
        ((2, 1, 2, 3, 2), (2, 2, 2, 8, 4), np.float64),
    ],
)
def test_a_block_is_copied_and_padded_with_zeros(device, shape, block, dtype):
    array = (np.arange(np.prod(shape)) % 250 + 1).astype(dtype).reshape(shape)
    layout = gl.NVMMASharedLayout.get_default_for(block, gluon.array_view(array).dtype)
    expected = np.pad(array, [(0, whole - part) for whole, part in zip(block, shape)])
    np.testing.assert_array_equal(
        copied(device, TensorDescriptor.from_tensor(device.put(array), block, layout)), expected
    )


def test_fields_may_change_between_launches(device):
    array = np.arange(64, dtype=np.float32).reshape(8, 8)
    descriptor = TensorDescriptor(device.put(array), [8, 8], [8, 1], [8, 4], PLAIN)
    np.testing.assert_array_equal(copied(device, descriptor), array[:, :4])
    np.testing.assert_array_equal(copied(device, dataclasses.replace(descriptor, block_shape=[8, 8])), array)
    descriptor.base, descriptor.padding, descriptor.block_shape[1], descriptor.shape[1] = (
        device.put(-array),
        "nan",
        8,
        4,
    )
    np.testing.assert_array_equal(copied(device, descriptor), np.where(np.arange(8) < 4, -array, np.nan))


def test_a_torch_tensor_may_get_new_memory():
    torch = pytest.importorskip("torch")
    tensor, out = torch.zeros(8, 4), torch.zeros(8, 4)
    descriptors = [TensorDescriptor.from_tensor(item, [8, 4], PLAIN) for item in (tensor, out)]
    tensor.data = torch.ones(8, 4)
    copy_corner[(1,)](*descriptors, target="sm_90a")
    assert out.eq(1).all()


A = np.zeros((8, 16), np.float32)


def launch(descriptor):
    copy_corner[(1,)](descriptor, descriptor, target="sm_90a")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TensorDescriptor.from_tensor(A[:, 1:], [8, 8], PLAIN), "4 bytes past a multiple of 16"),
        (lambda: TensorDescriptor.from_tensor(A[:, :6].copy(), [8, 8], PLAIN), "6 elements take 24 bytes"),
        (lambda: TensorDescriptor.from_tensor(A[::-1], [8, 8], PLAIN), "stride in dimension 0"),
        (lambda: TensorDescriptor.from_tensor(A.T, [8, 8], PLAIN), "last dimension is not contiguous"),
        (lambda: TensorDescriptor.from_tensor(A, [8], PLAIN), "2 dimensions, strides 2 and block_shape 1"),
        (lambda: TensorDescriptor.from_tensor(A[:0], [8, 8], PLAIN), r"shape is \[0, 16\]"),
        (lambda: TensorDescriptor(A, [2**31, 16], [16, 1], [8, 8], PLAIN), "out of range"),
        (lambda: TensorDescriptor(A, [9 / 2, 16], [16, 1], [8, 8], PLAIN), "must be integers"),
        (lambda: TensorDescriptor.from_tensor([1, 2], [8], PLAIN), "a list is not an array"),
    ],
)
def test_a_bad_descriptor_is_refused_where_it_is_made(make, message):
    with pytest.raises(gluon.LaunchError, match=message) as caught:
        make()
    assert f"test_descriptors.py:{inspect.getsourcelines(make)[1]}" in str(caught.value)
    assert "fix:" in str(caught.value)


@pytest.mark.parametrize(
    ("descriptor", "message"),
    [
        (TensorDescriptor.from_tensor(A, [8, 2], PLAIN), "16"),
        (TensorDescriptor.from_tensor(A, [8, 8], None), "must be a shared layout"),
        (TensorDescriptor.from_tensor(A.view(np.int32), [8, 8], PLAIN, "nan"), "cannot be padded with 'nan'"),
    ],
)
def test_a_bad_block_is_refused_at_the_launch(descriptor, message):
    with pytest.raises(gluon.Error, match=f"argument `source` of `copy_corner`(?s:.*){message}"):
        launch(descriptor)
