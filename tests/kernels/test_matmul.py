import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import matmul
from tests.support import integers

bfloat16, e4m3, e5m2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def assert_rounds_to(got, expected, dtype):
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.astype(np.float64), expected.astype(dtype).astype(np.float64))


@pytest.mark.parametrize("dtype", [pytest.param(np.float16, marks=pytest.mark.long), bfloat16])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_every_operand_order(device, dtype, orders):
    a, b = integers(136, 200, dtype=dtype).copy(orders[0]), integers(200, 264, dtype=dtype).copy(orders[1])
    assert_rounds_to(device.get(matmul(device.put(a), device.put(b))), product(a, b), dtype)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1),
        (7, 13, 5),
        (129, 65, 67),
        (1, 300, 64),
        (300, 1, 64),
        pytest.param((640, 520, 264), marks=pytest.mark.long),
        (16, 64, 2056),
    ],
    ids=str,
)
def test_any_shape(device, shape):
    M, N, K = shape
    a, b = integers(M, K), integers(K, N, seed=1)
    assert_rounds_to(device.get(matmul(device.put(a), device.put(b))), product(a, b), np.float16)


@pytest.mark.parametrize(
    ("target", "dtype", "orders", "shape"),
    [
        ("sm_80", np.float16, "CC", (2, 136, 264, 200)),
        ("sm_86", bfloat16, "FF", (1, 129, 65, 67)),
        ("sm_89", e4m3, "CF", (1, 72, 136, 144)),
    ],
)
def test_the_kernel_for_older_cards(device, target, dtype, orders, shape):
    batch, M, N, K = shape
    a, b = integers(batch, M, K, dtype=dtype).copy(orders[0]), integers(K, N, dtype=dtype).copy(orders[1])
    with gluon.record_launches() as kernels:
        got = matmul(device.put(a), device.put(b), out_dtype=np.float16, target=target)
    assert_rounds_to(device.get(got), product(a, b), np.float16)
    assert "cp.async.cg" in kernels[-1].asm["ptx"] and kernels[-1].n_spills == 0


def test_a_repeated_call_sees_new_values_and_keeps_no_array_alive():
    a, b, out, scale = (
        integers(64, 64),
        integers(64, 64, seed=1),
        np.zeros((64, 64), np.float16),
        np.ones(1, np.float32),
    )
    for factor in (1, 2):
        a[...], scale[0] = -a, factor
        assert_rounds_to(matmul(a, b, out=out, scale_a=scale), factor * product(a, b), np.float16)
    assert_rounds_to(matmul(a.T, b, out=out, scale_a=scale), 2 * product(a.T, b), np.float16)
    references = list(map(weakref.ref, (a, b, out, scale)))
    del a, b, out, scale
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_random_data_is_summed_in_float32(device):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(bfloat16) for shape in [(128, 1024), (1024, 128)])
    got = device.get(matmul(device.put(a), device.put(b), out_dtype=np.float32))
    assert np.linalg.norm(got - product(a, b)) < 1e-5 * np.linalg.norm(got)


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 0, 8), (8, 8, 0)], ids=str)
def test_empty_dimensions(device, shape):
    M, N, K = shape
    out = device.put(np.ones((M, N), np.float16))
    matmul(device.put(integers(M, K)), device.put(integers(K, N)), out=out)
    np.testing.assert_array_equal(device.get(out), np.zeros((M, N)))


@pytest.mark.parametrize("window", [np.s_[3:43, 1:73], np.s_[:80:2, :144:2], np.s_[39::-1, 8:80]], ids=str)
def test_views_that_break_alignment(device, window):
    whole = integers(96, 160)
    got = matmul(device.put(whole)[window], device.put(whole)[window].T)
    assert_rounds_to(device.get(got), product(whole[window], whole[window].T), np.float16)


@pytest.mark.parametrize("window", [np.s_[8:48, 8:83], np.s_[1:41, 3:78], np.s_[:40, :150:2]], ids=str)
def test_nothing_around_out_is_touched(device, window):
    a, b, expected = integers(40, 64), integers(64, 75), np.full((56, 160), 7.0)
    whole = device.put(expected.astype(np.float16))
    out = whole[window]
    assert matmul(device.put(a), device.put(b), out=out) is out
    expected[window] = product(a, b)
    assert_rounds_to(device.get(whole), expected, np.float16)


def test_out_may_be_an_operand(device):
    a, b = integers(264, 264), integers(264, 264, seed=1)
    left = device.put(a)
    matmul(left, device.put(b), out=left)
    assert_rounds_to(device.get(left), product(a, b), np.float16)


@pytest.mark.parametrize("batches", [((3,), (3,)), ((3,), ()), ((), (3,)), ((1,), (3,)), ((1,), (1,))], ids=str)
def test_batches(device, batches):
    a, b = integers(*batches[0], 72, 80), integers(*batches[1], 80, 40)
    assert_rounds_to(device.get(matmul(device.put(a), device.put(b))), product(a, b), np.float16)


@pytest.mark.parametrize(
    ("types", "order", "fast"), [((e4m3, e4m3), "F", False), ((e4m3, e5m2), "F", True), ((e5m2, e4m3), "C", False)]
)
def test_scaled_fp8(device, types, order, fast):
    if device.target == "gfx942":
        types = [{e4m3: ml_dtypes.float8_e4m3fnuz, e5m2: ml_dtypes.float8_e5m2fnuz}[kind] for kind in types]
    a, b = integers(136, 272, dtype=types[0]), integers(272, 144, dtype=types[1]).copy(order)
    by_row = 2.0 ** integers(136, 1, dtype=np.float32)
    quarter = 0.25 if fast else device.put(np.array(0.25, np.float32))  # An array of no dimensions is a scale too.
    got = matmul(device.put(a), device.put(b), scale_a=device.put(by_row), scale_b=quarter, fast_accum=fast)
    assert_rounds_to(device.get(got), product(a, b) * by_row / 4, bfloat16)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (integers(8, 16), integers(8, 16), {}, "do not make a matrix product"),
        (integers(16), integers(16, 8), {}, "do not make a matrix product"),
        (integers(2, 8, 8), integers(3, 8, 8), {}, "do not make a matrix product"),
        (integers(8, 8, dtype=np.float32), integers(8, 8), {}, "`a` must be float16 or"),
        (integers(8, 8), integers(8, 8, dtype=bfloat16), {}, "`b` must be float16"),
        (integers(8, 8), integers(8, 8), {"out": integers(8, 9)}, r"`out` must have shape \(8, 8\)"),
        (integers(8, 8), integers(8, 8), {"scale_a": np.ones(3, np.float32)}, "`scale_a` must have 1 or 8"),
    ],
)
def test_bad_arguments_are_named_at_the_callers_line(a, b, options, message):
    with pytest.raises(gluon.LaunchError, match=message) as caught:
        matmul(a, b, **options)
    assert caught.value.location.file == __file__
