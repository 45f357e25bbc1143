"""`attention` and its gradients against float64. `--target` chooses the kernels."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import attention, attention_backward
from tests.kernels.attention.reference import assert_close, bfloat16, check_dense, normal, operands, reference

long = pytest.mark.long


@pytest.mark.parametrize(
    ("shape", "dtype", "causal"),
    [
        ((1, 2, 1, 140, 200, 128), bfloat16, True),
        *(
            pytest.param((1, 2, 1, 330, 330, dim), np.float16, causal, marks=long)
            for dim in (64, 128, 256)
            for causal in (False, True)
        ),
    ],
    ids=str,
)
def test_matches_float64(device, shape, dtype, causal):
    check_dense(device, *operands(*shape, dtype), causal=causal)


@long
@pytest.mark.parametrize("causal", [False, True, "bottom_right"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1, 1), (2, 6, 2, 3, 130), (1, 1, 1, 700, 50), (1, 3, 3, 256, 256)], ids=str
)
def test_any_lengths_and_groups(device, shape, causal):
    check_dense(device, *operands(*shape, 128), causal=causal)


@long
@pytest.mark.parametrize("dims", [(8, 8), (96, 96), (160, 160), (192, 128), (40, 200), (224, 224)], ids=str)
def test_any_head_dimensions(device, dims):
    check_dense(device, *operands(1, 1, 1, 140, 150, dims[0], value_dim=dims[1]), causal=True)


@long
@pytest.mark.parametrize("queries", [5, 300])
@pytest.mark.parametrize(
    "options",
    [
        {"scale": 0.0},
        {"scale": -0.25},
        {"window": (150, 20)},
        {"window": (0, 0)},
        {"window": (None, 200)},
        {"window": (70, None), "causal": "bottom_right"},
        {"softcap": 2.0, "causal": True},
        {"softcap": 1e4},
        {"sinks": np.array([3, -np.inf], np.float32), "window": (3, 0)},
        {"mask": normal(400) > 0},
        {"mask": normal(2, 1, 400, dtype=np.float32), "softcap": 5.0},
    ],
    ids=lambda options: "+".join(options),
)
def test_each_option(device, queries, options):
    check_dense(device, *operands(1, 2, 1, queries, 400, 64), **options)


def test_few_queries_share_split_keys(device):
    arrays, sinks = operands(2, 4, 2, 3, 300, 64), normal(4, dtype=np.float32)
    with gluon.record_launches() as kernels:
        check_dense(device, *arrays, gradients=False, causal="bottom_right", sinks=sinks)
    assert [kernel.name for kernel in kernels] == ["portable_attention", "merge_splits"]


@long
@pytest.mark.parametrize("lowest", [False, -np.inf], ids=["boolean", "additive"])
def test_a_query_that_sees_no_key_gives_zeros(device, lowest):
    q, k, v = operands(1, 1, 1, 70, 90, 64)
    seen = (normal(70, 90) > 0) & (np.arange(70)[:, None] % 3 > 0)
    mask = np.where(seen, 0, lowest).astype(np.float16) if lowest else seen
    check_dense(device, q, k, v, mask=mask)
    *arrays, mask = map(device.put, (q, k, v, mask))
    out, lse = attention(*arrays, mask=mask, return_lse=True)
    dq = attention_backward(arrays[0], *arrays, out, lse, mask=mask)[0]
    assert not device.get(out)[:, :, ::3].any() and not device.get(dq)[:, :, ::3].any()


@long
def test_the_lowest_float_as_a_mask_stays_finite(device):
    q, k, v = operands(1, 1, 1, 70, 90, 64)
    mask = np.triu(np.full((70, 90), np.finfo(np.float32).min), -5)
    assert_close(
        device.get(attention(*map(device.put, (q, k, v)), mask=device.put(mask))), reference(q, k, v, mask=mask)[0]
    )


@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 1e4), pytest.param(bfloat16, 1e17, marks=long)])
def test_huge_scores_pick_the_best_key(device, dtype, size):
    q, k, v = operands(1, 1, 1, 70, 150, 64, dtype)
    q, k = (x * dtype(size) for x in (q, k))
    assert_close(device.get(attention(*map(device.put, (q, k, v)))), reference(q, k, v)[0])


@long
def test_huge_scores_send_the_gradient_to_the_best_value(device):
    q, k, v = operands(1, 1, 1, 70, 150, 64, bfloat16)
    q, k, d_out = q * bfloat16(1e5), k * bfloat16(1e5), normal(*q.shape, dtype=bfloat16, seed=3)
    arrays = list(map(device.put, (q, k, v)))
    dq, dk, dv = map(device.get, attention_backward(device.put(d_out), *arrays, *attention(*arrays, return_lse=True)))
    assert np.isfinite(dq).all() and np.isfinite(dk).all()
    assert_close(dv, reference(q, k, v, d_out)[2])


def test_a_row_of_minus_infinities_gives_zeros(device):
    q, k = np.ones((2, 1, 1, 70, 64), np.float16)
    k[..., 0] = -np.inf
    out, lse = map(device.get, attention(*map(device.put, (q, k, q)), return_lse=True))
    assert (out == 0).all() and (lse == -np.inf).all()


def test_strided_operands(device):
    q, k, v = operands(2, 2, 2, 40, 150, 128)
    by_token = np.ascontiguousarray(k[..., :64].swapaxes(1, 2)).swapaxes(1, 2)
    got = attention(device.put(q)[:, :, :, 64:], device.put(by_token), device.put(v)[:, :, :, 1::2])
    assert_close(device.get(got), reference(q[..., 64:], by_token, v[..., 1::2])[0])


def test_out_may_be_a_view_but_not_an_operand(device):
    q, k, v = operands(1, 2, 2, 40, 70, 64)
    arrays, whole = list(map(device.put, (q, k, v))), device.put(np.zeros((1, 2, 48, 128), np.float16))
    attention(*arrays, out=whole[:, :, 8:, 64:])
    assert_close(device.get(whole), np.pad(reference(q, k, v)[0], ((0, 0), (0, 0), (8, 0), (64, 0))))
    with pytest.raises(gluon.LaunchError, match="memory of its own"):
        attention(*arrays, out=arrays[0])


@long
@pytest.mark.parametrize("shape", [(1, 2, 2, 5, 0), (1, 2, 2, 0, 5), (0, 2, 2, 5, 5)], ids=str)
def test_empty_operands(device, shape):
    check_dense(device, *operands(*shape, 64))


_SMALL = operands(1, 1, 1, 8, 8, 64)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (operands(1, 1, 1, 8, 8, 20), {}, "multiple of 8, up to 256"),
        (operands(1, 1, 1, 8, 8, 64, value_dim=264), {}, "multiple of 8, up to 256"),
        (operands(1, 3, 2, 8, 8, 64), {}, "not a multiple"),
        (operands(1, 1, 1, 8, 8, 64, np.float32), {}, "`q` must be float16 or bfloat16"),
        ([x[0] for x in _SMALL], {}, "do not match"),
        (_SMALL, {"causal": "lower"}, "`causal` cannot be 'lower'"),
        (_SMALL, {"window": (-1, 0)}, "`window` cannot be"),
        (_SMALL, {"window": 4}, "`window` cannot be"),
        (_SMALL, {"softcap": 0}, "`softcap` cannot be"),
        (_SMALL, {"scale": np.nan}, "`scale` cannot be"),
        (_SMALL, {"sinks": np.ones(2, np.float32)}, r"`sinks` must have the shape \(1,\)"),
        (_SMALL, {"mask": np.ones((8, 7), bool)}, "does not broadcast"),
        (_SMALL, {"mask": np.ones((8, 8), np.int32)}, "`mask` must be bool or"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused(arguments, options, message):
    with pytest.raises(gluon.LaunchError, match=message):
        attention(*arguments, **options)


def test_a_scale_that_overflows_under_its_cap_is_refused():
    with pytest.raises(gluon.LaunchError, match="too large for a `softcap`"):
        attention(*operands(1, 1, 1, 4, 4, 64), scale=1e20, softcap=1e-25)


@pytest.mark.long
@pytest.mark.parametrize("power", [-58, 63])
def test_scales_at_both_ends_of_float32(device, power):
    q, k, v = operands(1, 1, 1, 70, 40, 64, bfloat16)
    q, k = ((x.astype(np.float32) * 2.0**-power / 4).astype(bfloat16) for x in (q, k))
    check_dense(device, q, k, v, gradients=False, scale=4.0**power)
