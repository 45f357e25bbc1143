import warnings

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.runtime.support import add


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize(
    "pick", [lambda a: a, lambda a: a.T, lambda a: a[1:, ::2], lambda a: a[::-1, 3], lambda a: a[:0]]
)
def test_a_view_has_numpys_elements(device, pick):
    array = np.arange(24, dtype=np.int16).reshape(4, 6)
    picked = pick(device.put(array))
    np.testing.assert_array_equal(device.get(picked), pick(array), strict=True)
    if picked.size:
        assert gluon.array_view(picked).strides == tuple(stride // 2 for stride in pick(array).strides)


def test_copies_keep_the_order_of_dimensions_and_share_nothing():
    array = np.arange(6, dtype=np.float32).astype(ml_dtypes.bfloat16).reshape(2, 3).T
    copy, expected = gluon.to_device(array), array.copy()
    array[...] = 0
    assert gluon.array_view(copy).strides == (1, 3)
    np.testing.assert_array_equal(gluon.to_host(copy), expected, strict=True)


def test_empty_follows_its_model(device):
    model = device.put(np.zeros(3, np.float16))
    made = gluon.empty((2, 5), gl.bfloat16, like=model)
    assert (type(made), made.shape, made.dtype) == (type(model), (2, 5), ml_dtypes.bfloat16)
    assert gluon.empty(7, like=model).dtype == np.float16
    assert gluon.device_info(made).is_gpu == device.is_gpu


def test_reinterpret_changes_only_the_type(device):
    bits = device.put(np.array([1.5, 2.0], np.float32).view(np.int32))
    floats = gluon.reinterpret(bits, gl.float32)
    add[(1,)](floats, floats, floats, 2)
    assert device.get(bits).view(np.float32).tolist() == [3, 4]
    with pytest.raises(gluon.LaunchError, match="take 4 and 2 bytes"):
        gluon.reinterpret(bits, gl.float16)


def test_dlpack_arrays_are_used_in_place():
    array = np.arange(8, dtype=np.uint16)
    wrapped = OnlyDLPack(array[2:])
    add[(1,)](wrapped, wrapped, wrapped, 6)
    assert array.tolist() == [0, 1, 4, 6, 8, 10, 12, 14]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "bool", "int64", "uint8"])
def test_torch_and_its_dlpack_capsule_agree(name):
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(4, 6, dtype=getattr(torch, name)).T[1:]
    assert gluon.array_view(OnlyDLPack(tensor)) == gluon.array_view(tensor)
    assert gluon.array_view(tensor).dtype.array_name == name


def test_torch_tensors_are_used_in_place(device):
    torch = pytest.importorskip("torch")
    x = torch.nn.Parameter(torch.arange(100, dtype=torch.bfloat16, device="cuda" if device.is_gpu else "cpu"))
    out = gluon.empty(100, like=x)
    add[(1,)](x, x, out, 100)
    assert torch.equal(out, x + x)
    with pytest.raises(gluon.LaunchError, match=r"argument `y` .* on meta"):
        add[(1,)](x, x.to("meta"), out, 100)


def test_a_read_only_array_is_not_written():
    array = np.ones(4, np.float32)
    array.flags.writeable = False
    with pytest.raises(gluon.Error, match="read-only"):
        add[(1,)](array, array, array, 4)
    with pytest.raises(gluon.Error, match="read-only"):
        add[(1,)](array, array, OnlyDLPack(array), 4)


def test_a_dlpack_producer_from_before_version_1_works():
    class Old:
        def __dlpack__(self, stream=None):
            return array.__dlpack__()

    array = np.ones(4, np.float32)
    add[(1,)](Old(), Old(), Old(), 4)
    assert array.tolist() == [2] * 4


def test_a_jax_array_is_read_only():
    x = pytest.importorskip("jax.numpy").ones(4)
    assert not gluon.array_view(x).writable
    add[(1,)](x, x, out := gluon.empty(4, like=x), 4)
    assert gluon.to_host(out).tolist() == [2] * 4


@pytest.mark.parametrize("name", ["float8_e8m0fnu", "float4_e2m1fn_x2"])
def test_scales_and_packed_fp4_are_read_as_bytes(name):
    torch = pytest.importorskip("torch")
    bits = torch.arange(4, dtype=torch.uint8)
    tensor = bits.view(getattr(torch, name))
    assert gluon.array_view(tensor) == gluon.array_view(OnlyDLPack(tensor)) == gluon.array_view(bits)
    assert gluon.empty(1, like=tensor).dtype == gluon.empty(1, tensor.dtype, like=bits).dtype == tensor.dtype


def test_a_tensor_whose_memory_is_not_its_values_is_refused():
    torch = pytest.importorskip("torch")
    from torch._subclasses import FakeTensorMode

    x, conjugate = torch.zeros(1), torch.tensor([2j]).conj()
    refusals = [
        (conjugate.imag, "lazily negated"),
        (conjugate, "complex64"),
        (x.to_sparse(), "no strided memory"),
        (torch._efficientzerotensor(1), "no strided memory"),
        (FakeTensorMode().from_tensor(x), "(?s)FakeTensor has no strided memory.*custom_op"),
    ]
    for tensor, message in refusals:
        with warnings.catch_warnings(action="ignore"), pytest.raises(gluon.LaunchError, match=message):
            add[(1,)](x, tensor, x, 1)
    assert gluon.to_host(conjugate.imag).tolist() == [-2]


def test_a_users_op_can_be_exported_with_our_helpers_in_its_fake_function(device):
    torch = pytest.importorskip("torch")

    def allocate(x):
        assert gluon.device_info(x).is_gpu == device.is_gpu
        return gluon.empty(x.shape, like=x)

    @torch.library.custom_op("mine::exported_double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        add[(1,)](x, x, out := allocate(x), len(x))
        return out

    class Model(torch.nn.Module):
        def forward(self, x):
            return double(x)

    double.register_fake(allocate)
    x = torch.ones(8, device="cuda" if device.is_gpu else "cpu")
    exported = torch.export.export(Model(), (x,), dynamic_shapes=[{0: torch.export.Dim("n", max=128)}])
    assert exported.module()(x[:5]).tolist() == [2] * 5
