"""Models mbarriers, whose phases complete when all the arrivals and all the expected bytes have come.

A wait names only a phase's parity, so it is right only while the barrier can be neither a phase behind nor a phase
ahead. Three checks by happens-before make that hold in every schedule and not just in the one that runs:

- an arrival or a copy must follow the end of the phase before its own;
- so must a wait;
- a phase may end only after every wait for the phase before it.

For example, a producer that arrives twice without hearing from its consumer breaks the third rule. The barrier may then
go from phase 0 to phase 2 before the consumer looks, and parity 0 would seem never to have ended.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from gluonlite.core.errors import KernelFault, UnsupportedError
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.loads import SHARED
from gluonlite.simulator.execute.cohort import Stall
from gluonlite.simulator.execute.machine import CTA, Cluster
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked, shared_memory
from gluonlite.simulator.memory.access import AccessKind, MemoryAccess, Site
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.races.ordering import Queue
from gluonlite.simulator.races.shadow import mention
from gluonlite.simulator.values import BOOL, U8, U32, U64, Numbers

MOST_BARRIERS = 256
WAITS = Queue("mbarrier waits")
"""This counts a warp's waits apart from its accesses, since a wgmma wait vouches only for the waits."""

_SIZE = 8
_SECTOR_BYTES = 32
_LIMIT = (1 << 20) - 1
_INIT, _INVALIDATE = AccessKind("mbarrier init", writes=True), AccessKind("mbarrier invalidation", writes=True)
_WAIT, ARRIVE = AccessKind("mbarrier wait", writes=False), AccessKind("mbarrier arrival", writes=False)


class _Phase:
    def __init__(self, columns: int) -> None:
        self.clock = np.zeros(columns, np.int64)
        """This is what a wait for this phase acquires."""
        self.needs = np.zeros(columns, np.int64)
        """This is what a warp must know, to be sure that this phase has ended."""
        self.arrivals = self.expected_bytes = self.landed_bytes = 0


@dataclass
class _Signal:
    """This agent stands for the copies that complete at one address. Its time counts phases across inits."""

    agent: int
    time: int = 1


class MBarrier:
    def __init__(self, cta: CTA, site: Site, offset: int, count: int, signal: _Signal) -> None:
        self.cta, self.site, self.signal = cta, site, signal
        self.fenced = False
        self.phase = 0
        self._count, self._ordering = count, cta.cluster.ordering
        self._checks = cta.cluster.launch.settings.checks
        self._before_last, self._last, self._current = (_Phase(self._ordering.columns.count) for _ in range(3))
        self._waits = self._ordering.backlog(WAITS)
        self._waiters: dict[int, tuple[int, Site]] = {}
        self._offset, self._buffer = offset, shared_memory.buffer_at(site, offset)
        self._scale = self._buffer.arrival_scale if self._buffer else 1

    @property
    def name(self) -> str:
        if self._buffer is None:
            return f"the mbarrier at byte {self._offset}"
        others = self.cta.cluster.state(_Table).barriers.values()
        offsets = sorted(other._offset for other in others if (other.cta, other._buffer) == (self.cta, self._buffer))
        index = f"[{offsets.index(self._offset)}]" if len(offsets) > 1 else ""
        return f"mbarrier `{self._buffer.name}{index}`"

    def _misuse(self, summary: str, cause: str, fix: str) -> KernelFault:
        return KernelFault("barrier-misuse", summary, cause=cause, fix=fix)

    def _state(self) -> str:
        now = self._current
        text = (
            f"it is in phase {self.phase} with {now.arrivals / self._scale:g} of {self._count / self._scale:g} arrivals"
        )
        if now.expected_bytes or now.landed_bytes:
            text += f" and {now.landed_bytes} of {now.expected_bytes} expected bytes"
        return text

    def _enter_phase(self, clock: np.ndarray, what: str) -> None:
        if self._checks and (clock < self._last.needs).any():
            last = self._last
            cause = f"phase {self.phase - 1} ended with {self._count / self._scale:g} arrivals"
            cause += f" and {last.expected_bytes} bytes" * bool(last.expected_bytes)
            raise self._misuse(
                f"this {what} may be counted in the wrong phase of {self.name}",
                f"{cause}, and nothing makes this {what} come after that",
                "expect the bytes of all the phase's copies at once, give `mbarrier.init` the number of arrivals in a "
                "phase,\nand wait for one phase before starting the next",
            )

    def arrive(
        self,
        warp: int,
        arrivals: int,
        expected_bytes: int = 0,
        also: tuple[int, int] | None = None,
        clock: np.ndarray | None = None,
    ) -> None:
        """Counts arrivals by `warp`. The phase also waits for the agent and time in `also`, which `warp` need not know.

        A unit that arrives for the warp later on gives the `clock` that it has then. The caller ticks the warp's clock
        afterwards, so that the arrivals of one instruction are simultaneous.
        """
        clock = self._ordering.clocks[warp] if clock is None else clock
        self._enter_phase(clock, "arrival")
        now = self._current
        if now.arrivals + arrivals > self._count or now.expected_bytes + expected_bytes > _LIMIT:
            excess = "arrivals than its count" if now.arrivals + arrivals > self._count else "bytes than it can count"
            raise self._misuse(
                f"{self.name} gets more {excess}",
                f"{self._state()}, and this adds {arrivals / self._scale:g} and {expected_bytes} bytes",
                "give `mbarrier.init` the number of arrivals in a phase; each `expect` is one of them",
            )
        now.arrivals += arrivals
        now.expected_bytes += expected_bytes
        now.needs[warp] = self._ordering.times[warp]
        if also is not None:
            now.clock[also[0]] = now.needs[also[0]] = also[1]
        self._contribute(clock)

    def start_copy(self, warp: int) -> None:
        """Checks that a copy by `warp` may complete on this phase."""
        if self._checks and not self.fenced:
            raise KernelFault(
                "missing-fence",
                f"this copy may not see that {self.name} has been initialised",
                cause=f"no fence follows the init at {mention(self.site)}",
                fix="call `fence_async_shared()` after the init",
            )
        self._enter_phase(self._ordering.clocks[warp], "copy")

    def finish_copy(self, warp: int, size_bytes: int) -> None:
        work, clock = self._ordering.columns.work, self._current.clock
        clock[work] = max(clock[work], self._ordering.work[warp] + size_bytes // _SECTOR_BYTES)
        self._current.landed_bytes += size_bytes
        self._current.needs[self.signal.agent] = self.signal.time
        self._contribute(self._ordering.clocks[warp])

    def _contribute(self, clock: np.ndarray) -> None:
        now = self._current
        np.maximum(now.clock, clock, out=now.clock)
        if now.arrivals < self._count or now.expected_bytes != now.landed_bytes:
            return
        for waiter, (time, site) in self._waiters.items() if self._checks else ():
            if now.clock[self._waits.first_agent + waiter] < time:
                who = self.cta.cluster.launch.describe_agent(self.cta.cluster.number, waiter, site)
                raise self._misuse(
                    f"{self.name} may run a phase ahead of a wait, which would then hang",
                    f"this ends phase {self.phase}, and nothing makes it come after the wait{who} for the phase "
                    f"before, at {mention(site)}",
                    "have the waiting side signal, through a second mbarrier, that it has passed its wait",
                )
        now.clock[self.signal.agent] = self.signal.time
        self.signal.time += 1
        self.phase += 1
        self._before_last, self._last, self._current = self._last, now, _Phase(len(now.clock))
        self._waiters = {}

    def has_completed(self, parity: int) -> bool:
        return self.phase % 2 != parity

    def has_begun(self) -> bool:
        return bool(self._current.arrivals or self._current.landed_bytes)

    def let_through(self, warps: list[int], site: Site) -> None:
        clocks, waits = self._ordering.clocks, self._waits
        if self._checks and (clocks[warps] < self._before_last.needs).any():
            raise self._misuse(
                f"this wait may pass two phases early on {self.name}",
                f"it waits for phase {self.phase - 1}, and nothing orders it after the end of phase {self.phase - 2}"
                "; until then the same parity means the phase before that",
                "wait for every phase in turn, flipping the parity each time",
            )
        self._ordering.acquire(warps, self._last.clock)
        for warp in warps:
            waits.issued[warp] = time = int(waits.issued[warp]) + 1
            waits.retire(warp, time)
            self._waiters[warp] = time, site

    def explain(self, parity: int) -> tuple[str, str]:
        now, name = self._current, self.name
        state = f"phase parity {parity} of {name}: {self._state()}"
        if now.landed_bytes != now.expected_bytes:
            missing = now.expected_bytes - now.landed_bytes
            state += f" ({abs(missing)} {'missing' if missing > 0 else 'too many'})"
            return state, f"make `expect` on {name} count exactly the bytes that its copies bring"
        state += f" ({(self._count - now.arrivals) / self._scale:g} missing)"
        fix = f"make the arrivals on {name} match its count on every path, the last iteration and skipped work included"
        if self.phase and not now.arrivals:
            fix += f"\nif this wait was meant for phase {self.phase - 1}, which has ended, flip its parity"
        elif not now.arrivals:
            fix += "\nif this wait was meant to pass at once on a new barrier, wait for parity 1"
        return state, fix


class _Table:
    """This holds a cluster's mbarriers by their addresses."""

    def __init__(self, cluster: Cluster) -> None:
        self.barriers: dict[int, MBarrier] = {}
        self.signals: dict[int, _Signal] = {}


def publish_initialisations(threads: Threads) -> None:
    for barrier in threads.cta.cluster.state(_Table).barriers.values():
        barrier.fenced |= barrier.cta is threads.cta


def _look_up(threads: Threads, site: Site, address: int) -> MBarrier:
    barrier = threads.cta.cluster.state(_Table).barriers.get(address)
    shared = shared_memory.owner(threads.cta, address >> shared_memory.RANK_SHIFT).shared
    offset = address - shared.start
    if barrier is None or (shared.checks and not shared.last_written_by(barrier.site, offset, _SIZE)):
        shared.check_bounds(site, np.array([offset]), _SIZE)
        buffer = shared_memory.buffer_at(site, offset)
        place = f"byte {offset - buffer.offset} of `{buffer.name}`" if buffer else f"byte {offset}"
        raise KernelFault(
            "uninitialized",
            f"this {site.kind.noun} uses an mbarrier that is not initialised",
            cause=f"the mbarrier at {place} has had no init, or was invalidated or overwritten since",
            fix="call `mbarrier.init` on it first",
        )
    return barrier


def use(threads: Threads, site: Site, address: int, warps: list[int]) -> MBarrier:
    """Returns the mbarrier at `address`. A use counts as a read, so it must follow the init and precede any reuse."""
    barrier, ordering, agents = _look_up(threads, site, address), threads.ordering, np.array(warps)
    access = MemoryAccess(
        site, threads.cta, ordering.clocks[agents], agents, ordering.times[agents], np.arange(len(warps))
    )
    checked.read(Space.SHARED, access, np.full(len(warps), address), _SIZE)
    return barrier


@model("mbarrier.init", "mbarrier.inval", modifiers=SHARED)
def _initialise(op: Instruction) -> None:
    site = op.code.site(_INIT if "init" in op else _INVALIDATE)

    def effect(threads: Threads, address: Numbers, count: Numbers) -> None:
        cta, table = threads.cta, threads.cta.cluster.state(_Table)
        for warp, place, arrivals in dict.fromkeys(threads.each(address, count)):
            if not 0 < arrivals <= _LIMIT:
                fix = f"give a count from 1 to {_LIMIT}"
                raise KernelFault("barrier-misuse", f"an mbarrier cannot count {arrivals} arrivals", fix=fix)
            checked.write(Space.SHARED, threads.warp_access(site, warp), np.array([place]), np.zeros((1, _SIZE), U8))
            if site.kind is _INVALIDATE:
                table.barriers.pop(place, None)
                continue
            if place not in table.signals:
                if len(table.signals) == MOST_BARRIERS * len(cta.cluster.ctas):
                    raise UnsupportedError(f"the simulator allows {MOST_BARRIERS} mbarriers for each block")
                table.signals[place] = _Signal(threads.ordering.new_signal())
            table.barriers[place] = MBarrier(cta, site, place - cta.shared.start, arrivals, table.signals[place])

    op.effect(effect, op.address(0), op.read(1, U32, 1))


@model("mbarrier.arrive", "mbarrier.expect_tx", modifiers=f"expect_tx noComplete release relaxed cta cluster {SHARED}")
def _arrive(op: Instruction) -> None:
    site, arrives, expects = op.code.site(ARRIVE), "arrive" in op, "expect_tx" in op
    outputs = [name for name in op.names(0) if name != "_"] if arrives else []

    def effect(threads: Threads, address: Numbers, amount: Numbers) -> list[np.ndarray] | None:
        requests, phases = list(threads.each(address, amount)), {}
        for (warp, place, each), lanes in Counter(requests).items():
            barrier = use(threads, site, place, [warp])
            phases[warp, place, each] = barrier.phase
            barrier.arrive(warp, lanes * (arrives if expects else each), lanes * each * expects)
        threads.ordering.tick(threads.rows)
        return [np.array([phases[request] for request in requests], U64)] if outputs else None  # type: ignore[index]

    op.effect(effect, op.address(int(arrives)), op.read(1 + arrives, U32, 1), outputs=outputs, dtype=U64)


@model("mbarrier.try_wait", "mbarrier.test_wait", modifiers=f"parity acquire relaxed cta cluster {SHARED}")
def _wait(op: Instruction) -> None:
    """Inside a loop of inline PTX this blocks, and so succeeds the first time. Elsewhere it only looks."""
    site = op.code.site(_WAIT)

    def block(threads: Threads, address: Numbers, parity: Numbers) -> Stall | None:
        requests = threads.warps_by(address, parity & 1)
        held = [key for key in requests if not _look_up(threads, site, key[0]).has_completed(key[1])]
        if held:
            some_ready = len({warp for key in held for warp in requests[key]}) < len(threads.warps)
            barrier = _look_up(threads, site, held[0][0])
            return Stall(partial(barrier.explain, held[0][1]), some_ready, suspicion=1 + barrier.has_begun())
        for (place, _), warps in requests.items():
            use(threads, site, place, warps).let_through(warps, site)
        return None

    def look(threads: Threads, address: Numbers, parity: Numbers) -> list[np.ndarray]:
        passed = {}
        for (place, own_parity), warps in threads.warps_by(address, parity & 1).items():
            barrier = use(threads, site, place, warps)
            passed[place, own_parity] = barrier.has_completed(own_parity)
            if passed[place, own_parity]:
                barrier.let_through(warps, site)
        threads.cohort.loops.poll(repr(list(passed)).encode(), bytes(passed.values()))
        return [np.array([passed[place, own] for _, place, own in threads.each(address, parity & 1)])]

    if op.assembly.loops:
        op.effect(block, op.address(1), op.read(2, U32))
        op.write(op.names(0)[0], op.code.constant(True, BOOL))
    else:
        op.effect(look, op.address(1), op.read(2, U32), outputs=op.names(0), dtype=BOOL)
