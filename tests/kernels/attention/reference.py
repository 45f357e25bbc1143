"""Attention and its gradients in float64, and what the tests of attention share."""

import dataclasses

import ml_dtypes
import numpy as np

import gluonlite as gluon

bfloat16 = ml_dtypes.bfloat16


def normal(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def operands(batch, heads, key_heads, queries, keys, dim, dtype=np.float16, value_dim=None):
    shapes = (batch, heads, queries, dim), (batch, key_heads, keys, dim), (batch, key_heads, keys, value_dim or dim)
    return [normal(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def visible(queries, keys, causal=False, window=None):
    distance = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries) * (causal == "bottom_right")
    left, right = (np.inf if side is None else side for side in window or (None, None))
    return (distance >= -left) & (distance <= (0 if causal else right))


def reference(q, k, v, d_out=None, *, causal=False, scale=None, window=None, softcap=None, sinks=None, mask=None):
    """Gives `(out, lse)`, or with `d_out` the gradients of q, k, v and the sinks."""
    (batch, heads, queries, dim), (_, key_heads, keys, _) = q.shape, k.shape
    q, k, v = (np.repeat(x.astype(np.float64), heads // x.shape[1], axis=1) for x in (q, k, v))
    scale = dim**-0.5 if scale is None else scale
    scores, slopes = q @ k.swapaxes(2, 3) * scale, 1.0
    if softcap:
        scores, slopes = softcap * np.tanh(scores / softcap), 1 - np.tanh(scores / softcap) ** 2
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(np.float64)
    scores = np.where(visible(queries, keys, causal, window), scores, -np.inf)
    sink = np.full(heads, -np.inf) if sinks is None else sinks.astype(np.float64)
    scores = np.concatenate([scores, np.broadcast_to(sink[:, None, None], (batch, heads, queries, 1))], 3)
    peak = scores.max(3, keepdims=True)
    weights = np.exp(scores - np.where(peak == -np.inf, 0, peak))
    totals = np.maximum(weights.sum(3, keepdims=True), 1)
    weights, sink_weights = (weights / totals)[..., :-1], (weights / totals)[..., -1]
    out = weights @ v
    if d_out is None:
        return out, (peak + np.log(totals))[..., 0]
    d_out = d_out.astype(np.float64)
    deltas = (out * d_out).sum(3)
    d_scores = weights * (d_out @ v.swapaxes(2, 3) - deltas[..., None]) * slopes * scale
    dk, dv = (
        (x.swapaxes(2, 3) @ y).reshape(batch, key_heads, heads // key_heads, keys, y.shape[3]).sum(2)
        for x, y in [(d_scores, q), (weights, d_out)]
    )
    return d_scores @ k, dk, dv, -(sink_weights * deltas).sum((0, 2))


def packed_reference(q, k, v, query_starts, key_starts, d_out=None, **options):
    """Does the same for [tokens, heads, dim], one sequence at a time."""
    lse = np.full((q.shape[1], len(q)), -np.inf)
    if options.get("sinks") is not None:
        lse[:] = options["sinks"][:, None]
    out, dq, dk, dv = (np.zeros(shape) for shape in ((*q.shape[:2], v.shape[2]), q.shape, k.shape, v.shape))
    d_sinks = np.zeros(q.shape[1])
    for rows, columns in zip(*(map(slice, starts[:-1], starts[1:]) for starts in (query_starts, key_starts))):
        arrays = [x.swapaxes(0, 1)[None] for x in (q[rows], k[columns], v[columns])]
        if d_out is None:
            part, (lse[:, rows],) = reference(*arrays, **options)
            out[rows] = part[0].swapaxes(0, 1)
        else:
            *parts, of_sinks = reference(*arrays, d_out[rows].swapaxes(0, 1)[None], **options)
            dq[rows], dk[columns], dv[columns] = (part[0].swapaxes(0, 1) for part in parts)
            d_sinks += of_sinks
    return (out, lse) if d_out is None else (dq, dk, dv, d_sinks)


def assert_close(got, expected, roundings=2, dtype=None, floor=0.0):
    """Each rounding on the way to a result costs at most a quarter of `eps` in norm, and half of it in any element.

    The weights and the result are each rounded once. A gradient also reads the rounded `out`. `floor` is the size of
    the terms of a sum that cancels.
    """
    assert got.shape == expected.shape
    unit, error = roundings * float(ml_dtypes.finfo(dtype or got.dtype).eps), got.astype(np.float64) - expected
    assert np.linalg.norm(error) <= unit / 4 * max(np.linalg.norm(expected), floor * error.size**0.5)
    assert np.abs(error).max(initial=0) <= unit / 2 * np.abs(expected).max(initial=floor)


def assert_results(device, got, expected):
    assert_close(device.get(got[0]), expected[0])
    np.testing.assert_allclose(device.get(got[1]), expected[1], rtol=1e-5, atol=1e-4)


def assert_gradients(device, got, expected):
    got = [device.get(gradient) for gradient in got]
    for gradient, exact in zip(got[:3], expected):
        assert_close(gradient, exact, roundings=4, floor=0.02)
    if len(got) == 4:
        assert_close(got[3], expected[3], roundings=4, dtype=got[0].dtype, floor=4.0)


def put_options(device, options):
    return {name: device.put(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}


def on_small_card(work, multiprocessors):
    """Makes a small problem take the paths of a large one."""
    return work._replace(device=dataclasses.replace(work.device, multiprocessors=multiprocessors))


def check_dense(device, q, k, v, gradients=True, deterministic=False, **options):
    arrays, given = [device.put(x) for x in (q, k, v)], put_options(device, options)
    results = gluon.kernels.attention(*arrays, return_lse=True, **given)
    assert_results(device, results, reference(q, k, v, **options))
    if gradients:
        d_out = normal(*results[0].shape, dtype=q.dtype, seed=3)
        got = gluon.kernels.attention_backward(
            device.put(d_out), *arrays, *results, deterministic=deterministic, **given
        )
        assert_gradients(device, got, reference(q, k, v, d_out, **options))


def check_packed(
    device,
    query_lengths,
    key_lengths,
    heads=(2, 1),
    dims=(64, 64),
    dtype=np.float16,
    padding=(0, 0),
    deterministic=False,
    **options,
):
    """The tokens of `padding`, before and after the sequences, hold NaN."""
    starts = [np.cumsum([padding[0], *lengths], dtype=np.int32) for lengths in (query_lengths, key_lengths)]
    sides = [(0, heads[0], dims[0]), (1, heads[1], dims[0]), (1, heads[1], dims[1]), (0, heads[0], dims[1])]
    q, k, v, d_out = arrays = [
        normal(starts[side][-1] + padding[1], count, dim, dtype=dtype, seed=seed)
        for seed, (side, count, dim) in enumerate(sides)
    ]
    for x in arrays:
        x[: padding[0]] = x[len(x) - padding[1] :] = np.nan
    *placed, placed_d_out = map(device.put, arrays)
    given = put_options(device, options | {"cu_seqlens_q": starts[0], "cu_seqlens_k": starts[1]})
    given |= {"max_seqlen_q": max(query_lengths, default=0), "max_seqlen_k": max(key_lengths, default=0)}
    results = gluon.kernels.attention_varlen(*placed, return_lse=True, **given)
    assert_results(device, results, packed_reference(q, k, v, *starts, **options))
    got = gluon.kernels.attention_backward(placed_d_out, *placed, *results, deterministic=deterministic, **given)
    assert_gradients(device, got, packed_reference(q, k, v, *starts, d_out, **options))


def check_paged(
    device,
    lengths,
    queries=1,
    heads=(4, 2),
    dims=(64, 64),
    page=16,
    dtype=np.float16,
    stored=None,
    scales=(None, None),
    **options,
):
    """Every slot that no query sees holds NaN, and every unused entry of the table is out of range."""
    batch, width = len(lengths), max(lengths) // page + 2
    table = np.random.default_rng(0).permutation(batch * width).astype(np.int32).reshape(batch, width)
    q = normal(batch, heads[0], queries, dims[0], dtype=dtype)
    pages = [np.full((batch * width, page, heads[1], dim), np.nan).astype(stored or dtype) for dim in dims]
    expected = []
    for item, length in enumerate(lengths):
        tokens = np.flatnonzero(visible(queries, length, "bottom_right", options.get("window")).any(0))
        dense = [
            normal(length, heads[1], dim, dtype=stored or dtype, seed=item + side) for side, dim in enumerate(dims)
        ]
        for cache, x in zip(pages, dense):
            cache[table[item, tokens // page], tokens % page] = x[tokens]
        table[item, -(-length // page) :] = 2**30
        k, v = (
            x.astype(np.float64).swapaxes(0, 1)[None] * np.reshape(1 if scale is None else scale, (-1, 1, 1))
            for x, scale in zip(dense, scales)
        )
        expected.append(reference(q[item : item + 1], k, v, causal="bottom_right", **options))
    arrays = map(device.put, (q, *pages, table, np.array(lengths, np.int32)))
    given = put_options(device, options | {"k_scale": scales[0], "v_scale": scales[1]})
    results = gluon.kernels.attention_paged(*arrays, return_lse=True, **given)
    assert_results(device, results, [np.concatenate(parts) for parts in zip(*expected)])
