"""Models the 32 banks of shared memory, each of which is 4 bytes wide."""

from __future__ import annotations

import numpy as np

BANKS = 32


def phases_of(threads: np.ndarray, offsets: np.ndarray, width: int, writes: bool) -> np.ndarray:
    """Says which accesses go together: a warp's, or half or a quarter of them if each is 8 or 16 bytes wide.

    A wide load serves twice as many lanes at once where, in the whole warp, neighbours at distance 1 or else at
    distance 2 read the same address.

    >>> lanes = np.arange(32)
    >>> [len(set(phases_of(lanes, offsets, 16, writes=False))) for offsets in (lanes * 16, lanes // 2 * 16)]
    [4, 2]
    """
    warps, lanes_per_phase = threads // 32, min(32, 128 // width)
    if lanes_per_phase == 32 or writes:
        return threads // lanes_per_phase
    by_thread = np.full((warps.max() + 1) * 32, -1)
    by_thread[threads] = offsets
    paired = np.zeros(warps.max() + 1, bool)
    for distance in (1, 2):
        partners = by_thread[threads ^ distance]
        paired |= np.bincount(warps, (partners != offsets) & (partners >= 0)) == 0
    return threads // lanes_per_phase & ~paired[warps].astype(int)
