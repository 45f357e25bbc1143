"""`attention_varlen` and its gradients against float64."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import attention_backward, attention_varlen
from tests.kernels.attention.reference import assert_close, bfloat16, check_packed, normal, packed_reference


def test_empty_sequences_and_padding_that_holds_nan(device):
    sinks = normal(2, dtype=np.float32)
    check_packed(device, [70, 0, 140, 3], [70, 5, 140, 0], padding=(3, 5), causal=True, sinks=sinks)


@pytest.mark.long
@pytest.mark.parametrize("queries", [[200, 1, 130], [1, 2, 1]], ids=["prefill", "decode"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": "bottom_right", "deterministic": True},
        {"window": (40, 10), "softcap": 4.0, "dims": (128, 128), "dtype": bfloat16},
        {"causal": True, "dims": (192, 128)},
    ],
    ids=lambda options: "+".join(options),
)
def test_each_option(device, queries, options):
    check_packed(device, queries, [150, 300, 131], **options)


@pytest.mark.long
def test_the_longest_lengths_are_only_hints(device):
    x, starts = normal(200, 1, 64), np.array([0, 30, 200], np.int64)
    out = attention_varlen(*map(device.put, (x, x, x, starts, starts)), 1, 1)
    assert_close(device.get(out), packed_reference(x, x, x, starts, starts)[0])


@pytest.mark.long
@pytest.mark.parametrize("starts", [[-5, 70, 2**31 - 1], [0, 1000, 2000]], ids=str)
def test_starts_beyond_the_arrays_are_clamped(device, starts):
    x, clamped = normal(150, 1, 64), np.clip(starts, 0, 150)
    placed, starts = device.put(x), device.put(np.array(starts, np.int32))
    out, lse = attention_varlen(placed, placed, placed, starts, starts, 150, 150, return_lse=True)
    assert_close(device.get(out), packed_reference(x, x, x, clamped, clamped)[0])
    dv = attention_backward(placed, placed, placed, placed, out, lse, cu_seqlens_q=starts, cu_seqlens_k=starts)[2]
    assert_close(device.get(dv), packed_reference(x, x, x, clamped, clamped, x)[2], roundings=4)


def test_tables_of_unequal_length_are_refused():
    x = normal(8, 1, 64)
    with pytest.raises(gluon.LaunchError, match=r"`cu_seqlens_k` must have the shape \(2,\)"):
        attention_varlen(x, x, x, np.array([0, 8], np.int32), np.array([0, 4, 8], np.int32), 8, 8)
