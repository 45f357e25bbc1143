"""The paths of the Hopper matrix product that only large problems choose, on small ones."""

import dataclasses
import itertools

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels import matmul
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import batched
from gluonlite.kernels._gemm.hopper import tuning
from gluonlite.kernels._gemm.hopper.candidates import Workload, configure, tiles_for
from gluonlite.kernels._gemm.hopper.choice import Choice, choose, ranked
from gluonlite.kernels._gemm.hopper.config import Tile
from gluonlite.kernels._gemm.hopper.divisor import divide, divisor
from gluonlite.kernels._gemm.hopper.estimate import split
from gluonlite.kernels._gemm.hopper.launch import _deal, multiply
from gluonlite.kernels._gemm.product import Product
from tests.kernels.test_epilogues import keep_and_sum
from tests.kernels.test_formats import block_scaled_case, grouped_reference
from tests.kernels.test_matmul import assert_rounds_to, product
from tests.support import integers

long = pytest.mark.long


def run(device, a, b, choice, multiprocessors, dtype=np.float16, **fields):
    """The result of a product with this choice, on a card of so many multiprocessors."""
    arrays = [device.put(x) for x in (a, b, np.full((len(a), b.shape[-1]), np.nan, dtype))]
    card = dataclasses.replace(gluon.device_info(arrays[0], "sm_90a"), multiprocessors=multiprocessors)
    multiply(Product(*(batched(gluon.array_view(x)) for x in arrays), **fields), card, choice)
    return device.get(arrays[2])


@pytest.mark.parametrize(
    ("shape", "tile", "shares", "multiprocessors", "dtype"),
    [
        pytest.param((200, 520, 264), Tile(128, 256), 0, 2, np.float16, marks=long),
        ((5, 72, 2600), Tile(64, 8, True), 3, 8, np.float16),
        ((64, 320, 768), Tile(64, 64), 1, 3, np.float16),
        pytest.param((440, 128, 1100), Tile(64, 128), 1, 4, np.float16, marks=long),
        ((50, 136, 200), Tile(64, 48, True, cluster=2), 0, 2, np.float16),
        pytest.param((130, 136, 1100), Tile(64, 48, True, cluster=2), 1, 8, np.float16, marks=long),
        pytest.param((2200, 136, 64), Tile(64, 64), 0, 4, np.float16, marks=long),
        pytest.param((400, 520, 200), Tile(128, 192, cluster=2), 0, 4, np.float16, marks=long),
        pytest.param((300, 520, 1600), Tile(128, 176, True), 0, 3, np.float16, marks=long),
        pytest.param((200, 520, 264), Tile(256, 160, True), 0, 4, np.float16, marks=long),
        pytest.param((300, 240, 1600), Tile(128, 112), 2, 7, np.float32, marks=long),
        pytest.param((100, 64, 4200), Tile(64, 64), 9, 20, np.float32, marks=long),
    ],
    ids=str,
)
def test_every_way_to_cut_up_a_product(device, shape, tile, shares, multiprocessors, dtype):
    M, N, K = shape
    a, b = integers(M, K), integers(K, N).copy("F")
    assert_rounds_to(run(device, a, b, Choice(tile, shares), multiprocessors, dtype), product(a, b), dtype)


@pytest.mark.parametrize(
    ("shape", "orders", "choice", "multiprocessors", "corner"),
    [
        ((70, 72, 1300), "CF", Choice(Tile(64, 64), 1), 6, (6, 8)),  # Each of the two helpers does two pieces.
        pytest.param((168, 200, 136), "FC", Choice(Tile(64, 128, cluster=2)), 8, (40, 72), marks=long),
        pytest.param((115, 132, 72), "CF", Choice(Tile(128, 72, True)), 4, (43, 8), marks=long),
        pytest.param((70, 72, 72), "CF", Choice(Tile(64, 64)), 3, (70, 72), marks=long),
    ],
    ids=str,
)
def test_tiles_of_one_round_move_in_and_store_equal_bits(device, shape, orders, choice, multiprocessors, corner):
    """The simulator reports a race if two tiles round a shared element differently, which these values would show."""
    (M, N, K), rng = shape, np.random.default_rng(0)
    a, b = (rng.normal(size=size).astype(np.float16, order) for size, order in zip([(M, K), (K, N)], orders))
    np.testing.assert_allclose(run(device, a, b, choice, multiprocessors, np.float32), product(a, b), atol=2e-3)
    work = Workload(*shape, along_k=(orders[0] == "C", orders[1] == "F"), multiprocessors=multiprocessors)
    assert _deal(work, choice, configure(choice.tile, work))[1].last_corner == corner


def test_a_divisor_is_exact_for_any_int32(device):
    @gluon.jit(do_not_specialize=["by"])
    def kernel(numbers, out, by):
        at = gl.arange(0, 64, gl.BlockedLayout([1], [lanes], [4], [0]))
        for side, result in enumerate(divide(gl.load(numbers + at), by)):
            gl.store(out + side * 64 + at, result)

    lanes, largest = gluon.device_info(target=device.target).target.warp_size, 2**31 - 1
    for value in (1, 2, 3, 7, 132, 2**16 + 1, 2**30, 2**30 + 1, largest):
        multiples = np.linspace(1, largest // value, 31).astype(np.int64) * value
        numbers, out = np.r_[0, multiples - 1, multiples, largest], device.put(np.zeros((2, 64), np.int32))
        kernel[(1,)](device.put(numbers.astype(np.int32)), out, divisor(value))
        np.testing.assert_array_equal(device.get(out), divmod(numbers, value))


def test_the_steps_have_no_barrier_of_the_cta(device):
    if device.is_gpu:
        pytest.skip("only the simulator counts barriers")

    def barriers(K):
        a, b = integers(64, K), integers(K, 64)
        with gluon.simulator.profile() as profile, gluon.record_launches() as kernels:
            np.testing.assert_array_equal(run(device, a, b, Choice(Tile(64, 64)), 1, np.float32), product(a, b))
        assert "mbarrier.arrive.shared" in kernels[0].asm["ptx"]
        return profile.total.barriers

    assert barriers(128) == barriers(256)


@long
@pytest.mark.parametrize("tile", [Tile(128, 256), Tile(128, 128, cluster=2)], ids=str)
def test_block_scales_in_shared_tiles(device, tile):
    a, b, *scales, expected = block_scaled_case(100, 200, 1000)
    block_scales = tuple(gluon.array_view(device.put(scale)) for scale in scales)
    got = run(device, a, b, Choice(tile, 1), 8, np.float32, block_scales=block_scales)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("tile", [Tile(64, 128), pytest.param(Tile(128, 48, True), marks=long)], ids=str)
def test_groups_whose_tiles_are_stored_during_the_next(device, tile):
    a, b, ends = integers(200, 264), integers(3, 264, 136), np.array([5, 5, 170], np.int32)
    got = run(device, a, b, Choice(tile), 2, ends=gluon.array_view(device.put(ends)))
    assert_rounds_to(got, grouped_reference(a, b, ends), np.float16)


def test_only_the_owner_of_a_shared_tile_runs_the_epilogue(device):
    a, b = integers(40, 1032), integers(1032, 32)
    kept, sums = device.put(np.zeros((40, 32), np.float32)), device.put(np.zeros(32, np.float32))
    run(device, a, b, Choice(Tile(64, 64), 2), 3, finish=Finish(epilogue=keep_and_sum, arguments=(kept, 32, sums)))
    np.testing.assert_array_equal(device.get(sums), (product(a, b) + 1).sum(0))


@pytest.mark.parametrize(
    ("work", "most"),
    [
        (Workload(0, 5120, 13824), 16),
        (Workload(0, 1193, 4136, alignments=(16, 16), may_copy=True), 13),
        (Workload(0, 28672, 8192, format="four-bit"), 16),
    ],
    ids=str,
)
def test_all_numbers_of_rows_share_a_few_kernels(work, most):
    works = [work._replace(M=M) for M in [*range(1, 130, 3), *range(130, 8193, 61)]]
    assert 4 < len({(choose(each).tile, configure(choose(each).tile, each)) for each in works}) <= most


def test_a_new_number_of_rows_or_of_shares_needs_no_new_kernel():
    b, card = integers(1100, 64), dataclasses.replace(gluon.device_info(integers(1), "sm_90a"), multiprocessors=4)
    with gluon.record_launches() as kernels:
        for M, shares in [(1, 0), (16, 1), (17, 2)]:
            arrays = integers(M, 1100 + 4)[:, :1100], b, np.zeros((M, 64), np.float16)
            multiply(Product(*(batched(gluon.array_view(x)) for x in arrays)), card, Choice(Tile(64, 64), shares))
    assert len(kernels) == 3 and len(set(kernels)) == 1


def test_every_choice_gives_each_piece_enough_steps_to_store_the_tile_before():
    for shape in [(256, 256, 16384), (5000, 3000, 2008), (2224, 2272, 520), (3, 18432, 7168)]:
        work = Workload(*shape)
        shared = [choice for choice in ranked(work) if choice.shares]
        assert shared
        for tile, shares in shared:
            config = configure(tile, work)
            tiles = gluon.cdiv(work.M, tile.height) * gluon.cdiv(work.N, tile.width)
            steps = gluon.cdiv(work.K, config.depth)
            dealt = split(tiles, 132 // tile.cluster, steps, shares)
            fewest = config.panels if config.overlap and dealt.rounds else 1
            assert min(dealt.share_steps, steps - shares * dealt.share_steps) >= fewest
            assert dealt.left_over < dealt.programs <= 132 // tile.cluster


def test_every_tile_has_room_for_a_ring_and_panels_that_can_be_swizzled():
    formats = "16-bit", "fast fp8", "fp8", "block-scaled", "four-bit"
    for format, out_bytes, narrowing in itertools.product(formats, (2, 4), (0, 1, 2)):
        if format != "four-bit" or (out_bytes, narrowing) == (2, 0):
            work = Workload(0, 4096, 4096, format=format, out_bytes=out_bytes, narrowing=narrowing)
            configs = [configure(tile, work) for tile in tiles_for(work)]
            assert min(config.stages for config in configs) >= 2
            assert all(config.panel[1] * out_bytes % 32 == 0 for config in configs)


def test_tuning_times_once_and_keeps_the_winner(monkeypatch):
    timed = []

    def time_each(product, device, choices):
        timed.append(choices)
        return [2.0, 1.0, *[3.0] * (len(choices) - 2)]

    monkeypatch.setattr(tuning, "_time_each", time_each)
    arrays = [batched(gluon.array_view(integers(*shape))) for shape in [(300, 2048), (2048, 520), (300, 520)]]
    card = dataclasses.replace(gluon.device_info(arrays[0], "sm_90a"), is_gpu=True, multiprocessors=132)
    winners = [tuning.tuned_choice(Product(*arrays), card) for _ in range(2)]
    assert len(timed) == 1 and winners == [timed[0][1]] * 2


@pytest.mark.gpu
@pytest.mark.parametrize(
    "shape", [(4096, 4096, 8192), (5000, 3000, 2008), (256, 256, 16384), (3, 4096, 14336)], ids=str
)
def test_a_thousand_launches_give_the_same_bits(shape):
    torch = pytest.importorskip("torch")
    M, N, K = shape
    a, b = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in [(M, K), (K, N)])
    first, differences = matmul(a, b), torch.zeros((), device="cuda")
    for _ in range(100 if M * N * K > 1e11 else 1000):
        differences += (matmul(a, b) != first).any()
    assert differences.item() == 0


@pytest.mark.gpu
def test_a_chain_of_products_waits_for_each_result_in_a_cuda_graph_too():
    torch = pytest.importorskip("torch")
    x, weight = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in [(7, 4096), (4096, 4096)])

    def chain(wait):
        result = x
        for _ in range(20):
            result = matmul(result, weight, scale_a=1 / 64, out_dtype=gl.bfloat16)
            wait()
        return result

    assert torch.equal(chain(torch.cuda.synchronize), chain(lambda: None))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = chain(lambda: None)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert torch.equal(out, chain(torch.cuda.synchronize))
