"""Finds the CTAs for which an instruction acts: its own, or with `.cta_group::2` the two of its pair."""

from __future__ import annotations

from collections.abc import Callable

from gluonlite.core.errors import KernelFault
from gluonlite.core.location import Location
from gluonlite.nvidia.model.assembly import Instruction
from gluonlite.nvidia.model.tcgen05.ordering import QUEUES
from gluonlite.simulator.execute.machine import CTA, Cluster

GROUP = "cta_group::[12]"


def _first_uses(cluster: Cluster) -> dict[int, Location]:
    return {}


def size_of(op: Instruction) -> int:
    return int(op.one_of(("cta_group::1", "cta_group::2"))[-1])


def left_early(cta: CTA, peer: CTA, what: str) -> KernelFault:
    return KernelFault(
        "race",
        f"block {peer.rank} of the cluster has left its pair before this {what}",
        cause=f"block {cta.rank} runs it for both blocks of the pair, and block {peer.rank} has exited",
        fix="make both blocks of a pair take the same path to the end of the kernel",
    )


def group_of(op: Instruction, what: str) -> Callable[[CTA], list[CTA]]:
    """Returns the function that gives the group of the CTA that runs `op`, in order of rank. `what` names `op`."""
    size, location = size_of(op), op.code.note.location
    op.code.add_queues(QUEUES)

    def members(cta: CTA) -> list[CTA]:
        uses, ctas = cta.cluster.state(_first_uses), cta.cluster.ctas
        uses.setdefault(size, location)
        if other := uses.get(3 - size):
            raise KernelFault(
                "invalid-instruction",
                "this kernel mixes tcgen05 instructions for one block and for a pair",
                cause=f"this {what} has `cta_group::{size}`, and {other} has `cta_group::{3 - size}`",
                fix="give every layout in tensor memory the same `two_ctas`",
            )
        if size == 1:
            return [cta]
        if len(ctas) % 2:
            raise KernelFault(
                "invalid-instruction",
                f"this {what} is for a pair of blocks, and the cluster has {len(ctas)}",
                fix="launch with an even `num_ctas`",
            )
        if not (peer := ctas[cta.rank ^ 1]).live_warps:
            raise left_early(cta, peer, what)
        return ctas[cta.rank & ~1 :][:2]

    return members
