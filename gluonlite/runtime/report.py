"""Writes the report on a compiled kernel: its registers and spills, shared memory, occupancy, and what was added."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from gluonlite.core.backend import Binary
from gluonlite.core.errors import ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.program import Partition, Program, reserved_columns

_SCRATCH = "scratch of "


def write(program: Program, binary: Binary | ToolchainError) -> str:
    """Gives the report. If there is no assembler, `binary` is the error that says so, and sections are left out."""
    clusters = f", in clusters of {program.options.num_ctas}" * (program.options.num_ctas > 1)
    title = (
        f"{program.function.name} for {program.target.name}: CTAs of {_counted(program.total_warps, 'warp')}{clusters}"
    )
    sections: list[Sequence[str]] = [[title]]
    if isinstance(binary, Binary):
        sections += [list(_registers(program, binary)), list(_spills(program, binary)), list(_occupancy(binary))]
    else:
        sections.append([f"Registers and occupancy are unknown, since {binary.summary}; {binary.fix}"])
    sections += [list(_shared_memory(program)), list(_tensor_memory(program)), list(_additions(program))]
    if isinstance(binary, Binary) and binary.advice:
        notes = [f"{item.file}:{item.line}: {item.text}".replace("\n", "\n    ") for item in binary.advice]
        sections.append(["Warnings", *(f"  {note}" for note in notes)])
    return "\n\n".join("\n".join(section) for section in sections if section)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Gives the indented lines of a table. Columns of integers are set flush right."""
    cells = [header, *([f"{item:,}" if isinstance(item, int) else str(item) for item in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    justify = [str.rjust if isinstance(item, int) else str.ljust for item in rows[0]]
    for row in cells:
        yield "  " + "  ".join(pad(cell, width) for pad, cell, width in zip(justify, row, widths)).rstrip()


def _warps_of(partition: Partition) -> str:
    first, last = partition.warps[0], partition.warps[-1]
    return str(first) if first == last else f"{first} to {last}"


def _registers(program: Program, binary: Binary) -> Iterator[str]:
    spilled = f"spills {4 * binary.spills:,} bytes" if binary.spills else "spills nothing"
    yield f"Registers: each thread starts with {binary.registers}, and the kernel {spilled}"
    if len(program.partitions) > 1:
        rows = []
        for number, partition in enumerate(program.partitions):
            accesses = sum(site.stores + site.loads for site in binary.spill_sites if site.partition == number)
            shown = "unknown" if binary.spills and not binary.spill_sites else accesses
            rows.append((partition.name, _warps_of(partition), partition.registers or binary.registers, shown))
        yield from _table(("partition", "warps", "registers", "spill accesses"), rows)


def _spills(program: Program, binary: Binary) -> Iterator[str]:
    if not binary.spill_sites:
        return
    yield "Spills: the instructions that store and reload registers, by line"
    rows = []
    for site in binary.spill_sites:
        partition, place = program.partitions[site.partition], Location(site.file, site.line)
        owner = f"{partition.name} (warps {_warps_of(partition)})"
        rows.append((site.stores, site.loads, owner, place, place.excerpt().strip()))
    yield from _table(("stores", "loads", "partition", "line", "source"), rows)


def _occupancy(binary: Binary) -> Iterator[str]:
    if not binary.cta_limits:
        return
    fitting = min(binary.cta_limits.values())
    tightest = " and ".join(resource for resource, limit in binary.cta_limits.items() if limit == fitting)
    yield f"Occupancy: {_counted(fitting, 'CTA')} on a multiprocessor, limited by {tightest}"
    yield from _table(("resource", "CTAs that fit"), list(binary.cta_limits.items()))


def _shared_memory(program: Program) -> Iterator[str]:
    yield f"Shared memory: {program.shared_bytes:,} of {program.target.shared_bytes:,} bytes"
    rows, end = [], 0
    # An unrolled loop allocates the same bytes at the same line many times.
    buffers = {(item.offset, item.size_bytes, item.name, str(item.location)): None for item in program.buffers}
    for offset, size_bytes, name, place in sorted(buffers, key=lambda item: (item[0], -item[1])):
        rows.append((offset, size_bytes, name + " (reuses bytes above)" * (offset < end), place))
        end = max(end, offset + size_bytes)
    if rows:
        yield from _table(("offset", "bytes", "buffer", "line"), rows)


def _tensor_memory(program: Program) -> Iterator[str]:
    if rows := {(item.column, item.columns, item.name, str(item.location)) for item in program.tensor_buffers}:
        yield f"Tensor memory: {reserved_columns(program.tensor_buffers)} of 512 columns"
        yield from _table(("first", "columns", "buffer", "line"), sorted(rows))


def _additions(program: Program) -> Iterator[str]:
    added = [(item.what, item.location, item.reason) for item in program.additions]
    for buffer in program.buffers:
        if buffer.name.startswith(_SCRATCH):
            op = buffer.name.removeprefix(_SCRATCH)
            reason = f"`{op}` passes values between threads through {buffer.size_bytes:,} bytes of shared memory"
            added.append(("exchange", buffer.location, reason))
    added.sort(key=lambda item: (item[1].file, item[1].line))
    counts = collections.Counter((what, str(location), reason) for what, location, reason in added)
    yield "Added by the compiler" + ": nothing" * (not counts)
    if counts:
        yield from _table(("count", "what", "line", "reason"), [(count, *row) for row, count in counts.items()])
