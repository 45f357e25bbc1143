"""Divides a CTA's registers among its warpgroups, for `setmaxnreg`."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.core.errors import OutOfResources
from gluonlite.ir import Op

REGISTER_FILE = 65536
FEWEST, MOST, STEP = 24, 256, 8
"""This is what `setmaxnreg` takes."""
GROUP_WARPS = 4


def launch_registers(total_warps: int, maxnreg: int | None) -> int:
    """Returns what each thread starts with. Warpgroups trade out of this pool, and a launch can ask for at most 255."""
    return min(maxnreg or MOST, REGISTER_FILE // (total_warps * 32), MOST - 1) // STEP * STEP


def left_over(launch: int, own_groups: int, others: Sequence[int]) -> int:
    """Returns what each of the kernel's own threads can have, while the other warpgroups have `others`."""
    return min((launch * (own_groups + len(others)) - sum(others)) // own_groups // STEP * STEP, MOST)


def worker_budgets(op: Op, warps: Sequence[range], own_groups: int, total_groups: int, launch: int) -> list[int]:
    """Returns the registers of each thread, for each warpgroup of workers.

    Workers in one warpgroup all get the most asked.
    """
    budgets = [FEWEST] * (total_groups - own_groups)
    for own, asked in zip(warps, op["worker_registers"] or [launch] * len(warps)):
        if asked > MOST:
            raise OutOfResources(
                f"a thread cannot have {asked} registers", fix=f"ask for at most {MOST}", location=op.location
            )
        for group in {warp // GROUP_WARPS - own_groups for warp in own}:
            budgets[group] = max(budgets[group], -(-asked // STEP) * STEP)
    if left_over(launch, own_groups, budgets) < FEWEST:
        terms = [*budgets, *[FEWEST] * own_groups]
        raise OutOfResources(
            "the partitions' registers do not fit together",
            cause=f"the workers' warpgroups, then at least {FEWEST} for each of the default partition's, need "
            f"{' + '.join(map(str, terms))} = {sum(terms)} for a thread of each, and the block has "
            f"{total_groups} × {launch} = {total_groups * launch}",
            fix="lower worker_num_regs, use fewer warps, or raise maxnreg if you set it",
            location=op.location,
        )
    return budgets
