"""Emits the instructions that read the clock around each probed op, and add a record to the partition's log.

Every thread of every CTA runs them, and only the store is predicated, so that no branch comes between an MMA and its
wait. A thread's *cursor* is the byte offset of its next record. Threads that keep no log have one that is far past
the end, so a single comparison tells both whether a thread records and whether its log has room. The probes
of a *run* share that comparison, an address, and one move of the cursor. `core/probes.py` gives the format.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from llvmlite import ir as llvm

from gluonlite.core.probes import (
    FIRST_RECORD_ROW,
    LONGEST_RUN,
    RECORD_BYTES,
    RECORD_WORDS,
    RECORDING_OP,
    Probe,
    ProbeTable,
    Record,
)
from gluonlite.core.program import Note
from gluonlite.ir import Op, TensorType, ops
from gluonlite.ir.effects import Waits
from gluonlite.lowering.llvm_builder import Number, Predicate
from gluonlite.lowering.llvm_types import I8, I32, I64
from gluonlite.lowering.timeline.cursor import Cursor
from gluonlite.lowering.timeline.markers import Markers, lowered_ops
from gluonlite.lowering.timeline.probes import Probes, partition_names

if TYPE_CHECKING:
    from gluonlite.lowering.context import Context

_NO_LOG = -1
_LAST_CURSOR = 3 << 30
"""A cursor stops here, so that it cannot wrap round into the logs again."""


@dataclass
class _Run:
    cursor: llvm.Value
    pointer: llvm.Value
    has_room: llvm.Value
    records: list[Record]
    words: list[Number]


class Recorder:
    """`Context.run` lowers each op through this, in a kernel that has been asked for a timeline."""

    def __init__(self, cx: Context, markers: Markers) -> None:
        assert markers.request is not None
        self._cx, self._code, self._request = cx, cx.code, markers.request
        self._logs = cx.scalar(self._request["logs"])
        self._probes, self._numbers = Probes(cx.kernel, cx.memory), dict[Probe, int]()
        self._before, self._after = markers.anchors()
        self._open_scopes: list[tuple[Op, llvm.Value]] = []
        self._cursor = Cursor(cx.code)
        self._run: _Run | None = None
        self._runs: list[list[Record]] = []
        self._reading: tuple[llvm.Block, llvm.Value] | None = None
        """This is the last reading of the clock, if no instruction but scalar arithmetic has come since."""

        self._worker_starts: dict[Op, Op] = {}
        self._default_ends: dict[Op, Op] = {}
        self._joins: dict[Op, llvm.Value] = {}
        """This gives, for each `warp_specialize`, the clock at which its default partition was done."""
        self._partitions = self._find_partitions()
        logs = len(self._partitions) * len(self._request["clusters"])
        self._row_bytes = RECORD_BYTES << (logs - 1).bit_length()
        self._start_logs()

    def _find_partitions(self) -> tuple[tuple[str, range], ...]:
        """Partitions of different `warp_specialize` ops share a log if they start at the same warp."""
        kernel = self._cx.kernel
        own = range(kernel.options.num_warps)
        found: dict[int, list[tuple[str, range]]] = {0: []}
        for site, workers in self._cx.hardware.worker_warps.items():
            for name, warps, region in zip(partition_names(site), [own, *workers], site.regions, strict=True):
                found.setdefault(warps.start, []).append((name, warps))
                if body := lowered_ops(region):
                    if warps is own:
                        self._default_ends[body[-1]] = site
                    else:
                        self._worker_starts[body[0]] = site
        found[0] = found[0] or [(kernel.name, own)]
        return tuple((" / ".join(dict(sharing)), sharing[0][1]) for sharing in found.values())

    @contextmanager
    def _recording(self) -> Iterator[None]:
        note = self._code.note
        self._cx.annotate(Note(note.location, RECORDING_OP))
        yield
        self._cx.annotate(note)

    def _pointer(self, offset: llvm.Value) -> llvm.Value:
        return self._code.advance(self._logs, self._code.op("zext", offset, I64), I8)

    def _store(self, pointer: llvm.Value, words: Sequence[Number], when: Predicate) -> None:
        code = self._code
        plain_store = Op(ops.store, {}, dict(ops.store.attribute_defaults), code.note.location)
        self._cx.hardware.store_global(plain_store, pointer, [code.i32(word) for word in words], when)

    def _cluster_number(self) -> llvm.Value:
        code, hardware = self._code, self._cx.hardware
        number = code.constant(I64, 0)
        for axis in (2, 1, 0):
            extent, index = (code.op("zext", ask(axis), I64) for ask in (hardware.num_programs, hardware.program_id))
            number = code.op("add", code.op("mul", number, extent), index)
        return number

    def _start_logs(self) -> None:
        cx, code, hardware = self._cx, self._code, self._cx.hardware
        with self._recording():
            cluster, offset, logs = self._cluster_number(), code.i32(_NO_LOG), 0
            is_first_cta = code.equal(hardware.cta_rank(), 0)
            for chosen in self._request["clusters"]:
                is_chosen = code.all_of(is_first_cta, code.equal(cluster, cx.scalar(chosen)))
                for _, warps in self._partitions:
                    is_first_thread = code.equal(hardware.thread_in_cta(), warps.start * cx.target.warp_size)
                    offset = code.either(code.all_of(is_chosen, is_first_thread), code.i32(logs * RECORD_BYTES), offset)
                    logs += 1
            has_log = self._has_log(offset)
            self._cursor.set(code.either(has_log, code.plus(offset, FIRST_RECORD_ROW * self._row_bytes), offset))
            self._store(self._pointer(offset), [*self._both_clocks(), hardware.shared_base(), 0], has_log)

    def _both_clocks(self) -> list[llvm.Value]:
        return [self._cx.hardware.cycles(), self._code.trunc(self._cx.hardware.nanoseconds(), I32)]

    def _has_log(self, cursor: llvm.Value) -> llvm.Value:
        return self._code.op("icmp_unsigned", "!=", cursor, self._code.i32(_NO_LOG))

    def _now(self) -> llvm.Value:
        if self._reading is None or self._reading[0] is not self._code.block:
            with self._recording():
                self._reading = self._code.block, self._cx.hardware.cycles()
        return self._reading[1]

    def _is_below(self, cursor: llvm.Value, limit: int) -> llvm.Value:
        return self._code.op("icmp_unsigned", "<", cursor, self._code.i32(limit))

    def _start_run(self) -> _Run:
        cursor, limit = self._cursor.get(), (FIRST_RECORD_ROW + self._request["capacity"]) * self._row_bytes
        self._run = _Run(cursor, self._pointer(cursor), self._is_below(cursor, limit), [], [len(self._runs)])
        self._runs.append(self._run.records)
        return self._run

    def _add_word(self, run: _Run, word: Number) -> int:
        """Returns the place of a word in the run. A row is stored as soon as it is full, to free its registers."""
        run.words.append(word)
        row, column = divmod(len(run.words) - 1, RECORD_WORDS)
        if column == RECORD_WORDS - 1:
            pointer = self._code.advance(run.pointer, self._code.i32(row * self._row_bytes), I8)
            self._store(pointer, run.words[-RECORD_WORDS:], run.has_room)
        return len(run.words) - 1

    def end_run(self) -> None:
        """Stores what is left of the open run. No run may outlast its block, since its values would not reach."""
        if run := self._run:
            with self._recording():
                while len(run.words) % RECORD_WORDS:
                    self._add_word(run, 0)
                following = self._code.plus(run.cursor, len(run.records) * self._row_bytes)
                self._cursor.set(self._code.either(self._is_below(run.cursor, _LAST_CURSOR), following, run.cursor))
            self._run = None

    def _record(self, probe: Probe, start: llvm.Value, address: Number | None = None) -> None:
        end = self._now()
        with self._recording():
            run = self._run or self._start_run()

            def place_of(word: Number) -> int:
                earlier = [place for place, other in enumerate(run.words) if other is word]
                return earlier[0] if earlier else self._add_word(run, word)

            number = self._numbers.setdefault(probe, len(self._numbers))
            places = place_of(start), place_of(end), 0 if address is None else place_of(address)
            run.records.append(Record(number, *places))
        if len(run.records) == LONGEST_RUN:
            self.end_run()

    def _pass_markers(self, markers: Sequence[Op]) -> None:
        for marker in markers:
            if marker.declaration is ops.scope_start:
                self._open_scopes.append((marker, self._now()))
            else:
                opening, start = self._open_scopes.pop()
                self._record(Probe("scope", "spends", opening["name"], self._probes.line_of(opening)), start)

    def emit(self, op: Op) -> None:
        """Lowers `op`, with its probe and with the scopes that start or end beside it."""
        cx, probe = self._cx, self._probes.of(op)
        if site := self._worker_starts.get(op):
            idle = Probe("idle", "waits", "to be started", self._probes.line_of(site), starts_at_previous=True)
            self._record(idle, self._now())
        self._pass_markers(self._before.get(op, ()))
        if op.regions:
            self.end_run()
        start = probe and self._now()
        cx.emit(op)
        makes_tensor = op.declaration is not ops.splat and any(isinstance(v.type, TensorType) for v in op.results)
        if op.effects or op.regions or makes_tensor:
            self._reading = None
        if probe:
            self._record(probe, start, self._awaited_address(op) if len(probe.stages) > 1 else None)
        if op in self._joins:
            self._record(Probe("idle", "waits", "for the other partitions", self._probes.line_of(op)), self._joins[op])
        self._pass_markers(self._after.get(op, ()))
        if site := self._default_ends.get(op):
            self._joins[site] = self._now()

    def _awaited_address(self, op: Op) -> Number:
        return self._cx.scalar(op[op.effects_of(Waits)[0].operand])

    def finish(self) -> ProbeTable:
        """Closes the log wherever the kernel returns, and returns the table by which to read the logs."""
        code = self._code
        with self._recording():
            for block in [block for block in code.function.blocks if block.terminator.opname == "ret void"]:
                block.instructions.pop()
                block.terminator = None
                code.position_at_end(block)
                cursor = self._cursor.get()
                footer = code.plus(code.bits(cursor, self._row_bytes - 1), self._row_bytes)
                self._store(self._pointer(footer), [*self._both_clocks(), cursor, 0], self._has_log(cursor))
                code.ret_void()
            self._cursor.connect()
        runs = tuple(map(tuple, self._runs))
        return ProbeTable(tuple(self._numbers), runs, self._partitions, self._row_bytes, self._request["capacity"])
