"""The examples give NumPy's answers, at the sizes where their edges show."""

import re
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from tests.support import needs

EXAMPLES = Path(__file__).parents[2] / "examples"


def load(name, device, feature=None, **options):
    if feature:
        needs(device, feature)
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), **options)


def normal(shape, dtype, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize(("width", "dtype"), [(1, np.float32), (1000, np.float16), (4096, ml_dtypes.bfloat16)])
def test_rmsnorm(device, width, dtype):
    example = load("rmsnorm_fp8", device)
    x, residual, weight = normal((3, width), dtype, 0), normal((3, width), dtype, 1), normal(width, dtype, 2)
    x[1] = residual[1] = 0
    updated = device.put(residual)
    out, scales = map(device.get, example["rmsnorm_fp8"](device.put(x), updated, device.put(weight)))
    out = out.astype(np.float64)
    np.testing.assert_allclose(out * scales[:, None], example["reference"](x, residual, weight), 2**-4, 1e-4)
    assert np.abs(out).max(axis=1).tolist() == [448, 0, 448]
    assert (device.get(updated) == (x.astype(np.float32) + residual).astype(dtype)).all()


@pytest.mark.parametrize(("sizes", "depth", "width", "blocks"), [([130, 0, 3, 64], 328, 136, 3), ([5], 8, 8, None)])
def test_grouped_gemm(device, sizes, depth, width, blocks):
    example = load("grouped_gemm", device, "wgmma")
    a, b = normal((sum(sizes), depth), np.float16, 0), normal((len(sizes), depth, width), np.float16, 1)
    arrays = a, b, np.cumsum([0, *sizes], dtype=np.int32)
    out = example["grouped_gemm"](*map(device.put, arrays), blocks)
    np.testing.assert_allclose(device.get(out), example["reference"](*arrays), 2e-3, 2e-3)


@pytest.mark.parametrize(("taps", "stride", "padding", "dilation"), [((3, 2), 2, 2, 2), ((1, 1), 1, 0, 1)])
def test_convolution(device, taps, stride, padding, dilation):
    example = load("convolution", device, "wgmma")
    images, weights = normal((3, 9, 11, 72), np.float16, 0), normal((*taps, 72, 72), np.float16, 1)
    out = example["convolution"](device.put(images), device.put(weights), stride, padding, dilation)
    expected = example["reference"](images, weights, stride, padding, dilation)
    np.testing.assert_allclose(device.get(out), expected, 2e-3, 2e-3)


@pytest.mark.parametrize(("heads", "key_heads", "dim", "page"), [(6, 2, 64, 24), (16, 1, 128, 128)])
def test_paged_attention(device, heads, key_heads, dim, page):
    example = load("paged_attention", device, "mma_v2")
    lengths = np.array([140, 0, 1, 64], np.int32)
    table = np.random.default_rng(0).permutation(24).astype(np.int32).reshape(4, 6)
    keys, values = normal((2, 24, page, key_heads, dim), np.float16, 1)
    keys[table[2, 0], 1:] = values[table[2, 0], 1:] = np.nan  # What lies past a sequence's end must not matter.
    arrays = normal((4, heads, dim), np.float16, 2), keys, values, table, lengths
    out = example["paged_attention"](*map(device.put, arrays))
    np.testing.assert_allclose(device.get(out), example["reference"](*arrays), 2e-3, 2e-3, equal_nan=False)


@pytest.mark.parametrize(
    ("name", "feature"),
    [
        ("rmsnorm_fp8", None),
        ("grouped_gemm", "wgmma"),
        ("convolution", "wgmma"),
        ("paged_attention", "mma_v2"),
        pytest.param("blackwell_attention", None, marks=pytest.mark.long),
    ],
)
def test_each_runs_as_a_script(device, capsys, name, feature):
    load(name, device, feature, run_name="__main__")
    assert "matches NumPy" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "dim", "dtype", "causal"),
    [
        (1, 100, 520, 64, ml_dtypes.bfloat16, False),
        pytest.param(2, 300, 130, 128, np.float16, True, marks=pytest.mark.long),
        pytest.param(1, 1, 1, 128, np.float16, False, marks=pytest.mark.long),
    ],
)
def test_blackwell_attention(device, heads, queries, keys, dim, dtype, causal):
    example = load("blackwell_attention", device)
    put = device.put if example["has_tensor_memory"](gluon.device_info(target=device.target)) else gluon.to_host
    q, (k, v) = normal((heads, queries, dim), dtype, 0), normal((2, heads, keys, dim), dtype, 1)
    with gluon.record_launches() as launched:
        out = gluon.to_host(example["attention"](put(q), put(k), put(v), causal))
    tolerance = 2 * float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(out.astype(np.float64), example["reference"](q, k, v, causal), tolerance, tolerance)
    assert launched[0].n_spills == 0


@pytest.mark.long
def test_a_transformer_trains_and_decodes_as_on_torchs_attention(device, capsys):
    pytest.importorskip("torch")
    load("train_and_decode", device, run_name="__main__")
    assert "match torch" in capsys.readouterr().out


def test_the_demo_checks_its_product_and_writes_the_ptx(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GLUONLITE_TARGET", "sm_90a")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / "demo.py"))
    path = re.search(r"It matches NumPy.*\nThe PTX is in (.*)", capsys.readouterr().out)[1]
    assert "wgmma.mma_async" in (tmp_path / path).read_text()
