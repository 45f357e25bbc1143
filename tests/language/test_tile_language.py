"""What Triton's tile language has beyond Gluon: selection, tensor descriptors and the names of exceptions."""

import ml_dtypes
import numpy as np
import pytest
from gluonlite.compiler.errors import CompileTimeAssertionFailure, UnsupportedLanguageConstruct
from gluonlite.tools.tensor_descriptor import TensorDescriptor

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import check, sample, trace


@pytest.mark.parametrize(("k", "dim"), [(1, 1), (4, None), (2, 0), (16, 1)])
def test_topk(device, k, dim):
    x, axis = sample((8, 16), np.float32), 1 if dim is None else dim
    x[0, 3] = np.nan
    check(device, lambda x: gl.topk(x, k, dim), [x], np.flip(np.sort(x, axis), axis).take(range(k), axis))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, ml_dtypes.float8_e4m3fn])
def test_sort_puts_the_nans_of_both_signs_last(device, dtype):
    top = np.inf if np.dtype(dtype).itemsize > 1 else 448
    x = np.array([-np.nan, 2, -top, np.nan, -0.5, top, 0, -3]).astype(dtype)
    check(device, gl.sort, [x], np.sort(x.astype(float)).astype(dtype))


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.uint64])
def test_sort_takes_any_integers(device, dtype):
    x = np.array([-1, 2, 0, 1 << 40, -7, 0, 1, 5]).astype(dtype)
    check(device, lambda x: gl.sort(x, descending=True), [x], np.sort(x)[::-1])


def test_bitonic_merge(device):
    x = np.array([1, 4, 6, 9, 8, 5, 3, 0], np.int16)
    check(device, lambda x: (gl.bitonic_merge(x), gl.bitonic_merge(x, 0, True)), [x], [np.sort(x), np.sort(x)[::-1]])


def test_descriptors_from_the_host_and_the_kernel_pad_and_clip(device):
    @gluon.jit
    def kernel(source, out, sums, rows, columns):
        gl.static_assert(isinstance(source, gl.tensor_descriptor) and source.block_shape == [8, 16])
        target = gl.make_tensor_descriptor(out, [rows, columns], [24, 1], source.block_shape)
        for column in range(0, columns, 16):
            tile = gl.load_tensor_descriptor(source, [gl.program_id(0) * 8 - 1, column])
            target.store([gl.program_id(0) * 8, column], tile)
            sums.atomic_add([0, 0], gl.where(tile == tile, 1, 0))

    x = sample((12, 18), np.float32)
    out, sums = device.put(np.zeros((16, 24), np.float32)), device.put(np.zeros((8, 16), np.int32))
    source = TensorDescriptor.from_tensor(device.put(x), [1, 1], padding="nan")
    source.block_shape = [8, 16]
    kernel[(2,)](source, out, TensorDescriptor.from_tensor(sums, [8, 16]), 14, 20)
    expected = np.zeros((16, 24), np.float32)
    expected[:14, :20] = np.nan
    expected[1:13, :18] = x
    np.testing.assert_array_equal(device.get(out), expected)
    assert device.get(sums).sum() == x.size


def test_a_descriptor_gathers_and_scatters_rows(device):
    @gluon.jit
    def kernel(source, target):
        rows = gl.arange(0, 8)
        target.scatter(source.gather(rows * 2, 4), 7 - rows, 0)

    x, out = sample((12, 16), np.int32), device.put(np.ones((8, 16), np.int32))
    kernel[(1,)](*(TensorDescriptor.from_tensor(array, [1, 16]) for array in (device.put(x), out)))
    np.testing.assert_array_equal(device.get(out), np.pad(x[::2, 4:], [(0, 2), (0, 4)])[::-1])


def test_errors_have_tritons_classes():
    @gluon.jit
    def raises(_):
        raise ValueError

    with pytest.raises(CompileTimeAssertionFailure, match="CompilationError: static assertion failed"):
        trace(lambda _: gl.static_assert(False))
    with pytest.raises(UnsupportedLanguageConstruct) as caught:
        trace(raises)
    assert isinstance(caught.value, gluon.TritonError)


def test_an_external_function_is_found_by_its_symbol(device):
    @gl.core.extern
    def call(x, symbol, _semantic=None):
        forms = {(gl.core.dtype("fp32"),): (symbol.value, gl.core.dtype("fp32"))}
        return gl.core.extern_elementwise("", "", [x], forms, is_pure=True, _semantic=_semantic)

    x = sample(64, np.float32)
    check(device, lambda x: call(x, "__nv_truncf"), [x], np.trunc(x))
    with pytest.raises(gluon.UnsupportedError, match="no external function __nv_absent"):
        trace(lambda pointer: call(gl.load(pointer), "__nv_absent"))
