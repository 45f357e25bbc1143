"""Global memory is the host's own: kernels work on the arrays of a launch in place, and pointers are host addresses.

Each array has a *window*, which says what may be touched. Arrays that overlap share a *region*, which finds races.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gluonlite.core.errors import FaultKind, KernelFault
from gluonlite.simulator.arguments import HostArray
from gluonlite.simulator.memory import other_arrays
from gluonlite.simulator.memory.access import MemoryAccess
from gluonlite.simulator.memory.window import Window
from gluonlite.simulator.races.global_region import GlobalRegion
from gluonlite.simulator.races.shadow import WIDEST, Region

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import LaunchState

Share = tuple[Region, np.ndarray | None, np.ndarray]
"""This is a region, a mask of the addresses that lie in it or None for all, and their offsets there."""


def _whole_cells(window: Window) -> tuple[int, int]:
    return window.low // WIDEST * WIDEST, -(-window.high // WIDEST) * WIDEST


class GlobalMemory:
    def __init__(self, launch: LaunchState) -> None:
        self._launch = launch
        self._arguments: list[Window] = []
        self._found: list[Window] = []
        """These are windows of arrays that are no arguments, to which pointers of unknown origin have led."""
        self._by_parameter: dict[int, Window] = {}
        self._regions: list[GlobalRegion] = []

    def place(self, argument: HostArray, parameter: int | None = None) -> int:
        """Returns the address of `argument`. The kernel gets it in the slot `parameter`, or else in a descriptor."""
        window = Window(argument)
        self._arguments.append(window)
        if parameter is not None:
            self._by_parameter[parameter] = window
        return window.first

    def seal(self) -> None:
        """Gives each set of overlapping arguments a region, once all are placed."""
        spans: list[list[int]] = []
        for low, high in sorted(map(_whole_cells, self._arguments)):
            if spans and low < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], high)
            elif low < high:
                spans.append([low, high])
        self._regions = [GlobalRegion(self._launch, low, high) for low, high in spans]
        for window in self._arguments:
            if window.low < window.high:
                self._attach(window)

    def _attach(self, window: Window) -> None:
        region = next((region for region in self._regions if region.base <= window.low < region.end), None)
        if region is None:
            self._regions.append(region := GlobalRegion(self._launch, *_whole_cells(window)))
        window.region = region
        region.windows.append(window)

    def close(self) -> None:
        """Lets go of the arrays and their stamps now. They are in cycles, and the collector does not see their size."""
        for holder in (*self._arguments, *self._found, *self._regions, self._launch.links, self):
            vars(holder).clear()

    def sectors(self, addresses: np.ndarray) -> np.ndarray:
        """Returns the 32-byte sector of each address.

        The host aligns an array to only 16 bytes, so sectors count from the start of its region.
        """
        bases = np.sort([region.base for region in self._regions])
        base = bases[np.searchsorted(bases, addresses, side="right") - 1]
        return base + (addresses - base) // 32

    def allocation_of(self, address: int) -> range | None:
        """Returns the addresses that a pointer at `address` may move between, if it points at or just past an array."""
        regions = [region for region in self._regions if region.base <= address <= region.end]
        return range(min(r.base for r in regions), max(r.end for r in regions) + 1) if regions else None

    def resolve(self, access: MemoryAccess, addresses: np.ndarray, width: int) -> list[Share]:
        """Checks the bounds and alignment of `addresses`, and divides them among the regions that they lie in."""
        allowed, writes = self._allowed(access), access.site.kind.writes
        shares: list[Share] = []
        left = None
        for window in allowed or itertools.chain(self._arguments, self._found, self._search(addresses, width)):
            if writes and not window.writable:
                continue
            chosen = window.holds(addresses, width)
            if left is None and chosen.all():
                self._check_alignment(access, window, addresses, width)
                return [(window.region, None, addresses - window.region.base)]
            chosen = chosen if left is None else chosen & left
            if chosen.any():
                self._check_alignment(access, window, addresses[chosen], width)
                shares.append((window.region, chosen, addresses[chosen] - window.region.base))
                left = ~chosen if left is None else left & ~chosen
                if not left.any():
                    return shares
        raise self._outside(access, allowed, int(addresses[0 if left is None else left.argmax()]), width)

    def _allowed(self, access: MemoryAccess) -> list[Window]:
        """Returns the windows that the pointers of `access` come from, or none if they may point anywhere."""
        if access.base is not None:
            return [window for window in self._arguments if window.holds(np.array([access.base]), 1)[0]]
        parameters = self._launch.code.origins.of(access.site) or ()
        windows = [self._by_parameter.get(slot) for slot in sorted(parameters)]
        return [window for window in windows if window] if all(windows) else []

    @cached_property
    def _others(self) -> list[HostArray]:
        return other_arrays.find_all()

    def _search(self, addresses: np.ndarray, width: int) -> Iterator[Window]:
        """Yields windows for the arrays, other than the arguments, that hold some of `addresses`."""
        for array in [array for array in self._others if Window(array).holds(addresses, width).any()]:
            self._others.remove(array)
            # Part of it may lie in regions that have stamps already, so it gets a window for each stretch.
            whole = Window(array)
            edges = {edge for region in self._regions for edge in (region.base, region.end)}
            cuts = sorted({whole.low, whole.high} | {edge for edge in edges if whole.low < edge < whole.high})
            pieces = [Window(array) for _ in cuts[1:]]
            for piece, (low, high) in zip(pieces, itertools.pairwise(cuts), strict=True):
                piece.low, piece.high = low, high
                self._attach(piece)
            self._found += pieces
            yield from pieces

    def _fault(self, access: MemoryAccess, kind: FaultKind, summary: str, cause: str, fix: str) -> KernelFault:
        cta = self._launch.describe_cta(access.cta.cluster.number, access.cta.rank)
        return KernelFault(kind, summary, cause=f"in {cta} {cause}", fix=fix)

    def _outside(self, access: MemoryAccess, allowed: Sequence[Window], address: int, width: int) -> KernelFault:
        noun = access.site.kind.noun
        suspects = allowed or [window for window in (*self._arguments, *self._found) if not window.distance(address)]
        if not suspects:
            cause = f"it touches address {address % (1 << 64):#x}"
            fix = "check the pointer's offset; a NumPy array reached through a table of pointers must be an argument"
            return self._fault(access, "out-of-bounds", f"this {noun} reaches outside every argument", cause, fix)
        window = min(suspects, key=lambda window: window.distance(address))
        inside = window.holds(address + np.arange(width), 1)
        if inside.all():
            cause, fix = f"it writes {window.describe(address)}", "pass an array that can be written"
            return self._fault(access, "out-of-bounds", f"`{window.name}` is read-only", cause, fix)
        cause = f"it touches {window.describe(address + int(inside.argmin()))}, and {window.describe_extent()}"
        fix = "mask the elements that lie outside, or check the offsets, the strides and the grid"
        return self._fault(access, "out-of-bounds", f"this {noun} reaches outside `{window.name}`", cause, fix)

    def _check_alignment(self, access: MemoryAccess, window: Window, addresses: np.ndarray, width: int) -> None:
        if np.bitwise_or.reduce(addresses) & width - 1:
            summary = f"this {width}-byte {access.site.kind.noun} is not aligned to {width} bytes"
            cause = f"it starts at {window.describe(int(addresses[addresses % width != 0][0]))}"
            fix = "check the pointer's type, and that what `multiple_of` and `max_contiguous` promise is true"
            raise self._fault(access, "misaligned", summary, cause, fix)
