"""The paths that are particular to torch's GPU tensors. The stand-in runs nothing, so CPU tensors can pose as those."""

import itertools
import struct
import weakref

import pytest
import torch

import gluonlite as gluon
from gluonlite.core import arrays, dlpack
from gluonlite.nvidia import driver
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.runtime.stand_in.support import LAYOUT, anything, check_planned_call, check_shortcuts, last_launch


@pytest.fixture(autouse=True)
def _posing(monkeypatch):
    def facts(tensor, key):
        return arrays.element_type(tensor.dtype), arrays.Place(dlpack.CUDA, 0), arrays.fixed_stream(70)

    monkeypatch.setattr(arrays, "_learn_torch_facts", facts)
    with driver._on(0):
        yield


def test_a_shortcut_tells_tensors_apart():
    kernel, types = gluon.jit(anything.fn), [torch.float32, torch.int32, torch.float8_e8m0fnu]
    tensors = [torch.empty(32, dtype=dtype)[start:] for dtype, start in itertools.product(types, [0, 1, 16])]
    launches = [((1,), (tensor,), {}) for tensor in [*tensors, torch.nn.Parameter(tensors[0])]]
    check_shortcuts(kernel, launches)
    assert last_launch(kernel[(1,)](tensors[0])).stream == 70
    for _ in range(2):  # The second time, the parameter has the general form.
        with pytest.raises(gluon.LaunchError, match=r"`a`.* lazily negated"):
            kernel[(1,)](torch._neg_view(tensors[0]))
        check_shortcuts(kernel, [((1,), (None,), {}), *launches])


def test_descriptors_of_like_tensors_have_their_own_addresses_and_keep_no_tensor():
    def launched(descriptor):
        tensor_map, *sizes = last_launch(anything[(1,)](descriptor)).values
        return struct.unpack("Qiiqq", tensor_map[:8] + b"".join(sizes))

    rows = torch.empty(32, 64, dtype=torch.float16)
    for tensor in (rows[:16], rows[8:24], rows[::2], rows[:16].view(torch.bfloat16), rows[8:]):
        descriptor = TensorDescriptor.from_tensor(tensor, [8, 64], LAYOUT)
        assert launched(descriptor) == (tensor.data_ptr(), *tensor.shape, *tensor.stride())
    tensor.data = rows[1:25]
    assert launched(descriptor) == (rows[1].data_ptr(), 24, 64, 64, 1)
    for wrong, why in [(torch._neg_view(rows[:16]), "negated"), (rows.view(-1)[4:1028].view(16, 64), "misaligned")]:
        with pytest.raises(gluon.LaunchError, match=why):
            TensorDescriptor.from_tensor(wrong, [8, 64], LAYOUT)
    watched = weakref.ref(tensor)
    del tensor, descriptor
    assert watched() is None


def test_a_planned_call_patches_pointers_and_tensor_maps():
    def make_rows():
        memory = torch.empty(17 * 64, dtype=torch.float16)
        return memory[-memory.data_ptr() % 128 // 2 :][: 16 * 64].view(16, 64)

    check_planned_call(make_rows)
