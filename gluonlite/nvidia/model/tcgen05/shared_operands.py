"""Reads the matrix that a shared-memory descriptor of tcgen05 describes.

The descriptor is wgmma's, with a version in bits 46-48 and the swizzle in bits 61-63.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from gluonlite.core.errors import KernelFault, UnsupportedError
from gluonlite.nvidia.model import wgmma
from gluonlite.nvidia.model.tensor_map import CHUNK, swizzled
from gluonlite.simulator.execute.machine import CTA
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import MemoryAccess
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.memory.shared_memory import RANK_SHIFT

_WIDE_ATOMS = 1
"""This mode swizzles lines of 128 bytes in pieces of 32, and repeats after four lines."""
_SWIZZLE_BYTES = {0: 0, _WIDE_ATOMS: 128, 2: 128, 4: 64, 6: 32}
_RESERVED = 3 << 14 | 3 << 30 | 0xFF << 53


def _check(descriptor: int, size: int, transposed: bool) -> None:
    mode, version, is_transposed_tf32 = descriptor >> 61, descriptor >> 46 & 7, transposed and size == 4
    rules = (
        (version != 1, f"bits 46-48 hold {version}", "set them to 1"),
        (descriptor & _RESERVED, f"it sets the reserved bits {descriptor & _RESERVED:#x}", "clear them"),
        (mode not in _SWIZZLE_BYTES, f"there is no swizzle mode {mode}", f"use one of {list(_SWIZZLE_BYTES)}"),
        (
            transposed and is_transposed_tf32 != (mode == _WIDE_ATOMS),
            f"a transposed operand of {8 * size}-bit elements cannot have swizzle mode {mode}",
            "use mode 1 for a transposed tf32 operand, and for no other",
        ),
    )
    for broken, cause, fix in rules:
        if broken:
            summary = f"{descriptor:#018x} is not a valid descriptor of shared memory"
            raise KernelFault("invalid-instruction", summary, cause=cause, fix=fix)
    if descriptor >> 52 & 1 or (mode == _WIDE_ATOMS and not transposed):
        what = "an absolute leading address, or 32-byte atoms along K"
        raise UnsupportedError(f"the simulator has no model of a descriptor with {what}", fix="run this on a GPU")


@lru_cache(maxsize=1024)
def _chunk_addresses(descriptor: int, extent: int, depth: int, size: int, transposed: bool) -> np.ndarray:
    _check(descriptor, size, transposed)
    mode, first_line = descriptor >> 61, descriptor >> 49 & 7
    group = 4 if mode == _WIDE_ATOMS else 8
    addresses = wgmma.unswizzled_chunks(descriptor, _SWIZZLE_BYTES[mode], extent, depth, size, transposed, group)
    if mode == _WIDE_ATOMS:
        return addresses ^ ((addresses >> 7) - first_line) % group * 2 * CHUNK
    return swizzled(addresses, _SWIZZLE_BYTES[mode], first_line)


def read_lines(
    access: MemoryAccess, cta: CTA, descriptor: int, extent: int, depth: int, bits: int, transposed: bool = False
) -> np.ndarray:
    """Returns the bytes of a matrix in the shared memory of `cta`, with a line for each row, or for each k.

    Sixteen elements of 4 or 6 `bits` lie at the start of a chunk, whose other bytes are not read. Each comes back in a
    byte of its own, as tensor memory would hold it.
    """
    chunks = _chunk_addresses(descriptor, extent, depth, max(1, bits // 8), transposed)
    addresses = chunks.ravel() | cta.rank << RANK_SHIFT
    if bits >= 8:
        return checked.read(Space.SHARED, access, addresses, CHUNK).reshape(len(chunks), -1)
    width = 8 if bits == 4 else 4
    pieces = np.add.outer(addresses, np.arange(0, 2 * bits, width)).ravel()
    return spread(checked.read(Space.SHARED, access, pieces, width), bits).reshape(len(chunks), -1)


def spread(packed: np.ndarray, bits: int) -> np.ndarray:
    """Gives each element of 4 or 6 `bits` a byte, in which its sign is bit 5.

    >>> [f"{byte:08b}" for byte in spread(np.array([0xF1], np.uint8), 4)]
    ['00000100', '00111100']
    """
    flat = packed.ravel()
    if bits == 4:
        return np.stack([flat & 15, flat >> 4], axis=1).ravel() << 2
    return np.packbits(np.unpackbits(flat, bitorder="little").reshape(-1, bits), axis=1, bitorder="little").ravel()
