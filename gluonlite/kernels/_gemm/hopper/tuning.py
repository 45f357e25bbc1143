"""`tune=True`: times the choices that the estimate likes best, and keeps the winner."""

from __future__ import annotations

import functools
import statistics
from collections import Counter
from typing import Any

import gluonlite as gluon
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import padded, with_aligned_rows
from gluonlite.kernels._gemm.hopper.choice import Choice, choose, ranked
from gluonlite.kernels._gemm.hopper.launch import multiply, workload
from gluonlite.kernels._gemm.product import Product

_MOST_TILES = 8
_MOST_SHARES_OF_A_TILE = 2
_TURNS, _TURN_MS = 3, 3


def _shortlist(choices: list[Choice]) -> list[Choice]:
    """The first few tiles among `choices`, each with its first few numbers of shares."""
    taken, shortlist = Counter[Any](), []
    for choice in dict.fromkeys(choices):
        if taken[choice.tile] < _MOST_SHARES_OF_A_TILE and (choice.tile in taken or len(taken) < _MOST_TILES):
            taken[choice.tile] += 1
            shortlist.append(choice)
    return shortlist


def _time_each(product: Product, device: Any, choices: list[Choice]) -> list[float]:
    """The milliseconds of each choice. The trials leave out the epilogue and write to scratch memory."""
    scratch = with_aligned_rows((*product.out.shape[:2], product.columns), product.out.dtype, product.out)
    trial = product._replace(out=padded(scratch), finish=Finish(*product.finish[:3]))
    runs = [functools.partial(multiply, trial, device, choice) for choice in choices]
    for run in runs:
        run()  # Compiling between the timings would let the card cool.
    # The choices take turns, so that the card's heat and clocks treat them alike.
    turns = [[gluon.testing.do_bench(run, 0, _TURN_MS, return_mode="median") for run in runs] for _ in range(_TURNS)]
    return [statistics.median(times) for times in zip(*turns)]


def tuned_choice(product: Product, device: Any) -> Choice:
    """The fastest choice for the product on this card. The simulator times nothing, and takes the usual one."""
    work = workload(product, device)
    if not device.is_gpu:
        return choose(work)
    choices = _shortlist([choose(work), *ranked(work)])

    def find_fastest() -> int:
        times = _time_each(product, device, choices)
        return times.index(min(times))

    return choices[gluon.remembered(("matmul", device.name, product.a.dtype.name, work, choices), find_fastest)]
