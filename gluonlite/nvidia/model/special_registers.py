"""Models PTX's special registers."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from gluonlite.simulator.execute.cohort import Cohort
from gluonlite.simulator.report import work
from gluonlite.simulator.translate.steps import Register, StepCode
from gluonlite.simulator.values import U32, U64, Numbers

_MULTIPROCESSORS = 132


def _ctas(cohort: Cohort) -> int:
    return len(cohort.cta.cluster.ctas)


def _cluster_id(axis: int, cohort: Cohort) -> int:
    return cohort.launch.program_id(cohort.cta.cluster.number)[axis]


def _clusters(axis: int, cohort: Cohort) -> int:
    return cohort.launch.grid[axis]


# The same in every cluster. Blocks and clusters are one-dimensional.
_FIXED: dict[str, Callable[[Cohort], Numbers]] = {
    "tid.x": lambda cohort: cohort.thread_numbers,
    "ntid.x": lambda cohort: 32 * cohort.launch.program.total_warps,
    "laneid": lambda cohort: cohort.thread_numbers % 32,
    "warpid": lambda cohort: cohort.thread_numbers // 32,
    "lanemask_eq": lambda cohort: 1 << cohort.thread_numbers % 32,
    "lanemask_lt": lambda cohort: (1 << cohort.thread_numbers % 32) - 1,
    "lanemask_le": lambda cohort: (2 << cohort.thread_numbers % 32) - 1,
    "lanemask_gt": lambda cohort: -2 << cohort.thread_numbers % 32,
    "lanemask_ge": lambda cohort: -1 << cohort.thread_numbers % 32,
    "nsmid": lambda cohort: _MULTIPROCESSORS,
    "nctaid.x": lambda cohort: cohort.launch.grid[0] * _ctas(cohort),
    **dict.fromkeys(("cluster_ctarank", "cluster_ctaid.x"), lambda cohort: cohort.cta.rank),
    **dict.fromkeys(("cluster_nctarank", "cluster_nctaid.x"), _ctas),
    **{f"{name}.{axis}": lambda cohort: 0 for name in ("tid", "cluster_ctaid") for axis in "yz"},
    **{f"{name}.{axis}": lambda cohort: 1 for name in ("ntid", "cluster_nctaid") for axis in "yz"},
    **{f"nclusterid.{name}": partial(_clusters, axis) for axis, name in enumerate("xyz")},
    **{f"nctaid.{name}": partial(_clusters, axis) for axis, name in enumerate("yz", 1)},
}
_VARYING: dict[str, Callable[[Cohort], Numbers]] = {
    "ctaid.x": lambda cohort: _cluster_id(0, cohort) * _ctas(cohort) + cohort.cta.rank,
    "smid": lambda cohort: (cohort.cta.cluster.number * _ctas(cohort) + cohort.cta.rank) % _MULTIPROCESSORS,
    **{f"clusterid.{name}": partial(_cluster_id, axis) for axis, name in enumerate("xyz")},
    **{f"ctaid.{name}": partial(_cluster_id, axis) for axis, name in enumerate("yz", 1)},
    **dict.fromkeys(("clock", "clock64", "globaltimer"), lambda cohort: time.monotonic_ns()),
}


def read(code: StepCode, name: str) -> Register:
    """Returns the register that PTX calls `%name`. LLVM's names have dots for underscores."""
    dtype = U64 if name in ("clock64", "globaltimer") else U32
    if name in ("clock", "globaltimer") and (steps := work.read_clock(code, dtype)):
        return steps
    for spelling in (name, name.replace(".", "_", 1)):
        if question := _FIXED.get(spelling) or _VARYING.get(spelling):
            return code.ask(question, dtype, fixed=spelling in _FIXED)
    raise code.unsupported(f"the special register `%{name}`")
