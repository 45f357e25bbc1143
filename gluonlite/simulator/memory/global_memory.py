"""Global memory: the host arrays of a launch, in place.

A pointer is the host address with the argument's number above bit 48. So an access that runs from one array into its
neighbour is still out of bounds, while arguments that overlap share their bytes and their shadow.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from gluonlite.core.errors import KernelFault
from gluonlite.simulator.arguments import HostArray
from gluonlite.simulator.memory.access import AGENT_MASK, SITE_BITS, SITE_MASK, TIME_SHIFT, MemoryAccess, Scope
from gluonlite.simulator.races.shadow import WIDEST, Region

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import Launch

_TAG_SHIFT = 48
_HOST_MASK = (1 << _TAG_SHIFT) - 1


class _Window:
    """The bytes that one argument may touch."""

    region: _GlobalRegion

    def __init__(self, argument: HostArray) -> None:
        self.name, self.array = argument.name, argument.array
        self.first = self.array.ctypes.data
        self.low, self.high = byte_bounds(self.array) if self.array.size else (self.first, self.first)

    @cached_property
    def _covered(self) -> np.ndarray | None:
        """For a view with gaps, which bytes belong to it."""
        array = self.array
        if array.flags.forc:
            return None
        covered = np.zeros(self.high - self.low, bool)
        as_strided(covered[self.first - self.low :], (*array.shape, array.itemsize), (*array.strides, 1))[...] = True
        return None if covered.all() else covered

    def outside(self, addresses: np.ndarray, width: int) -> int | None:
        """The first byte of these accesses that is not the array's."""
        if addresses.min() < self.low or addresses.max() + width > self.high:
            address = int(addresses[(addresses < self.low) | (addresses + width > self.high)][0])
            return address if address < self.low else max(address, self.high)
        if self._covered is not None:
            touched = addresses[:, None] + np.arange(width)
            gaps = ~self._covered[touched - self.low]
            if gaps.any():
                return int(touched[gaps][0])
        return None

    def describe(self, address: int) -> str:
        """Such as "`x[3, 5]`", or "`x + 1000`" for what is no element."""
        array, rest, index = self.array, address - self.first, [0] * self.array.ndim
        for axis in sorted(range(array.ndim), key=lambda axis: -array.strides[axis]):
            if array.strides[axis] > 0 and array.shape[axis] > 1:
                index[axis], rest = divmod(rest, array.strides[axis])
        if index and 0 <= rest < array.itemsize and all(0 <= i < n for i, n in zip(index, array.shape, strict=True)):
            return f"`{self.name}[{', '.join(map(str, index))}]`"
        offset = (address - self.first) // array.itemsize
        return f"`{self.name} {'-' if offset < 0 else '+'} {abs(offset)}`"


class GlobalMemory:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._windows: list[_Window] = []

    def place(self, argument: HostArray) -> int:
        """The pointer that the kernel gets for `argument`."""
        window = _Window(argument)
        for tag, other in enumerate(self._windows, 1):
            if other.array.__array_interface__ == window.array.__array_interface__:
                return tag << _TAG_SHIFT | window.first
        self._windows.append(window)
        return len(self._windows) << _TAG_SHIFT | window.first

    def seal(self) -> None:
        """Give each set of overlapping arrays a region, once all are placed."""
        sets: list[list[_Window]] = []
        for window in sorted(self._windows, key=lambda window: window.low):
            if not sets or window.low >= max(other.high for other in sets[-1]):
                sets.append([])
            sets[-1].append(window)
        for windows in sets:
            region = _GlobalRegion(self._launch, windows)
            for window in windows:
                window.region = region

    def close(self) -> None:
        """Let go of the arrays and their shadows now. They are in cycles, and the collector does not see their size."""
        for window in self._windows:
            vars(window).clear()

    def sectors(self, addresses: np.ndarray) -> np.ndarray:
        """The 32-byte sector of each address. The host aligns an array to only 16 bytes, so they count from there."""
        starts = np.array([0, *(window.first // WIDEST * WIDEST for window in self._windows)])
        return (addresses - starts[addresses >> _TAG_SHIFT]) // 32

    def resolve(
        self, access: MemoryAccess, addresses: np.ndarray, width: int
    ) -> Iterator[tuple[Region, np.ndarray | None, np.ndarray]]:
        """Check `addresses`, and give for each array they reach its region, which addresses, and their offsets."""
        tags, addresses = addresses >> _TAG_SHIFT, addresses & _HOST_MASK
        if not tags.all():
            # A pointer read from a table is a bare host address.
            for tag, window in enumerate(self._windows, 1):
                tags[(tags == 0) & (addresses >= window.low) & (addresses < window.high)] = tag
        alike = (tags == tags[0]).all()
        for tag in [int(tags[0])] if alike else np.unique(tags).tolist():
            chosen = None if alike else tags == tag
            some = addresses if chosen is None else addresses[chosen]
            window = self._check(access, tag, some, width)
            yield window.region, chosen, some - window.region.base

    def _check(self, access: MemoryAccess, tag: int, addresses: np.ndarray, width: int) -> _Window:
        kind = access.site.kind

        def fault(name: str, summary: str, cause: str, fix: str) -> KernelFault:
            cta = self._launch.describe_cta(access.cta.cluster.number, access.cta.rank)
            return KernelFault(name, summary, cause=f"in {cta} {cause}", fix=fix)  # type: ignore[arg-type]

        if not 0 < tag <= len(self._windows):
            cause = f"it touches address {tag % 65536 << _TAG_SHIFT | int(addresses[0]):#x}"
            fix = "check the pointer's offset; a NumPy array reached through a table of pointers must be an argument"
            raise fault("out-of-bounds", f"this {kind.noun} reaches outside every argument", cause, fix)
        window = self._windows[tag - 1]
        array = window.array
        if (address := window.outside(addresses, width)) is not None:
            strides = (
                "" if array.flags.c_contiguous else f" and strides {tuple(s // array.itemsize for s in array.strides)}"
            )
            cause = f"it touches {window.describe(address)}, and `{window.name}` has shape {array.shape}{strides}"
            fix = "mask the elements that lie outside, or check the offsets, the strides and the grid"
            raise fault("out-of-bounds", f"this {kind.noun} reaches outside `{window.name}`", cause, fix)
        if kind.writes and not array.flags.writeable:
            cause = f"it writes {window.describe(int(addresses[0]))}"
            raise fault("out-of-bounds", f"`{window.name}` is read-only", cause, "pass an array that can be written")
        if np.bitwise_or.reduce(addresses) & width - 1:
            cause = f"it starts at {window.describe(int(addresses[addresses % width != 0][0]))}"
            fix = "check the pointer's type, and that what `multiple_of` and `max_contiguous` promise is true"
            raise fault("misaligned", f"this {width}-byte {kind.noun} is not aligned to {width} bytes", cause, fix)
        return window


class _GlobalRegion(Region):
    """Keeps the last read, the last one before it by someone else, and a replica. Agents have directory numbers."""

    def __init__(self, launch: Launch, windows: Sequence[_Window]) -> None:
        self._windows = windows
        self.base = windows[0].low // WIDEST * WIDEST
        size = -(-(max(window.high for window in windows) - self.base) // WIDEST) * WIDEST
        # Rounding takes in a few bytes of the neighbours, which the bounds check keeps every access from.
        data = np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(self.base)), np.uint8)
        super().__init__(launch, data, read_slots=3)
        self._constant = not any(window.array.flags.writeable for window in windows)

    def _stamps(self, access: MemoryAccess) -> np.ndarray:
        return access.stamps(access.cta.cluster.horizon.numbers(access.agents))

    def _unordered(self, access: MemoryAccess, stamps: np.ndarray) -> np.ndarray:
        if not stamps.any():
            return np.zeros(stamps.shape, bool)
        directory, cluster = self.launch.directory, access.cta.cluster
        numbers, times, actors = stamps >> SITE_BITS & AGENT_MASK, stamps >> TIME_SHIFT, access.actors[:, None]
        agents, near = directory.agents[numbers], directory.clusters[numbers] == cluster.number
        bad = times > access.clocks[actors, agents] * near
        if access.site.kind.scope and bad.any():
            same_cta = agents % self.launch.columns.warps // len(access.cta.warps) == access.cta.rank
            needed = np.where(near, np.where(same_cta, Scope.CTA, Scope.CLUSTER), Scope.DEVICE)
            bad &= ~self._atomic_with(access, stamps, needed)
        if bad.any():
            for actor, clock in enumerate(access.clocks):
                if (known := cluster.horizon.known(clock)) is not None:
                    bad &= (actors != actor) | (times > known[numbers])
        return bad

    def _record_reads(self, access: MemoryAccess, reads: np.ndarray, units: np.ndarray) -> None:
        if self._constant:
            return
        stamps, last = self._stamps(access), reads[0].take(units, axis=0)
        if last.any():
            by_another = (last ^ stamps) >> SITE_BITS & AGENT_MASK != 0
            reads[1][units] = np.where(by_another, last, reads[1].take(units, axis=0))
        # Where one load gives an element to several warps, the first owns it and may store it in place while the
        # others drop their copies. Those count as reads only if they steer their warps.
        reads[0][units[::-1]] = stamps[::-1]
        if access.site.steers or access.site.kind.writes:
            reads[2][units] = stamps

    def _fault(self, access: MemoryAccess, index: int, offset: int, stamp: int) -> KernelFault:
        launch, address, number = self.launch, self.base + offset, stamp >> SITE_BITS & AGENT_MASK
        window = next((w for w in self._windows if w.low <= address < w.high), self._windows[0])
        earlier, cluster = launch.code.sites[stamp & SITE_MASK], int(launch.directory.clusters[number])
        if earlier.kind.scope and access.site.kind.scope:
            fix = 'give both atomics `scope="gpu"`'
        elif cluster == access.cta.cluster.number:
            fix = "put `gl.barrier()` between the two, or an mbarrier if they are in different partitions"
        else:
            fix = (
                "give each block its own elements, use atomics for both, or pass the data on through a flag:\n"
                "`gl.barrier()` and a releasing atomic on one side, an acquiring atomic on the other"
            )
        by = launch.describe_agent(cluster, int(launch.directory.agents[number]))
        fault = self._race(access, index, window.describe(address), earlier, by, fix)
        if cluster != access.cta.cluster.number:
            fault.fix = fix
        return fault
