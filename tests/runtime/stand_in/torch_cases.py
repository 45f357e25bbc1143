"""The paths that are particular to torch's GPU tensors. The stand-in runs nothing, so CPU tensors can pose as those."""

import itertools

import pytest
import torch

import gluonlite as gluon
from gluonlite.core import arrays, dlpack
from gluonlite.nvidia import driver
from tests.runtime.stand_in.support import anything, check_planned_call, check_shortcuts, last_launch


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


def test_a_planned_call_patches_pointers_and_tensor_maps():
    def make_rows():
        memory = torch.empty(17 * 64, dtype=torch.float16)
        return memory[-memory.data_ptr() % 128 // 2 :][: 16 * 64].view(16, 64)

    check_planned_call(make_rows)
