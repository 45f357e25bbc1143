"""A back end provides a compiler, which needs no device, and a driver, which runs what the compiler made."""

from __future__ import annotations

import abc
import collections
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from gluonlite.core.arrays import ArrayView
from gluonlite.core.location import Location
from gluonlite.core.program import Program
from gluonlite.core.signature import Descriptor
from gluonlite.core.target import Target


@dataclass(frozen=True)
class Metadata:
    """Says what it takes to launch a compiled kernel."""

    name: str
    """This is the kernel's symbol in the binary."""
    target: Target
    num_warps: int
    total_warps: int
    """This is `num_warps`, plus the workers of `warp_specialize`."""
    num_ctas: int
    """A cluster has this many CTAs. The driver is given this many times the grid's first extent."""
    shared: int
    """Each CTA has this many bytes of dynamic shared memory."""
    global_scratch_size: int
    """Each CTA needs this many bytes of global memory. If it is not 0, the last parameter points to them."""
    launch_pdl: bool
    parameters: tuple[tuple[str, str], ...]
    """These are the name and `struct` code of each parameter. `P` is a pointer, and `128s` is a tensor map."""
    launch_cooperative_grid: bool = False
    """This says whether the driver must make all CTAs resident at once, or else refuse the launch."""

    @property
    def threads(self) -> int:
        """This is the number of threads in a CTA."""
        return self.total_warps * self.target.warp_size

    def _record(self) -> tuple[str, list[int]]:
        """Gives the `struct` format of the parameters together, and where each starts in it."""
        format, offsets = "", []
        for _, code in self.parameters:
            format += code
            offsets.append(struct.calcsize(format) - struct.calcsize(code))
        return format, offsets


@dataclass(frozen=True)
class Advice:
    """Names something that makes the binary slower than it need be. It becomes a `PerformanceWarning` at its line."""

    text: str
    file: str
    line: int


@dataclass(frozen=True)
class Spill:
    """Counts the instructions that store and reload spilled registers for one line of one partition."""

    partition: int
    file: str
    line: int
    stores: int
    loads: int

    @staticmethod
    def _counted(accesses: Iterable[tuple[int, Location, bool]]) -> tuple[Spill, ...]:
        """Totals instructions, each given as its partition, its line and whether it stores. The busiest comes first."""
        counts = collections.Counter(accesses)
        spills = [
            Spill(partition, line.file, line.line, counts[partition, line, True], counts[partition, line, False])
            for partition, line in dict.fromkeys(access[:2] for access in counts)
        ]
        return tuple(sorted(spills, key=lambda spill: spill.stores + spill.loads, reverse=True))


@dataclass(frozen=True)
class Binary:
    """Holds a loadable kernel, and what its assembler reported."""

    image: bytes
    registers: int
    spills: int
    """Each thread spills this many 32-bit words."""
    advice: tuple[Advice, ...] = ()
    resources: Mapping[str, int] = field(default_factory=dict)
    """These are any other figures, such as scalar registers or occupancy."""
    spill_sites: tuple[Spill, ...] = ()
    """These say where it spills, if that is known, with the busiest line first."""
    cta_limits: Mapping[str, int] = field(default_factory=dict)
    """This says how many CTAs each resource of a multiprocessor has room for."""


@dataclass(frozen=True)
class Device:
    """A device runs kernels. It is a GPU, or the simulator."""

    name: str
    target: Target
    """Kernels are compiled for this, unless the launch says otherwise."""
    multiprocessors: int
    shared_bytes: int
    """This is the most shared memory that one CTA may have."""
    chips: Mapping[str, str] = field(default_factory=dict)
    """This maps the name of each target that the device runs to the chip to assemble that target for."""
    is_gpu: bool = True


Launcher = Callable[[int, int, int, int, list[Any]], None]
"""A launcher queues one launch, given the grid's three extents in clusters, the stream, and each parameter's value.
It may change the list.
"""


class Compiler(abc.ABC):
    """Turns tile IR into a binary. Importing and constructing one must be quick: load LLVM on first use."""

    targets: ClassVar[Mapping[str, Target]]
    """These are the targets that it compiles for, by name."""
    assembly_stage: ClassVar[str]
    """This is the key of the assembly text in `CompiledKernel.asm`."""
    binary_stage: ClassVar[str]
    """This is the key of the binary there."""
    disassembly_stage: ClassVar[str | None] = None
    """This is the key there of what `disassemble` gives, if the back end has a disassembler."""
    max_grid: ClassVar[tuple[int, int, int]] = (2**31 - 1, 65535, 65535)
    """A launch may have at most this many CTAs along each axis."""

    def version(self) -> str:
        """Changes whenever `lower` or `emit` would answer differently. gluonlite's own files are already counted."""
        return ""

    @abc.abstractmethod
    def assembler_version(self) -> str:
        """Identifies the tools behind `assemble`. Raises a `ToolchainError` that says what to install."""

    @abc.abstractmethod
    def lower(self, kernel: Any) -> Program:
        """Lowers a prepared `gluonlite.ir.Kernel` to LLVM IR."""

    @abc.abstractmethod
    def emit(self, program: Program) -> str:
        """Optimises `program`, and gives its assembly text."""

    @abc.abstractmethod
    def assemble(self, program: Program, assembly: Callable[[], str], chip: str, kernel: Location) -> Binary:
        """Makes the binary for `chip`: the target's name, or a value in `Device.chips`. `kernel` is the `def` line.

        `assembly()` is what `emit` gives, for a toolchain that starts from text.
        """

    def disassemble(self, image: bytes, assembly: str) -> str:
        """Gives the machine code of a binary as text, if there is a `disassembly_stage`. `assembly` is from `emit`."""
        raise NotImplementedError

    @abc.abstractmethod
    def models(self) -> Any:
        """Gives the simulator's semantics of this vendor's instructions."""


class Driver(abc.ABC):
    """Talks to one vendor's devices, from any thread. Constructing one must not touch them.

    `number` picks a device, and streams are raw handles. A failure is a `DriverError`.
    """

    device_kind: ClassVar[int]
    """This is the DLPack device type of its arrays."""
    launches_cooperatively: ClassVar[bool] = False
    """This says whether its launchers honour `Metadata.launch_cooperative_grid`. If not, such a launch is refused."""

    @abc.abstractmethod
    def devices(self) -> tuple[Device, ...]:
        """Gives the devices, at least one. Raises a `gluonlite.Error` that says what is missing if there are none."""

    @abc.abstractmethod
    def current_device(self) -> int:
        """Gives the device that this thread has chosen, or else 0."""

    @abc.abstractmethod
    def device_of(self, address: int) -> int:
        """Gives the device whose memory holds `address`."""

    @abc.abstractmethod
    def load(self, number: int, image: bytes, metadata: Metadata) -> Launcher:
        """Loads a binary. It stays loaded, since a captured graph may launch it at any time."""

    @abc.abstractmethod
    def allocate(self, number: int, size_bytes: int) -> int:
        """Allocates device memory that is aligned to 256 bytes, and gives its address."""

    @abc.abstractmethod
    def free(self, number: int, address: int) -> None:
        """Releases what `allocate` gave, once queued work is done with it."""

    @abc.abstractmethod
    def copy(self, number: int, destination: int, source: int, size_bytes: int, stream: int) -> None:
        """Queues a copy. Either address may be the host's."""

    @abc.abstractmethod
    def clear(self, number: int, address: int, size_bytes: int, stream: int) -> None:
        """Queues the zeroing of device memory."""

    @abc.abstractmethod
    def synchronize(self, number: int, stream: int | None = None) -> None:
        """Waits for the work on `stream`, or on the whole device."""

    @abc.abstractmethod
    def record_event(self, number: int, stream: int) -> Any:
        """Queues a time stamp."""

    @abc.abstractmethod
    def elapsed_ms(self, number: int, start: Any, end: Any) -> float:
        """Waits for two time stamps, releases them, and gives the time between."""


pack_address = struct.Struct("Q").pack


class HostDescriptor(abc.ABC):
    """A descriptor is a vendor's kernel argument that describes tiles of an array."""

    base: Any

    @abc.abstractmethod
    def _specialize(self, values: list[Any]) -> tuple[Descriptor, ArrayView]:
        """Appends a value for each of its parameters, and gives its type and its array's `outline`.

        Equal types should be one object.

        On a GPU, the first value is bytes that start with `pack_address` of the array's address, and nothing else
        depends on that address. Over a host array, it is a pair: the array's view, and a function that makes the
        simulator's structure from the simulator's `HostArray`.
        """
