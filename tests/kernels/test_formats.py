"""`linear`, block scales, groups and four-bit weights, on NumPy arrays."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import Int4Weight, grouped_matmul, linear, matmul, quantize_int4
from tests.kernels.test_matmul import assert_rounds_to, bfloat16, product
from tests.support import integers

# None stands for the target of the test run.
TARGETS = [
    None,
    "sm_89",
    pytest.param("gfx942", marks=pytest.mark.long),
    pytest.param("gfx950", marks=pytest.mark.long),
]


def placer(device, target):
    """AMD targets are simulated even when the other tests run on a card."""
    return np.copy if str(target).startswith("gfx") else device.put


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((72,), np.s_[:]),
        ((2, 5, 72), np.s_[:]),
        ((2, 5, 72), np.s_[:, 1:4]),
        ((3, 3, 3, 4, 72), np.s_[::2, :2, 1:, ::3]),
    ],
    ids=str,
)
def test_linear_takes_any_leading_dimensions(device, shape, window):
    x, weight, bias = integers(*shape), integers(40, 72), integers(40)
    got = linear(device.put(x)[window], device.put(weight), device.put(bias))
    assert_rounds_to(device.get(got), product(x[window], weight.T) + bias, np.float16)


@pytest.mark.parametrize(("x_shape", "N"), [((0, 3, 8), 4), ((2, 8), 0), ((2, 3, 0), 4)], ids=str)
def test_linear_with_empty_dimensions(device, x_shape, N):
    x, weight, bias = integers(*x_shape), integers(N, x_shape[-1]), integers(N, dtype=np.float32)
    got = linear(*map(device.put, (x, weight, bias)))
    assert_rounds_to(device.get(got), product(x, weight.T) + bias, np.float16)


def block_scaled_case(M, N, K, element=ml_dtypes.float8_e4m3fn):
    a, b = integers(M, K, dtype=element), integers(K, N, dtype=element).copy("F")
    steps = gluon.cdiv(K, 128)
    scale_a = 2 ** integers(M, steps, dtype=np.float32) / 8
    scale_b = 2 ** integers(steps, gluon.cdiv(N, 128), dtype=np.float32)
    left = a.astype(np.float64) * scale_a.repeat(128, 1)[:, :K]
    return a, b, scale_a, scale_b, left @ (b.astype(np.float64) * scale_b.repeat(128, 0).repeat(128, 1)[:K, :N])


@pytest.mark.parametrize("target", TARGETS)
def test_block_scales_with_any_strides(device, target):
    element = ml_dtypes.float8_e4m3fnuz if (target or device.target) == "gfx942" else ml_dtypes.float8_e4m3fn
    a, b, scale_a, scale_b, expected = block_scaled_case(70, 136, 272, element)
    put = placer(device, target)
    scales = {"scale_a": put(scale_a[::-1].copy("F"))[::-1], "scale_b": put(scale_b.repeat(2, 1))[:, ::2]}
    assert_rounds_to(gluon.to_host(matmul(put(a), put(b), **scales, target=target)), expected, bfloat16)


def grouped_reference(a, b, ends):
    expected, start = np.zeros((len(a), b.shape[2])), 0
    for matrix, end in zip(b, ends):
        end = min(max(end, start), len(a))
        expected[start:end], start = product(a[start:end], matrix), end
    return expected


@pytest.mark.parametrize("target", TARGETS)
def test_groups_of_any_size_and_tables_of_any_kind(device, target):
    a, b, put = integers(150, 72), integers(5, 40, 72).transpose(0, 2, 1), placer(device, target)
    for ends in [[0, 1, 1, 140, 150], [3, 3, 20, 21, 90], [-5, 70, 10, 2**31 - 1, -(2**31)]]:
        got = grouped_matmul(put(a), put(b), put(np.array(ends, np.int32)), target=target)
        assert_rounds_to(gluon.to_host(got), grouped_reference(a, b, ends), np.float16)


@pytest.mark.parametrize("target", [None, pytest.param("gfx942", marks=pytest.mark.long)])
def test_groups_of_a_column_major_matrix_start_at_any_row(device, target):
    a, b, ends, put = integers(16, 24).T, integers(2, 16, 8), np.array([3, 21], np.int32), placer(device, target)
    got = grouped_matmul(put(a.T).T, put(b), put(ends), target=target)
    assert_rounds_to(gluon.to_host(got), grouped_reference(a, b, ends), np.float16)


def test_more_groups_than_one_pass_over_the_table(device):
    a, b, ends = integers(12, 8), integers(600, 8, 8), (np.arange(600) // 60).astype(np.int32)
    a[9:] = np.nan  # These rows are in no group.
    got = grouped_matmul(device.put(a), device.put(b), device.put(ends))
    assert_rounds_to(device.get(got), grouped_reference(a, b, ends), np.float16)


def exact_weight(N, K, group, dtype):
    """A weight that four bits hold exactly, with scales that differ."""
    levels = integers(N, K, dtype=np.float32) * 2 + 1
    levels[:, ::group] = -7
    return (levels * (2.0 ** integers(N, gluon.cdiv(K, group))).repeat(group, 1)[:, :K] / 8).astype(dtype)


@pytest.mark.parametrize(
    ("target", "dtype", "group", "M"),
    [
        (None, bfloat16, 128, 5),
        pytest.param(None, np.float16, 32, 40, marks=pytest.mark.long),
        pytest.param("sm_80", bfloat16, 128, 5, marks=pytest.mark.long),
        pytest.param(None, bfloat16, 256, 200, marks=pytest.mark.long),
        pytest.param(None, np.float16, 64, 1, marks=pytest.mark.long),
        pytest.param("gfx942", np.float16, 64, 5, marks=pytest.mark.long),
    ],
)
def test_linear_with_a_four_bit_weight(device, target, dtype, group, M):
    x, weight, bias = integers(M, 264, dtype=dtype), exact_weight(136, 264, group, dtype), integers(136, dtype=dtype)
    put = placer(device, target)
    small = quantize_int4(put(weight), group, target=target)
    np.testing.assert_array_equal(gluon.to_host(small.dequantize(target=target)), weight)
    assert_rounds_to(gluon.to_host(linear(put(x), small, put(bias), target=target)), product(x, weight.T) + bias, dtype)


def test_each_weight_goes_to_its_nearest_level(device):
    weight = np.random.default_rng(0).standard_normal((6, 256)).astype(np.float16)
    weight[0, :128], weight[1, 3], weight[2, 130], weight[3, 0] = 0, np.nan, np.inf, 65504
    got = device.get(quantize_int4(device.put(weight.T.copy()).T).dequantize()).astype(np.float64).reshape(12, 128)
    groups = weight.astype(np.float64).reshape(12, 128)
    finite, largest = np.isfinite(groups).all(1), np.abs(groups).max(1, keepdims=True)
    assert np.isnan(got[~finite]).all() and finite.sum() == 10
    assert (np.abs(got - groups) <= largest * (1 / 14 + 2**-11))[finite].all()


def test_a_four_bit_weight_is_saved_and_loaded(tmp_path):
    weight = exact_weight(8, 64, 32, np.float16)
    small = quantize_int4(weight, 32)
    np.savez(tmp_path / "weight.npz", **small.state_dict())
    assert b"_gemm" not in pickle.dumps(small)
    for loaded in (Int4Weight.from_state_dict(np.load(tmp_path / "weight.npz")), pickle.loads(pickle.dumps(small))):
        assert (loaded.shape, loaded.group, loaded.dtype) == ((8, 64), 32, np.float16)
        np.testing.assert_array_equal(loaded.dequantize(), weight)


def test_what_is_no_group_or_no_state_is_refused():
    with pytest.raises(gluon.LaunchError, match=r"`group` cannot be 128\.0"):
        quantize_int4(integers(8, 8), 128.0)
    for state in (None, {"words": None, "scales": None, "header": np.array([1.0, 8, 8, 128])}):
        with pytest.raises(gluon.LaunchError, match="not the state of an Int4Weight"):
            Int4Weight.from_state_dict(state)


def test_the_stored_order_of_the_codes_is_the_documented_one():
    weight = exact_weight(128, 256, 256, np.float16)
    state = quantize_int4(weight, 256).state_dict()
    codes = (weight / state["scales"].reshape(128, 1) + 8).astype(np.uint32)
    # warp, half, lane row; block; sixteen, eight, lane column, odd
    nibbles = codes.reshape(8, 2, 8, 4, 4, 2, 4, 2).transpose(3, 0, 2, 6, 4, 7, 5, 1).reshape(1, 4, 1024, 8)
    np.testing.assert_array_equal(state["words"].view(np.uint32), (nibbles << 4 * np.arange(8)).sum(-1))
    assert state["header"].tolist() == [1, 128, 256, 256]


def damaged(**changes):
    state = {"words": np.zeros((1, 4, 1024), np.int32), "scales": np.zeros((1, 2, 128), np.float16)}
    return Int4Weight.from_state_dict(state | {"header": np.array([1, 8, 64, 128], np.int32)} | changes)


FP8, ENDS = integers(256, 256, dtype=ml_dtypes.float8_e4m3fn), np.zeros(2, np.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linear(integers(4, 8), integers(8, 4)), "`x` and `weight` do not match"),
        (lambda: linear(integers(4, 8), damaged()), "`x` and `weight` do not match"),
        (lambda: linear(integers(4, 8), integers(4, 8), integers(3)), "`bias` must have 1 or 4"),
        (lambda: linear(integers(4, 8, dtype=np.float32), integers(4, 8)), "`x` must be float16 or bfloat16"),
        (lambda: grouped_matmul(integers(4, 8), integers(3, 8, 8), ENDS), "do not make a grouped product"),
        (lambda: grouped_matmul(integers(4, 8), integers(2, 8, 8), ENDS.astype(int)), "`ends` must be int32"),
        (
            lambda: matmul(FP8, FP8, scale_a=np.ones((256, 2), np.float32), scale_b=1.0, target="sm_90a"),
            r"block scales of \(256, 2\) and \(2, 2\)",
        ),
        (lambda: quantize_int4(integers(8, 64), 48), "`group` cannot be 48"),
        (lambda: quantize_int4(integers(64)), "must be a matrix"),
        (lambda: damaged(header=np.array([2, 8, 64, 128], np.int32)), "not the state of an Int4Weight in format 1"),
        (lambda: damaged(header=np.array([1, 200, 64, 128], np.int32)), "the `words` of a four-bit weight"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(gluon.LaunchError, match=message):
        call()
