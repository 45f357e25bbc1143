"""Finds the tools that llvmlite lacks, links a code object with them, and reads what resources it uses."""

from __future__ import annotations

import functools
import os
import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gluonlite.amd import rocm
from gluonlite.amd.targets import REGISTERS_PER_SIMD, SIMDS, WAVES_PER_SIMD
from gluonlite.core.backend import Advice, Binary, Spill
from gluonlite.core.errors import ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.program import Program
from gluonlite.core.tools import run_on, source_marks

_NT_AMDGPU_METADATA = 32
_OLDEST_LINKER = 19
"""Earlier ones refuse code object version 6."""
_OLDEST_ASSEMBLER = 20
"""Earlier ones lack gfx950, and some directives that llvmlite writes."""


@functools.cache
def _find(name: str, oldest: int, folders: tuple[str, ...]) -> str | None:
    """Return the first of LLVM's tools of this name that is new enough. Debian adds the version to the name."""
    import subprocess

    for path in (path for folder in folders for path in sorted(Path(folder).glob(f"{name}*"), reverse=True)):
        if re.fullmatch(r"(-\d+)?", path.name.removeprefix(name)) and os.access(path, os.X_OK):
            banner = subprocess.run([path.absolute(), "--version"], capture_output=True, text=True).stdout
            if (version := re.search(r"(\d+)\.\d+\.\d+", banner)) and int(version[1]) >= oldest:
                return str(path.absolute())
    return None


def _tool(name: str, oldest: int, purpose: str, package: str) -> str:
    path = _find(name, oldest, (*map(str, rocm.tool_folders()), *os.get_exec_path()))
    if path is None:
        raise ToolchainError(
            f"{name} {oldest} or newer is not installed, and {purpose} needs it",
            fix=f"install ROCm and set ROCM_PATH, or `apt-get install {package}`",
        )
    return path


def find_linker() -> str:
    return _tool("ld.lld", _OLDEST_LINKER, "an hsaco", "lld-19")


def find_assembler() -> str:
    return _tool("llvm-mc", _OLDEST_ASSEMBLER, "an hsaco with inline assembly", "llvm-22")


def find_library(name: str) -> str:
    """Return the path of the bitcode of `ocml`, which has ROCm's math functions, or of `ockl`, which prints."""
    folders = rocm.bitcode_folders()
    for folder in folders:
        if (path := folder / f"{name}.bc").is_file():
            return str(path)
    raise ToolchainError(
        f"ROCm's device library {name} is not installed, and the kernel calls it",
        cause="`extra.libdevice` and device prints need it, except in the simulator\n"
        f"there is no {name}.bc in {', '.join(map(str, folders))}",
        fix="install ROCm's `rocm-device-libs`, and set ROCM_PATH if ROCm is not in /opt/rocm",
    )


def link(relocatable: bytes, kernel: Location) -> bytes:
    """Return the shared object that HIP loads."""
    image, log = run_on([find_linker(), "-shared", "--no-undefined", "--threads=1"], "kernel.o", relocatable)
    if image is None:
        raise ToolchainError("ld.lld refused the kernel", cause=log.strip(), location=kernel)
    return image


def _metadata(image: bytes) -> dict[str, Any]:
    """Return the metadata of a code object's one kernel. It is MessagePack, in an ELF note."""
    import msgpack

    end_of_note_header, unpacker = struct.pack("<I8s", _NT_AMDGPU_METADATA, b"AMDGPU"), msgpack.Unpacker()
    unpacker.feed(image.partition(end_of_note_header)[2])
    return {name.lstrip("."): value for name, value in unpacker.unpack()["amdhsa.kernels"][0].items()}


def _spill_sites(assembly: str, kernel: Location) -> tuple[Spill, ...]:
    """Finds where a kernel spills, by its accesses to scratch memory."""
    accesses = []
    for text, (partition, location) in zip(assembly.split("\n"), source_marks(assembly)):
        if access := re.match(r"\s*scratch_(store|load)", text):
            accesses.append((partition, location or kernel, access[1] == "store"))
    return Spill._counted(accesses)


def _cta_limits(program: Program, registers: int) -> dict[str, int]:
    """Gives how many CTAs each resource of a compute unit has room for. Registers are handed out in eights."""
    rounded_registers = -(-max(registers, 1) // 8) * 8
    limits = {
        "registers": SIMDS * (REGISTERS_PER_SIMD // rounded_registers) // program.total_warps,
        "warps": SIMDS * WAVES_PER_SIMD // program.total_warps,
    }
    if program.shared_bytes:
        limits["shared memory"] = program.target.shared_bytes // program.shared_bytes
    return limits


def report(image: bytes, program: Program, assembly: Callable[[], str], kernel: Location) -> Binary:
    """Gives the code object, with the figures in its metadata. `assembly` is called only to locate spills."""
    figures = _metadata(image)
    registers, spills = figures["vgpr_count"], figures["vgpr_spill_count"]
    limits = _cta_limits(program, registers)
    occupancy = -(-min(limits.values()) * program.total_warps // SIMDS)
    spill_sites = _spill_sites(assembly(), kernel) if spills else ()
    advice = []
    if spills:
        busiest = spill_sites[0] if spill_sites else kernel
        text = (
            f"each thread spills {4 * spills} bytes to scratch memory, having used {registers} registers\n"
            "fix: use a smaller tile, more warps, or a lower waves_per_eu"
        )
        advice.append(Advice(text, busiest.file, busiest.line))
    if occupancy < program.options.waves_per_eu:
        text = (
            f"waves_per_eu is {program.options.waves_per_eu}, but only {occupancy} fit, with {registers} registers "
            f"and {program.shared_bytes} bytes of shared memory\nfix: use smaller tiles or fewer stages"
        )
        advice.append(Advice(text, kernel.file, kernel.line))
    resources = {
        "accumulation registers": figures["agpr_count"],
        "scalar registers": figures["sgpr_count"],
        "scalar spills": figures["sgpr_spill_count"],
        "stack bytes": figures["private_segment_fixed_size"],
        "occupancy": occupancy,
    }
    return Binary(image, registers, spills, tuple(advice), resources, spill_sites, limits)
