"""`attention_paged` against float64."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import attention_paged
from tests.kernels.attention.reference import assert_close, bfloat16, check_paged, normal, reference


def test_ragged_lengths(device):
    check_paged(device, [300, 0, 17])


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_fp8_pages_with_a_window(device, target, monkeypatch):
    monkeypatch.setenv("GLUONLITE_TARGET", target)
    pages = {"page": 4, "stored": ml_dtypes.float8_e4m3fn, "scales": (0.5, np.array([2, 3], np.float32))}
    check_paged(device, [100, 2], queries=4, dims=(72, 128), dtype=bfloat16, window=(40, None), **pages)


@pytest.mark.long
@pytest.mark.parametrize("page", [1, 24, 256])
@pytest.mark.parametrize(
    "options",
    [
        {"queries": 40, "softcap": 3.0},
        {"heads": (3, 3), "dims": (256, 256), "sinks": normal(3, dtype=np.float32)},
        {"stored": ml_dtypes.float8_e5m2, "scales": (np.array([0.25], np.float32), None), "scale": -0.3},
    ],
    ids=lambda options: "+".join(options),
)
def test_each_option(device, page, options):
    check_paged(device, [270, 33], page=page, **options)


def test_a_page_out_of_range_reads_as_zeros(device):
    q, pages = normal(1, 4, 1, 64), normal(2, 16, 2, 64)
    table, lengths = np.array([[1, 2, -1, 0]], np.int32), np.array([1000], np.int32)
    keys = np.concatenate([pages[1], 0 * pages[0], 0 * pages[0], pages[0]]).swapaxes(0, 1)[None]
    out, _ = attention_paged(*map(device.put, (q, pages, pages, table, lengths)), return_lse=True)
    assert_close(device.get(out), reference(q, keys, keys)[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"page_table": np.zeros((2, 1), np.int32)}, "a row for each sequence"),
        ({"lengths": np.ones(1, np.float32)}, "`lengths` must be int32 or int64"),
        ({"k_pages": normal(2, 16, 2, 32)}, "do not match"),
        ({"k_scale": np.ones(3, np.float32)}, r"`k_scale` must have the shape \(2,\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_refused(changes, message):
    pages, table = normal(2, 16, 2, 64), np.zeros((1, 1), np.int32)
    arguments = {"q": normal(1, 4, 1, 64), "k_pages": pages, "v_pages": pages, "page_table": table, "lengths": table[0]}
    with pytest.raises(gluon.LaunchError, match=message):
        attention_paged(**arguments | changes)
