"""Models `tcgen05.commit`, by which the tensor core arrives on an mbarrier once a warp's MMAs and copies are done."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gluonlite.nvidia.model import bulk, mbarrier
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.loads import SHARED
from gluonlite.nvidia.model.tcgen05 import groups
from gluonlite.nvidia.model.tcgen05.ordering import Unit, units_of
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import lone_access
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.values import U32, Numbers

REMEDY = "commit it to an mbarrier, with `mbarriers=` or `tcgen05_commit`, and wait for that phase first"
_ARRIVE = replace(mbarrier.ARRIVE, noun="commit")
_ARRIVE_LATER = replace(_ARRIVE, remedy="wait on the commit's mbarrier first, for the phase that it completes")


@model("tcgen05.commit", modifiers=f"{groups.GROUP} mbarrier::arrive::one {SHARED} multicast::cluster")
def _commit(op: Instruction) -> None:
    issuing, arriving, members = op.code.site(_ARRIVE), op.code.site(_ARRIVE_LATER), groups.group_of(op, "commit")
    multicasts = "multicast::cluster" in op

    def effect(threads: Threads, *values: Numbers) -> None:
        units = units_of(threads.cta)
        members(threads.cta)
        for warp, address, mask in threads.each(*values):
            clock, agent = units.commit(warp), units.finished.start + units.number(Unit.CORE, warp)
            later = lone_access(arriving, threads.cta, clock, agent, clock[agent])
            for place in bulk.copies_of(address, mask) if multicasts else [address]:
                barrier = mbarrier.use(threads, issuing, place, [warp])
                # The mbarrier must stay one until the work is done.
                checked.read(Space.SHARED, later, np.array([place]), 8)
                barrier.arrive(warp, 1, also=(agent, int(clock[agent])), clock=clock)
        threads.ordering.tick(threads.rows)

    op.effect(effect, op.address(0), op.read(1, U32, 0))
