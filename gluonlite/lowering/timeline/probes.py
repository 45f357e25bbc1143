"""Chooses the ops to time, by their effects, and finds the words for each and the lines that signal it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gluonlite.core.location import Location
from gluonlite.core.probes import Activity, Probe, Signaller
from gluonlite.ir import Kernel, Op, Value, ops
from gluonlite.ir.effects import Access, Arrives, AsyncAccess, JoinsBarrier, Retires, Synchronises, Waits
from gluonlite.lowering.passes.memory_plan import MemoryPlan


def partition_names(site: Op) -> list[str]:
    """Returns the names of the functions of a `warp_specialize`. Those that repeat are numbered from 1."""
    names: Sequence[str] = site["names"]
    return [name if names.count(name) == 1 else f"{name} {names[: i + 1].count(name)}" for i, name in enumerate(names)]


class Probes:
    """This makes the probes of one kernel, after its passes have run."""

    def __init__(self, kernel: Kernel, memory: MemoryPlan) -> None:
        self._memory = memory
        self._partitions = dict.fromkeys(kernel.body.walk(), kernel.name)
        self._sites = [op for op in self._partitions if op.declaration is ops.warp_specialize]
        for site in self._sites:
            for name, region in zip(partition_names(site), site.regions, strict=True):
                self._partitions.update(dict.fromkeys(region.walk(), name))
        self._added = {(addition.what, addition.location) for addition in memory.additions}

    def line_of(self, op: Op) -> Location:
        """Returns the innermost line behind `op` that is in the file of its partition's function.

        So a wait in a library's ring is shown where the partition calls the ring.
        """
        stack = list(op.location.stack())
        for site in self._sites:
            if site.location in stack[1:]:
                del stack[stack.index(site.location, 1) :]
        return replace(next(line for line in stack if line.file == stack[-1].file), caller=None)

    def of(self, op: Op) -> Probe | None:
        """Returns the probe for an op that may wait, or may be held up by shared memory. Other ops have none."""

        def probe(activity: Activity, verb: str, what: str) -> Probe:
            return Probe(activity, verb, what, self.line_of(op))

        if op.declaration is ops.warp_specialize:
            return None
        for wait in op.effects_of(Waits):
            barrier = op[wait.operand]
            waits = probe("mbarrier", "waits", f"on `{self._name(barrier)}`")
            return replace(waits, signallers=self._signallers(barrier), stages=self._stages(barrier))
        for join in op.effects_of(JoinsBarrier):
            waits = probe("barrier", "waits", f"on the named barrier `{op[join.name]}`")
            return replace(waits, signallers=tuple(self._joiners(op, op[join.name]))) if join.waits else None
        for retires in op.effects_of(Retires):
            return probe("mma", "waits", "for MMAs") if "mma" in retires.queue else probe("copy", "waits", "for copies")
        for meeting in op.effects_of(Synchronises):
            noun = "cluster barrier" if meeting.cluster else "barrier"
            is_added = op.declaration is ops.placed_barrier or (meeting.cluster and (noun, op.location) in self._added)
            return probe("barrier", "waits", f"at a {noun}" + " that the compiler added" * is_added)
        if op.declaration is ops.atomic_poll:
            return probe("barrier", "waits", "for a flag in global memory")
        if op.declaration is ops.grid_dependency_wait:
            return probe("idle", "waits", "for the previous kernel")
        if op in self._memory.scratch:
            return probe("shared", "spends", f"exchanging values for `{op.name.removeprefix('gl.')}`")
        for access in op.effects_of(Access):
            if isinstance(access, AsyncAccess) and (access.tracked or "mma" in (access.queue or "")):
                return probe("mma", "spends", "starting MMAs")  # The start waits while the tensor cores' queue is full.
            if not (isinstance(access, AsyncAccess) or access.leader) and op[access.operand] is not None:
                action = "writing" if access.writes else "reading"
                return probe("shared", "spends", f"{action} `{self._name(op[access.operand])}`")
        return None

    def _name(self, view: Value) -> str:
        """Returns words such as `ring.full[stage]`."""
        buffers = self._memory.buffers
        name = " or ".join(sorted({buffers[owner].name for owner in self._memory.aliases.owners(view)}))
        if view.op is None or view.op.declaration is not ops.shared_index:
            return name
        index = view.op["index"]
        return f"{name}[{index.name or '...' if index.constant is None else index.constant}]"

    def _stages(self, barrier: Value) -> range:
        whole = barrier.op.viewed if barrier.op else None
        if whole is None or whole.op is None or whole.op.declaration is not ops.shared_alloc:
            return range(0)
        buffer = self._memory.buffers[whole.op]
        stride = whole.type.stride_bytes(0) if whole.type.stage_rank else buffer.size_bytes
        return range(buffer.offset, buffer.offset + buffer.size_bytes, stride)

    def _signallers(self, barrier: Value) -> tuple[Signaller, ...]:
        """Returns the lines that may signal `barrier`. An `expect` is left out beside the copies that it announces."""
        awaited = list(self._memory.touches(barrier, writes=False, leader=False))

        def may_be_it(operand: Value) -> bool:
            touched = self._memory.touches(operand, writes=False, leader=False)
            return any(touch.overlaps(own) for touch in touched for own in awaited)

        found: list[Signaller] = []
        announcements: list[Signaller] = []
        for op, partition in self._partitions.items():
            for arrives in op.effects_of(Arrives):
                if may_be_it(op[arrives.operand]):
                    signaller = Signaller(partition, self.line_of(op), is_copy=arrives.by == "threads")
                    (announcements if arrives.expects else found).append(signaller)
            for copy in op.effects_of(AsyncAccess):
                if copy.signals and may_be_it(op[copy.signals]):
                    found.append(Signaller(partition, self.line_of(op), is_copy=True))
        return tuple(dict.fromkeys(found if any(one.is_copy for one in found) else found + announcements))

    def _joiners(self, waiting: Op, name: int | str) -> Iterator[Signaller]:
        for op, partition in self._partitions.items():
            if partition != self._partitions[waiting] and any(op[j.name] == name for j in op.effects_of(JoinsBarrier)):
                yield Signaller(partition, self.line_of(op), is_copy=False)
