"""Models `st.async`, a store to any CTA of the cluster that is done when a phase of an mbarrier there ends."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import mbarrier
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import AccessKind, lone_access
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.memory.shared_memory import RANK_SHIFT
from gluonlite.simulator.values import U8, U32, Numbers

_STORE = AccessKind("async store", True, remedy="wait on the store's mbarrier first, for the phase that it completes")


@model("st.async", modifiers="weak shared::cluster mbarrier::complete_tx::bytes v[24]")
def _store(op: Instruction) -> None:
    writing, signalling = op.code.site(_STORE), op.code.site(replace(mbarrier.ARRIVE, noun="async store"))

    def effect(threads: Threads, *operands: Numbers) -> None:
        stores: dict[tuple[int, int], list[list[int]]] = {}
        for warp, place, *store in threads.each(*operands):
            stores.setdefault((warp, place), []).append(store)
        for (warp, place), lanes in stores.items():
            addresses, words = np.array(lanes)[:, 0], np.array(lanes)[:, 1:].astype(U32)
            if (addresses >> RANK_SHIFT != place >> RANK_SHIFT).any():
                fix = "map both addresses to the same rank"
                raise KernelFault("barrier-misuse", "this async store signals an mbarrier in another CTA", fix=fix)
            barrier = mbarrier.use(threads, signalling, place, [warp])
            barrier.start_copy(warp)
            clock, signal = threads.ordering.clocks[warp], barrier.signal
            access = lone_access(writing, threads.cta, clock, signal.agent, signal.time)
            checked.write(Space.SHARED, access, addresses, words.view(U8))
            barrier.finish_copy(warp, words.nbytes)
        threads.ordering.tick(threads.rows)

    op.effect(effect, op.address(2), op.address(0), *op.read_all(1, U32))
