"""Advises on a kernel's registers: where it spills, and when a request for registers alone costs occupancy."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from pathlib import Path

from gluonlite.core.backend import Advice, Binary, Spill
from gluonlite.core.errors import ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.program import Program, reserved_columns
from gluonlite.nvidia import occupancy, sass, toolchain


def with_register_advice(binary: Binary, program: Program, ptx: str, chip: str, kernel: Location) -> Binary:
    """Gives `binary` with its spills located, its limits on occupancy, and advice about both."""
    spill_sites: tuple[Spill, ...] = ()
    if binary.spills:
        with contextlib.suppress(ToolchainError):  # Without the disassembler, the warning is about the whole kernel.
            spill_sites = sass.find_spills(binary.image, ptx, kernel)
    binary = dataclasses.replace(binary, spill_sites=spill_sites, cta_limits=_cta_limits(binary, program))
    advice = _about_spills(binary, program, kernel) + _about_the_request(binary, program, ptx, chip, kernel)
    return dataclasses.replace(binary, advice=(*binary.advice, *advice))


def _cta_limits(binary: Binary, program: Program) -> dict[str, int]:
    uses = program.total_warps, binary.registers, program.shared_bytes, binary.resources["barriers"]
    tensor_memory = {"tensor memory": 512 // reserved_columns(program.tensor_buffers)} if program.tensor_buffers else {}
    return occupancy.cta_limits(program.target, *uses) | tensor_memory


def _about_spills(binary: Binary, program: Program, kernel: Location) -> list[Advice]:
    """Gives one warning for each partition that spills, at its line with the most accesses to local memory."""
    if not binary.spills:
        return []
    total = f"{4 * binary.spills} bytes to local memory"
    fix = f"\nfix: {toolchain.FEWER_REGISTERS}"
    if not binary.spill_sites:
        budgets = " or ".join(dict.fromkeys(str(item.registers or binary.registers) for item in program.partitions))
        return [Advice(f"each thread spills {total}, having used {budgets} registers{fix}", kernel.file, kernel.line)]
    advice = []
    for number, partition in enumerate(program.partitions):
        if sites := [site for site in binary.spill_sites if site.partition == number]:
            registers = partition.registers or binary.registers
            text = f"each thread spills {total}, having used {registers} registers"
            if len(program.partitions) > 1:
                text = (
                    f"partition `{partition.name}` does not fit in its {registers} registers; the kernel spills {total}"
                )
            advice.append(Advice(f"{text}, most often at this line{fix}", sites[0].file, sites[0].line))
    return advice


def _about_the_request(binary: Binary, program: Program, ptx: str, chip: str, kernel: Location) -> list[Advice]:
    """Warns if the kernel would fit more often on a multiprocessor, with no spill, were it not for `worker_num_regs`.

    Partitions trade registers out of a pool, and unless `maxnreg` says otherwise that pool is as large as can be.
    """
    by_others = min(limit for resource, limit in binary.cta_limits.items() if resource != "registers")
    fitting = binary.cta_limits["registers"]
    if "setmaxnreg" not in ptx or program.options.maxnreg or binary.spills or fitting >= by_others:
        return []
    if Path(kernel.file).is_relative_to(Path(__file__).parents[1]):  # The library sizes its grids to what fits.
        return []
    unasked = toolchain.assemble(re.sub(r"setmaxnreg\.[^;]*;|\.maxnreg \d+", "", ptx), chip, kernel)
    possible = min(_cta_limits(unasked, program).values())
    if unasked.spills or possible <= fitting:
        return []
    text = (
        f"worker_num_regs reserves {binary.registers} registers for each thread, so only {fitting} CTA"
        f"{'s fit' if fitting > 1 else ' fits'} on a multiprocessor; without it the kernel takes {unasked.registers}, "
        f"and {possible} fit\nfix: leave out worker_num_regs, or set maxnreg to the size of pool that you want"
    )
    sites = (note.location for note in program.notes.values() if note.op == "gl.warp_specialize")
    place = next(sites, kernel)
    return [Advice(text, place.file, place.line)]
