"""Models instructions that move values between the lanes of a warp."""

from __future__ import annotations

import numpy as np

from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.report import counters
from gluonlite.simulator.translate.steps import Role
from gluonlite.simulator.values import BOOL, U32, Numbers

_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _source_lanes(mode: str, lanes: np.ndarray, offset: Numbers, control: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lane that each lane asks for, and whether that is within its segment."""
    offset, segment = offset & 31, control >> 8 & 31
    first = lanes & segment
    last = first | control & 31 & ~segment
    if mode == "up":
        return lanes - offset, lanes - offset >= last
    asked = lanes + offset if mode == "down" else lanes ^ offset if mode == "bfly" else first | offset & ~segment
    return asked, asked <= last


@model("shfl.sync", modifiers="up down bfly idx")
def _shuffle(op: Instruction) -> None:
    mode, note, (target, *flag) = op.one_of(("up", "down", "bfly", "idx")), op.code.note, op.names(0)
    operands = op.read(1, U32), op.read(2, U32), op.read(3, U32)

    def ask(threads: Threads, *values: Numbers) -> tuple[np.ndarray, np.ndarray]:
        return _source_lanes(mode, threads.lanes, *(threads.take(x) if x.ndim else x for x in values))

    def effect(threads: Threads, value: Numbers, offset: Numbers, control: Numbers) -> list[Numbers]:
        counters.count(note, "shuffles", len(threads.warps))
        if not value.ndim:
            return [value]
        asked, valid = ask(threads, offset, control)
        return [value[threads.index + (asked - threads.lanes) * valid]]

    op.effect(effect, *operands, outputs=[target], role=Role.CROSSES_LANES)
    if flag:
        op.effect(lambda threads, *values: [ask(threads, *values)[1]], *operands[1:], outputs=flag, dtype=BOOL)


def _across_members(threads: Threads, combine: np.ufunc, values: np.ndarray, members: Numbers) -> np.ndarray:
    """Returns, for each thread, `values` combined over the lanes of its warp that name the same `members`."""
    _, team = np.unique(threads.actors << 32 | threads.take(members), return_inverse=True)
    order = np.argsort(team, kind="stable")
    starts = np.searchsorted(team[order], np.arange(team.max() + 1))
    by_team = combine.reduceat(values[order], starts, dtype=values.dtype)
    return by_team[team]


@model("redux.sync", modifiers=f"{' '.join(_COMBINERS)} abs NaN")
def _reduce(op: Instruction) -> None:
    combine, dtype, note = _COMBINERS[op.one_of(_COMBINERS)], op.types[-1].item, op.code.note
    if op.types[-1].is_float and "NaN" not in op:
        combine = np.fmin if "min" in op else np.fmax

    def effect(threads: Threads, value: Numbers, members: Numbers) -> list[Numbers]:
        counters.count(note, "shuffles", len(threads.warps))
        return [_across_members(threads, combine, threads.take(np.abs(value) if "abs" in op else value), members)]

    op.effect(effect, op.read(1, dtype), op.read(2, U32), outputs=op.names(0), dtype=dtype, role=Role.CROSSES_LANES)


@model("vote.sync", modifiers="all any uni ballot")
def _vote(op: Instruction) -> None:
    mode, note = op.one_of(("all", "any", "uni", "ballot")), op.code.note

    def effect(threads: Threads, truth: Numbers, members: Numbers) -> list[Numbers]:
        counters.count(note, "shuffles", len(threads.warps))
        own = (1 << threads.lanes).astype(U32)
        ayes, voters = (_across_members(threads, np.bitwise_or, x, members) for x in (own * threads.take(truth), own))
        return [{"ballot": ayes, "all": ayes == voters, "any": ayes != 0, "uni": (ayes == voters) | (ayes == 0)}[mode]]

    op.effect(
        effect, op.read(1, BOOL), op.read(2, U32), outputs=op.names(0), dtype=op.types[-1].item, role=Role.CROSSES_LANES
    )


@model("elect.sync")
def _elect(op: Instruction) -> None:
    code, members, (lane, chosen) = op.code, op.read(1, U32), op.names(0)
    leader = code.apply(lambda mask: np.bitwise_count(~mask & mask - 1).astype(U32), U32, members)
    op.write(lane, leader)
    op.write(chosen, code.apply(np.equal, BOOL, leader, op.assembly.read("%laneid", U32)))
