"""The paths of the Hopper kernels that only large problems choose, on small ones."""

import dataclasses

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import batched
from gluonlite.kernels._gemm.hopper import launch as gemm
from gluonlite.kernels._gemm.hopper.tiling import Problem, choose, fitted
from tests.kernels.test_matmul import assert_rounds_to, product
from tests.support import integers

SHARED_BYTES = 232448


def small_card(array, multiprocessors):
    return dataclasses.replace(gluon.device_info(array, "sm_90a"), multiprocessors=multiprocessors)


@pytest.mark.parametrize(
    ("shape", "tile", "choices"),
    [
        ((400, 520, 264), (128, 256), {"overlap": True}),
        ((400, 520, 200), (128, 192), {"overlap": True, "cluster": 2}),
        ((440, 128, 2600), (64, 128), {"overlap": True, "stream": True}),
        ((384, 128, 1280), (64, 128), {"overlap": True, "stream": True, "cluster": 2}),
        ((2200, 136, 64), (64, 64), {}),
        ((72, 72, 520), (128, 128), {"parts": 4}),
    ],
    ids=str,
)
def test_every_way_to_cut_up_a_gemm(device, shape, tile, choices):
    M, N, K = shape
    a, b = integers(M, K), integers(K, N)
    arrays = [device.put(x) for x in (a, b, np.full((M, N), np.nan, np.float16))]
    tiling = fitted(*tile, 4 if "parts" in choices else 2, SHARED_BYTES, **choices)
    gemm.multiply(*(batched(gluon.array_view(x)) for x in arrays), Finish(), False, small_card(arrays[0], 4), tiling)
    assert_rounds_to(device.get(arrays[2]), product(a, b), np.float16)


def test_few_tiles_share_out_k():
    assert choose(Problem(1, 256, 256, 256, 2, 0, False, True), 132, SHARED_BYTES).parts > 1
    assert choose(Problem(1, 8192, 8192, 128, 2, 0, False, True), 132, SHARED_BYTES).stream


def calls(torch):
    def random(*shape):
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    for M, N, K in [(4096, 4096, 8192), (5000, 3000, 2008), (256, 256, 16384), (1024, 1024, 1024)]:
        yield lambda a=random(M, K), b=random(K, N): gluon.kernels.matmul(a, b)  # noqa: B008
    for dim, causal in [(64, False), (64, True), (128, False), (128, True), (256, True)]:
        yield lambda x=random(3, 2, 8, 2100, dim), causal=causal: gluon.kernels.attention(*x, causal=causal)  # noqa: B008


@pytest.mark.gpu
def test_a_thousand_launches_give_the_same_bits():
    torch = pytest.importorskip("torch")
    for call in calls(torch):
        first, differences = call(), torch.zeros((), device="cuda")
        for _ in range(1000):
            differences += (call() != first).any()
        assert differences.item() == 0


@pytest.mark.gpu
def test_stream_k_replays_in_a_cuda_graph():
    torch = pytest.importorskip("torch")
    a, b = (torch.randn(4096, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    gluon.kernels.matmul(a, b.T)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = gluon.kernels.matmul(a, b.T)
    for _ in range(3):
        a.normal_()
        graph.replay()
        assert torch.equal(out, gluon.kernels.matmul(a, b.T))
