"""Small runs of the Hopper matrix product that between them reach all its synchronisation, for the mutation tests."""

import dataclasses
import functools

import numpy as np

import gluonlite as gluon
from gluonlite.kernels._common.operands import batched
from gluonlite.kernels._gemm.hopper.choice import Choice
from gluonlite.kernels._gemm.hopper.config import Tile
from gluonlite.kernels._gemm.hopper.launch import multiply
from gluonlite.kernels._gemm.product import Product
from tests.support import integers


def run(shape, choice, multiprocessors, out_dtype=np.float16):
    """Shared memory is so small that the ring has two or three stages."""
    M, N, K = shape
    views = [batched(gluon.array_view(x)) for x in (integers(M, K), integers(K, N), integers(M, N, dtype=out_dtype))]
    card = gluon.device_info(views[0], "sm_90a")
    multiply(Product(*views), dataclasses.replace(card, multiprocessors=multiprocessors, shared_bytes=70_000), choice)


GEMM_RUNS = [
    # One program makes three tiles. It stores them during the next tile, or at once if K has too few steps for that.
    functools.partial(run, (64, 384, 320), Choice(Tile(64, 128)), 1),
    functools.partial(run, (64, 384, 192), Choice(Tile(64, 128)), 1, np.float32),
    functools.partial(run, (128, 384, 320), Choice(Tile(64, 128, cluster=2)), 2),
    # Three programs make five tiles, so one is free to help with the last two.
    functools.partial(run, (64, 320, 768), Choice(Tile(64, 64), 1), 3),
]
