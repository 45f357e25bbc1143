import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import attention

bfloat16 = ml_dtypes.bfloat16


def operands(batch, heads, key_heads, queries, keys, dim, dtype=np.float16):
    random = np.random.default_rng(0)
    shapes = [(batch, heads, queries, dim), *[(batch, key_heads, keys, dim)] * 2]
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def reference(q, k, v, causal=False, scale=None):
    q, k, v = (np.repeat(x.astype(np.float64), q.shape[1] // x.shape[1], axis=1) for x in (q, k, v))
    scores = q @ k.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    peak = scores.max(3, keepdims=True)
    sums = np.exp(scores - peak).sum(3, keepdims=True)
    return np.exp(scores - peak) / sums @ v, (peak + np.log(sums))[..., 0]


def assert_close(got, expected):
    """The weights and the result are each rounded once, by at most half a unit in the last place."""
    unit = float(ml_dtypes.finfo(got.dtype).eps)
    error = got.astype(np.float64) - expected
    assert np.linalg.norm(error) <= unit / 2 * np.linalg.norm(expected)
    assert np.abs(error).max() <= unit * np.abs(expected).max()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("dim", "dtype"), [(64, np.float16), (128, bfloat16), (256, np.float16)])
def test_matches_float64(device, dim, dtype, causal):
    q, k, v = operands(1, 2, 1, 330, 330, dim, dtype)
    out, lse = attention(*map(device.put, (q, k, v)), causal=causal, return_lse=True)
    expected, expected_lse = reference(q, k, v, causal)
    assert_close(device.get(out), expected)
    np.testing.assert_allclose(device.get(lse), expected_lse, atol=1e-4)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1, 1), (2, 6, 2, 3, 130), (1, 1, 1, 700, 50), (1, 3, 3, 256, 256)], ids=str
)
def test_any_lengths_and_groups(device, shape, causal):
    q, k, v = operands(*shape, 128)
    assert_close(device.get(attention(*map(device.put, (q, k, v)), causal=causal)), reference(q, k, v, causal)[0])


@pytest.mark.parametrize("scale", [3.0, 0.0, -0.25])
def test_any_scale(device, scale):
    q, k, v = operands(1, 1, 1, 70, 150, 64)
    assert_close(device.get(attention(*map(device.put, (q, k, v)), scale=scale)), reference(q, k, v, scale=scale)[0])


@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 1e4), (bfloat16, 1e17)])
def test_huge_scores_pick_the_best_key(device, dtype, size):
    q, k, v = operands(1, 1, 1, 70, 150, 64, dtype)
    q, k = (x * dtype(size) for x in (q, k))
    assert_close(device.get(attention(*map(device.put, (q, k, v)))), reference(q, k, v)[0])


def test_a_row_of_minus_infinities_gives_zeros(device):
    q, k = np.ones((2, 1, 1, 70, 64), np.float16)
    k[..., 0] = -np.inf
    out, lse = map(device.get, attention(*map(device.put, (q, k, q)), return_lse=True))
    assert (out == 0).all() and (lse == -np.inf).all()


def test_an_unknown_causal_is_refused():
    with pytest.raises(gluon.LaunchError, match="`causal` cannot be 'lower'"):
        attention(*operands(1, 1, 1, 8, 8, 64), causal="lower")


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


def test_no_keys_gives_zeros(device):
    out, lse = attention(*map(device.put, operands(1, 2, 2, 5, 0, 64)), return_lse=True)
    np.testing.assert_array_equal(device.get(out), np.zeros((1, 2, 5, 64)))
    np.testing.assert_array_equal(device.get(lse), np.full((1, 2, 5), -np.inf))


@pytest.mark.gpu
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("dim", [64, 128, 256])
def test_error_is_at_most_twice_torchs(dim, dtype, causal):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    q, k, v = (torch.randn(3, heads, 2100, dim, device="cuda", dtype=getattr(torch, dtype)) for heads in (8, 2, 2))

    def peer(*operands):
        return torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=causal, enable_gqa=True)

    exact = peer(q.double(), k.double(), v.double())
    ours, theirs = attention(q, k, v, causal=causal) - exact, peer(q, k, v) - exact
    assert ours.abs().max() <= 2 * theirs.abs().max()
    assert ours.norm() <= 2 * theirs.norm()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (operands(1, 1, 1, 8, 8, 96), "head dimension must be one of"),
        (operands(1, 3, 2, 8, 8, 64), "not a multiple"),
        (operands(1, 1, 1, 8, 8, 64, np.float32), "`q` must be float16 or bfloat16"),
        ([x[0] for x in operands(1, 1, 1, 8, 8, 64)], "do not match"),
    ],
)
def test_unsupported_input_is_refused(arguments, message):
    with pytest.raises(gluon.LaunchError, match=message):
        attention(*arguments)
