"""Chooses the tile of a product, and how many shares its last tiles give away, from the estimated times.

A server changes M on every call, and each tile is a kernel to compile. So each weight gets a short *menu* of tiles,
which between them do best over all M up to 8,192, and a call chooses from that. The shares are a run-time number.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from gluonlite.kernels._gemm.hopper.candidates import Workload, tiles_for
from gluonlite.kernels._gemm.hopper.config import Tile
from gluonlite.kernels._gemm.hopper.estimate import nanoseconds

_MOST_KERNELS = 16
_COPYING_KERNELS = 3
"""These may copy `a`, `b` and the result, and count among the sixteen."""
_MOST_ROWS = 8192
_ALL_SIZES = np.unique(np.r_[np.geomspace(1, _MOST_ROWS, 64), np.linspace(200, _MOST_ROWS, 48)].astype(int))
_SAMPLE_ROWS = np.r_[_ALL_SIZES, np.repeat(2 ** np.arange(4, 14), 3)]
"""Powers of two count several times, since batches and chunks so often have such a size."""
_SHARES = np.array([0, 1, 2, 3, 4, 5, 7, 9, 11, 15])


class Choice(NamedTuple):
    """A tile, and the number of shares in its `Deal`."""

    tile: Tile
    shares: int = 0


def _shares(work: Workload) -> np.ndarray:
    """Work that only the device can count is never shared."""
    return _SHARES[:1] if work.groups or work.ragged_depth else _SHARES


@functools.lru_cache(maxsize=256)
def _menu(work: Workload) -> tuple[Tile, ...]:
    """Adds tiles one at a time, each being the one that then gains most over the sample of M."""
    tiles = tiles_for(work)
    times = np.log(nanoseconds(work, _SAMPLE_ROWS[:, None, None], tiles, _shares(work)).min(axis=2))
    best, chosen = np.full((len(times), 1), np.inf), []
    for _ in range(_MOST_KERNELS - _COPYING_KERNELS * work.may_copy):
        chosen.append(int(np.minimum(times, best).sum(axis=0).argmin()))
        best = np.minimum(best, times[:, chosen[-1:]])
    return tuple(tiles[index] for index in sorted(set(chosen)))


def ranked(work: Workload, tiles: tuple[Tile, ...] | None = None) -> list[Choice]:
    """The possible choices among `tiles`, or among all that suit the work, with the fastest estimate first."""
    tiles, shares = tiles or tiles_for(work._replace(M=0)), _shares(work)
    times = nanoseconds(work, work.M, tiles, shares)
    order = times.argsort(axis=None, kind="stable")[: np.isfinite(times).sum()]
    return [Choice(tiles[place // len(shares)], int(shares[place % len(shares)])) for place in order.tolist()]


@functools.lru_cache(maxsize=1024)
def choose(work: Workload) -> Choice:
    """The best choice on the menu of the work's weight."""
    # The alignment of a column-major `a` changes with M, and the menu must not.
    alignments = work.alignments if work.along_k[0] else (128, work.alignments[1])
    return ranked(work, _menu(work._replace(M=0, alignments=alignments)) if work.M <= _MOST_ROWS else None)[0]
