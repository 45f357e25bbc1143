"""`warp_specialize`. The CTA is launched with extra warps, which sleep on a barrier until they are given work.

The kernel's own warps write the number of a `warp_specialize` into a mailbox in shared memory, with any values that its
workers cannot compute for themselves, and everyone meets. Each partition runs, and everyone meets again.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gluonlite.core.errors import OutOfResources
from gluonlite.core.program import Note, Partition
from gluonlite.ir import Block, Kernel, Op, TensorType, Value, ops
from gluonlite.ir.effects import ActsForPair
from gluonlite.lowering.context import Context, Registers, keys_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_types import I32, stored_bits
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.passes.dataflow import LOOPS, walk_with_warps
from gluonlite.nvidia.lowering import budgets, cluster
from gluonlite.nvidia.lowering.budgets import GROUP_WARPS
from gluonlite.nvidia.lowering.ptx import lowers, ptx

_BARRIERS = 16
_EVERYONE = 1
"""Barrier 0 is that of the kernel's own warps."""
_EXIT, _CLUSTER_BARRIER, _FIRST_SITE = range(3)
_SLOT_BYTES = 8


class Workers:
    """This says which warps, registers and barriers each partition has."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.own = kernel.options.num_warps
        self.sites = {op: _place(op, self.own) for op in kernel.body.walk() if op.declaration is ops.warp_specialize}
        last = max((warps.stop for placed in self.sites.values() for warps in placed), default=self.own)
        self.total_warps = -(-last // GROUP_WARPS) * GROUP_WARPS if self.sites else last
        self.trades = any(op["worker_registers"] for op in self.sites)
        self.at_launch = kernel.options.maxnreg
        if self.trades:
            self.at_launch = budgets.launch_registers(self.total_warps, self.at_launch)
        self._barriers: dict[Any, int] = {range(self.own): 0, "everyone": _EVERYONE}
        self._sent: dict[Value, list[Any]] = {}
        self._wakes_for_cluster = False
        self._region: Block | None = None
        """This is the partition that is being lowered, if any."""
        self._meetings: dict[Block, tuple[int, int]] = {}
        """Each partition that may meet across CTAs has its first slot in the mailbox and its number of warps here."""

    def barrier_of(self, user: Partition | tuple[int | str]) -> int:
        """Returns the hardware barrier of a partition, or of the author's name for one."""
        number = self._barriers.setdefault(user.warps if isinstance(user, Partition) else user, len(self._barriers))
        if number >= _BARRIERS:
            raise OutOfResources(
                f"a block has only {_BARRIERS} barriers",
                cause="the compiler takes two, and one for each worker of several warps",
                fix="use fewer named barriers, or an mbarrier",
            )
        return number

    def _budgets(self, site: Op | None) -> tuple[int, list[int]]:
        """Returns the registers of the kernel's own threads and of each warpgroup of workers, at a site or between."""
        own, total = self.own // GROUP_WARPS, self.total_warps // GROUP_WARPS
        if not self.trades:
            return 0, [0] * (total - own)
        assert self.at_launch
        workers = [budgets.FEWEST] * (total - own)
        if site is not None:
            workers = budgets.worker_budgets(site, self.sites[site], own, total, self.at_launch)
        return budgets.left_over(self.at_launch, own, workers), workers

    def _trade(self, cx: Context, old: int | None, new: int) -> None:
        if self.trades and old is not None and old != new:
            ptx(cx.code, "setmaxnreg.{}.sync.aligned.u32 {}", "inc" if new > old else "dec", new)

    def _ends_kernel(self, site: Op) -> bool:
        """Says whether the site is the kernel's last op, in which case each partition simply exits when it is done."""
        return site is self.kernel.body.ops[-1]

    def _meet(self, cx: Context) -> None:
        ptx(cx.code, "barrier.sync {}, {}", _EVERYONE, self.total_warps * 32)

    def _mailbox(self, cx: Context, slot: int = 0) -> Any:
        first = next(iter(self.sites))
        cx.annotate(Note(cx.code.note.location, first.name, (cx.memory.buffers[first],)))
        return cx.code.plus(cx.address_of(first), slot * _SLOT_BYTES)

    def _wake(self, cx: Context, command: int, values: list[Value]) -> None:
        code, flat = cx.code, [cx.code.i32(command)]
        for value in values:
            self._sent[value] = [register.type for register in cx.flatten([value])]
            flat += cx.flatten([value])
        for slot, register in enumerate(flat):
            cx.hardware.store_shared(self._mailbox(cx, slot), code.pack([register]), code.equal(cx.thread, 0))
        self._meet(cx)

    # The kernel's own warps

    def emit_kernel(self, cx: Context) -> None:
        code = cx.code
        meetings = [meeting for region, meeting in self._meetings.items() if cluster.may_meet(cx.hardware, region)]
        for slot, warps in meetings:
            cluster.initialise_meeting(cx, self._mailbox(cx, slot), warps)
        if meetings:
            cluster.hardware_barrier(cx)
        registers = min(self._budgets(site)[0] for site in self.sites) or None
        cx.partition = cx.partitions[0] = dataclasses.replace(cx.partition, registers=registers)
        own, workers = code.new_block(), code.new_block()
        code.cbranch(code.below(cx.warp_in_cta, self.own), own, workers)
        parameters = dict(cx.values)
        code.start(own)
        with code.scope():
            self._trade(cx, self.at_launch, self._budgets(None)[0])
            # The workers leave before the barrier that ends a cluster's kernel, which then need not wake them.
            body, last = Block(), self.kernel.body.ops[-1]
            leaves_together = last.declaration is ops.cluster_barrier
            body.ops = self.kernel.body.ops[: -1 if leaves_together else None]
            cx.run(body)
            if last not in self.sites:
                self._wake(cx, _EXIT, [])
            if leaves_together:
                cluster.hardware_barrier(cx, last["relaxed"])
        cx.hardware.leave(cx)
        code.start(workers)
        self._emit_workers(cx, parameters)

    def emit_site(self, cx: Context, op: Op) -> list[Registers]:
        idle, busy = self._budgets(None)[0], self._budgets(op)[0]
        self._wake(cx, _FIRST_SITE + list(self.sites).index(op), _captures(self.kernel, op)[1])
        self._trade(cx, idle, busy)
        outside, cx.partition = cx.partition, dataclasses.replace(cx.partition, name=op["names"][0])
        self._run_partition(cx, op.regions[0])
        cx.partition = outside
        if not self._ends_kernel(op):
            self._meet(cx)
            self._trade(cx, busy, idle)
        return [cx[value] for value in op.regions[0].yielded]

    # Cluster barriers

    def cluster_barrier(self, cx: Context, relaxed: bool) -> None:
        if self._region is not None:
            note = cx.code.note
            cluster.meet(cx, self._mailbox(cx, self._meetings[self._region][0]))
            cx.annotate(note)
            return
        if self.sites:  # the hardware's barrier needs every warp that has not exited
            note, self._wakes_for_cluster = cx.code.note, True
            self._wake(cx, _CLUSTER_BARRIER, [])
            cx.annotate(note)
        cluster.hardware_barrier(cx, relaxed)

    def plan_mailbox(self, hardware: Hardware) -> int:
        """Returns its bytes: a command, the values that are sent, and then what partitions need to meet across CTAs."""
        sent = (_captures(self.kernel, site)[1] for site in self.sites)
        slots = 1 + max(sum(len(keys_of(value.type)) for value in values) for values in sent)
        for site in self.sites:
            for region, warps in zip(site.regions, [self.own, *site["worker_warps"]]):
                # Whether a pair's product needs a cluster barrier is decided only after the mailbox has its size.
                if cluster.may_meet(hardware, region) or any(op.has(ActsForPair) for op in region.walk()):
                    self._meetings[region] = slots, warps
                    slots += cluster.meeting_bytes(warps) // _SLOT_BYTES
        return slots * _SLOT_BYTES

    def _run_partition(self, cx: Context, region: Block) -> None:
        self._region = region
        cx.run(region)
        self._region = None

    # The workers

    def _next_command(self, cx: Context) -> Any:
        """Sleeps until there is a site to run or the kernel ends, and takes part in cluster barriers meanwhile."""
        code = cx.code
        head, joins, done = code.new_block(), code.new_block(), code.new_block()
        code.branch(head)
        code.start(head)
        self._meet(cx)
        command = cx.hardware.uniform(cx.hardware.load_shared(self._mailbox(cx), 4)[0])
        if self._wakes_for_cluster:
            code.cbranch(code.equal(command, _CLUSTER_BARRIER), joins, done)
            code.start(joins)
            # The workers have just met the kernel's own warps, whose release then covers their writes too.
            cluster.hardware_barrier(cx, relaxed=True)
            code.branch(head)
            code.start(done)
        return command

    def _emit_workers(self, cx: Context, parameters: dict[Value, Registers]) -> None:
        """The sites come in the order of the source, and in a loop only if one of them does.

        LLVM would move a worker's invariants out of that loop, to where it has the fewest registers.
        """
        code = cx.code
        self._trade(cx, self.at_launch, budgets.FEWEST)
        first, head, done = self._next_command(cx), code.new_block(), code.new_block()
        entry = [first], code.block
        code.branch(head)
        code.start(head)
        (command,) = (awaited,) = code.join(entry)

        def run(site: Op) -> list[Any]:
            self._emit_groups(cx, site, parameters)
            return [code.i32(_EXIT) if self._ends_kernel(site) else self._next_command(cx)]

        for number, site in enumerate(self.sites, _FIRST_SITE):
            (command,) = code.choose(code.equal(command, number), partial(run, site), partial(list, [command]))
        if any(
            op in self.sites and any(o.declaration in LOOPS for o in around)
            for op, _, around in walk_with_warps(self.kernel)
        ):
            awaited.add_incoming(command, code.block)
            code.cbranch(code.equal(command, _EXIT), done, head)
            code.start(done)
        code.ret_void()

    def _emit_groups(self, cx: Context, site: Op, parameters: dict[Value, Registers]) -> None:
        """All warps of a warpgroup must run the same `setmaxnreg`, so the choice by budget comes first."""

        def below(warp: int) -> Any:
            return cx.code.below(cx.warp_in_cta, warp)

        def run(warps: range, budget: int) -> None:
            self._trade(cx, budgets.FEWEST, budget)
            inside = sorted((w.stop, index) for index, w in enumerate(self.sites[site], 1) if w.start in warps)
            cases = [(below(stop), partial(self._emit_worker, cx, site, index, parameters)) for stop, index in inside]
            idle = [(None, lambda: None)] * (not inside or inside[-1][0] < warps.stop)
            _one_of(cx, [*cases, *idle])
            if not self._ends_kernel(site):
                self._meet(cx)
                self._trade(cx, budget, budgets.FEWEST)

        cx.annotate(Note(site.location, site.name))
        cases, first = [], self.own
        for budget, groups in itertools.groupby(self._budgets(site)[1]):
            warps = range(first, first := first + GROUP_WARPS * len(list(groups)))
            cases.append((below(warps.stop), partial(run, warps, budget)))
        _one_of(cx, cases)

    def _emit_worker(self, cx: Context, site: Op, index: int, parameters: dict[Value, Registers]) -> None:
        code, note = cx.code, cx.code.note
        warps = self.sites[site][index - 1]
        registers = self._budgets(site)[1][(warps.start - self.own) // GROUP_WARPS] or None
        cx.partition = Partition(site["names"][index], warps, registers)
        cx.partitions.append(cx.partition)
        cx.values = dict(parameters)
        recomputed, sent = _captures(self.kernel, site)
        slots = itertools.count(1)
        for value in sent:
            flat = []
            for type in self._sent[value]:
                words = cx.hardware.load_shared(self._mailbox(cx, next(slots)), stored_bits(type) // 8)
                flat += code.unpack([cx.hardware.uniform(word) if word.type == I32 else word for word in words], type)
            (cx.values[value],) = cx.unflatten([value], flat)
        for op in recomputed:
            cx.emit(op)
        self._run_partition(cx, site.regions[index])
        cx.annotate(note)


def _one_of(cx: Context, cases: Sequence[tuple[Any, Callable[[], None]]]) -> None:
    """Runs the first case whose condition holds, or else the last."""
    (condition, first), *rest = cases
    if rest:
        cx.code.choose(condition, lambda: first() or [], lambda: _one_of(cx, rest) or [])  # type: ignore[func-returns-value]
    else:
        first()


def _place(op: Op, first: int) -> list[range]:
    """Larger workers come first, so that each starts on a multiple of its size or of a warpgroup."""
    placed: dict[int, range] = {}
    for index, count in sorted(enumerate(op["worker_warps"]), key=lambda item: -item[1]):
        placed[index] = range(first, first := first + count)
    return [placed[index] for index in sorted(placed)]


def _captures(kernel: Kernel, site: Op) -> tuple[list[Op], list[Value]]:
    """Returns the outer ops that workers run again, and the outer values that they are sent."""
    recomputed: dict[Op, None] = {}
    sent: dict[Value, None] = {}
    seen = set(kernel.body.arguments)
    free = dict.fromkeys(seen, True)

    def is_free(value: Value, depth: int = 0) -> bool:
        """Says whether it follows from the kernel's parameters alone, by a short chain of scalar ops."""
        if value not in free:
            op = value.op
            simple = op is not None and not (op.effects or op.regions or isinstance(value.type, TensorType))
            free[value] = simple and depth < 64 and all(is_free(v, depth + 1) for v in op.operands)  # type: ignore[union-attr]
        return free[value]

    def need(value: Value) -> None:
        if value not in seen:
            seen.add(value)
            if value.op is not None and is_free(value):
                for operand in value.op.operands:
                    need(operand)
                recomputed[value.op] = None
            else:
                sent[value] = None

    for region in site.regions[1:]:
        for value in region.captures():
            need(value)
    return list(recomputed), list(sent)


def _mailbox_size(hardware: Hardware, op: Op) -> Scratch | None:
    workers = workers_of(hardware)
    return Scratch(workers.plan_mailbox(hardware), lasting=True) if op is next(iter(workers.sites)) else None


@lowers(ops.warp_specialize, scratch=_mailbox_size)
def _warp_specialize(cx: Context, op: Op) -> list[Registers]:
    return workers_of(cx.hardware).emit_site(cx, op)


def workers_of(hardware: Hardware) -> Workers:
    return hardware.workers  # type: ignore[attr-defined]
