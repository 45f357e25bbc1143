"""Compiles a kernel's trace. Each later stage is made on first use, or read from the disk cache."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gluonlite import backends
from gluonlite.core import arrays
from gluonlite.core.arrays import ArrayView
from gluonlite.core.backend import Advice, Binary, Compiler, Launcher, Metadata, Spill
from gluonlite.core.errors import LaunchError, OutOfResources, PerformanceWarning, ToolchainError, UnsupportedError
from gluonlite.core.location import Location
from gluonlite.core.program import Program
from gluonlite.layouts import LayoutReport
from gluonlite.runtime import cache, forking
from gluonlite.runtime.devices import Gpu

if TYPE_CHECKING:
    from gluonlite.ir import Kernel

_python_lock = threading.RLock()


@contextlib.contextmanager
def _python_stages() -> Iterator[None]:
    """Surrounds the Python stages that follow tracing. LLVM and the assembler run outside it, in parallel."""
    with forking.delayed(), _python_lock, forking.collector_paused():
        yield


def key_of_trace(trace: Kernel, version: Any = None) -> str:
    """Gives the key of all that the frontend made of a kernel: its ops, their source lines, its target and options."""
    with forking.delayed():
        from gluonlite.ir import mlir

    return cache.key_of(mlir.write(trace), version)


def build(trace: Kernel, trace_key: str, parameters: tuple[tuple[str, str], ...], use_disk: bool) -> CompiledKernel:
    """Gives the compiled kernel for a trace. Unless the disk has it, it is lowered at once, to raise any mistakes."""
    with forking.delayed():
        compiler = backends.find_target(trace.target)[0].compiler
        key = cache.key_of(trace_key, cache.compiler_version(), compiler.version()) if use_disk else None
    program = None
    if key and (entry := cache.load(key)):
        facts, text = entry[0], entry[1].decode()
    else:
        with _python_stages():
            from gluonlite import lowering

            text, report = lowering.prepare(trace)
            program = _lower(text, compiler)
        facts = {
            "name": program.function.name,
            "num_warps": program.options.num_warps,
            "total_warps": program.total_warps,
            "num_ctas": program.options.num_ctas,
            "shared": program.shared_bytes,
            "global_scratch_size": program.global_scratch_bytes,
            "launch_pdl": program.options.launch_pdl,
            "launch_cooperative_grid": program.options.launch_cooperative_grid,
            "layouts": report._stored(),
            "warnings": report.warnings,
        }
        if key:
            cache.store(key, facts, text.encode())
    if facts["global_scratch_size"]:
        parameters += (("global_scratch", "P"),)
    for file, line, advice in facts.pop("warnings"):
        warnings.warn_explicit(f"`{facts['name']}`: {advice}", PerformanceWarning, file, line)
    stored_report = facts.pop("layouts")
    metadata = Metadata(target=trace.target, parameters=parameters, **facts)
    return CompiledKernel(text, metadata, compiler, trace.location, program, trace_key, stored_report)


def _lower(text: str, compiler: Compiler) -> Program:
    """Every kernel goes through its text, so the text always compiles to the same code."""
    with _python_stages():
        from gluonlite.ir import mlir

        return compiler.lower(mlir.from_text(text))


class CompiledKernel:
    """A launch or `warmup` returns this, the kernel as compiled for one signature and target.

    `asm` maps the name of each stage to its text or bytes: "mlir", "llir", and "ptx" and "cubin" or "amdgcn" and
    "hsaco". On NVIDIA, "sass" is the cubin disassembled. `metadata` says how it is launched. Neither needs a GPU.
    """

    def __init__(
        self,
        text: str,
        metadata: Metadata,
        compiler: Compiler,
        location: Location,
        program: Program | None,
        trace_key: str,
        stored_report: list[Any],
    ) -> None:
        self._stored_report = stored_report
        self.metadata = metadata
        self.name = metadata.name
        self._text, self._compiler, self._location, self._program = text, compiler, location, program
        self._trace_key = trace_key
        self._assembly: str | None = None
        self._binaries: dict[str, Binary] = {}
        self._launchers: dict[Any, Launcher] = {}
        self._meant_for: Gpu | None = None
        self._launch: Callable[..., CompiledKernel]
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"CompiledKernel({self.name}, target={self.metadata.target.name})"

    def __getitem__(self, grid: Any) -> Callable[..., CompiledKernel]:
        """Gives the function that launches the kernel with the options that it was compiled for."""
        return functools.partial(self._launch, grid)

    __iter__ = None

    @property
    def asm(self) -> Mapping[str, Any]:
        """These are the stages by name. Each is made when it is first read."""
        compiler = self._compiler
        stages: dict[str, Callable[[], Any]] = {
            "mlir": lambda: self._text,
            "llir": lambda: str(self._lowered().function.module),
            compiler.assembly_stage: self._emitted,
            compiler.binary_stage: lambda: self._assembled().image,
        }
        unlisted = {"ttgir": stages["mlir"]}  # This is Gluon's name for its tile IR.
        if compiler.disassembly_stage:
            unlisted[compiler.disassembly_stage] = lambda: self._disassembly
        return _Stages(stages, unlisted)

    @functools.cached_property
    def _disassembly(self) -> str:
        return self._compiler.disassemble(self._assembled().image, self._emitted())

    @functools.cached_property
    def layouts(self) -> LayoutReport:
        """This has each named tensor's layout, who chose it and why, and the added conversions. `print` it."""
        return LayoutReport._from_stored(self._stored_report)

    @property
    def n_regs(self) -> int:
        """Each thread has this many registers, as the assembler reports them."""
        return self._assembled().registers

    @property
    def n_spills(self) -> int:
        """Each thread spills this many 32-bit words to memory."""
        return self._assembled().spills

    @property
    def resources(self) -> dict[str, int]:
        """These are the registers, spills and shared memory, and whatever else the back end reports."""
        figures = {"registers": self.n_regs, "spills": self.n_spills, "shared bytes": self.metadata.shared}
        return figures | dict(self._assembled().resources)

    def report(self) -> str:
        """Says where the kernel's resources go, and what the compiler added to it. This needs no GPU.

        The text has the registers and spills of each partition, the lines that spill, how many CTAs fit on a
        multiprocessor and why, a map of shared memory, and each barrier, fence and exchange with its line and reason.
        """
        from gluonlite.runtime import report

        try:
            self._compiler.assembler_version()
        except ToolchainError as missing:
            return report.write(self._lowered(), missing)
        return report.write(self._lowered(), self._assembled())

    def _key(self, *parts: str) -> str:
        return cache.key_of(
            cache.compiler_version(), self._compiler.version(), self.metadata.target.name, self._text, *parts
        )

    def _lowered(self) -> Program:
        with forking.delayed(), self._lock:
            self._program = self._program or _lower(self._text, self._compiler)
            return self._program

    def _emitted(self) -> str:
        with forking.delayed(), self._lock:
            if self._assembly is None:
                key = self._key("assembly")
                if entry := cache.load(key):
                    self._assembly = entry[1].decode()
                else:
                    self._assembly = self._compiler.emit(self._lowered())
                    cache.store(key, None, self._assembly.encode())
            return self._assembly

    def _assembled(self, chip: str | None = None) -> Binary:
        """Gives the binary for `chip`. By default that is the one already assembled for, or else the target's own."""
        with forking.delayed(), self._lock:
            chip = chip or next(iter(self._binaries), self.metadata.target.name)
            if chip not in self._binaries:
                binary = self._assemble(chip)
                for advice in binary.advice:
                    warnings.warn_explicit(
                        f"`{self.name}`: {advice.text}", PerformanceWarning, advice.file, advice.line
                    )
                self._binaries[chip] = binary
            return self._binaries[chip]

    def _assemble(self, chip: str) -> Binary:
        key = self._key("binary", self._compiler.assembler_version(), chip, str(self._location))
        if entry := cache.load(key):
            facts, image = entry
            advice = tuple(Advice(**item) for item in facts["advice"])
            spill_sites = tuple(Spill(**item) for item in facts["spill_sites"])
            return Binary(**facts | {"image": image, "advice": advice, "spill_sites": spill_sites})
        binary = self._compiler.assemble(self._lowered(), self._emitted, chip, self._location)
        cache.store(key, dataclasses.asdict(binary) | {"image": None}, binary.image)
        return binary

    def _binary_for(self, gpu: Gpu) -> Binary:
        target, device = self.metadata.target, gpu.device
        if target.name not in device.chips:
            raise LaunchError(
                f"{device.name} cannot run kernels for {target.name}",
                cause=f"it runs {', '.join(device.chips) or 'none of the supported targets'}",
                fix="leave `target` out, or pass host arrays to use the simulator",
            )
        if self.metadata.shared > device.shared_bytes:
            raise OutOfResources(
                f"`{self.name}` needs more shared memory than {device.name} has",
                cause=f"it needs {self.metadata.shared} bytes, and a CTA may have {device.shared_bytes}",
                fix="use smaller tiles or fewer stages",
            )
        if self.metadata.launch_cooperative_grid and not gpu.driver.launches_cooperatively:
            raise UnsupportedError(f"{device.name} has no cooperative launch here", fix="leave the option out")
        return self._assembled(device.chips[target.name])

    def _finish(self) -> CompiledKernel:
        """Assembles now, if the arguments were on a GPU, so that the first launch there need not."""
        if self._meant_for:
            self._binary_for(self._meant_for)
        return self

    _init_handles = _finish  # Gluon programs call this before they read `n_regs`.

    def _launcher(self, gpu: Gpu) -> Launcher:
        with forking.delayed(), self._lock:
            if gpu.place not in self._launchers:
                self._launchers[gpu.place] = gpu.driver.load(gpu.number, self._binary_for(gpu).image, self.metadata)
            return self._launchers[gpu.place]

    def _simulate(self, x: int, y: int, z: int, stream: int, values: list[Any]) -> None:
        from gluonlite import simulator

        def simulated(name: str, value: Any) -> Any:
            if isinstance(value, ArrayView):
                return simulator.HostArray(arrays.elements_in(value, arrays.host_bytes(value)), name, value.owner)
            return value[1](simulated(name, value[0])) if isinstance(value, tuple) else value

        arguments = [simulated(name, value) for (name, _), value in zip(self.metadata.parameters, values)]
        simulator.run(self._lowered(), self._compiler.models(), (x, y, z), arguments)


class _Stages(Mapping[str, Any]):
    """Makes each stage when it is read. An `unlisted` one can be read by name, but a loop passes over it."""

    def __init__(self, makers: dict[str, Callable[[], Any]], unlisted: dict[str, Callable[[], Any]]) -> None:
        self._makers, self._readable = makers, makers | unlisted

    def __getitem__(self, stage: str) -> Any:
        if stage not in self._readable:
            raise KeyError(f"there is no stage {stage!r}; this kernel has {', '.join(self._readable)}")
        return self._readable[stage]()

    def __contains__(self, stage: object) -> bool:
        return stage in self._readable

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)
