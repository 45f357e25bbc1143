"""PTX's special registers."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from gluonlite.simulator.code import Builder, Register
from gluonlite.simulator.group import Group
from gluonlite.simulator.values import U32, U64, Value

_MULTIPROCESSORS = 132


def _blocks(group: Group) -> int:
    return len(group.block.cluster.blocks)


def _cluster_id(axis: int, group: Group) -> int:
    return group.launch.program_id(group.block.cluster.number)[axis]


def _clusters(axis: int, group: Group) -> int:
    return group.launch.grid[axis]


# The same in every cluster. Blocks and clusters are one-dimensional.
_FIXED: dict[str, Callable[[Group], Value]] = {
    "tid.x": lambda group: group.thread_numbers,
    "ntid.x": lambda group: 32 * group.launch.program.total_warps,
    "laneid": lambda group: group.thread_numbers % 32,
    "warpid": lambda group: group.thread_numbers // 32,
    "lanemask_eq": lambda group: 1 << group.thread_numbers % 32,
    "lanemask_lt": lambda group: (1 << group.thread_numbers % 32) - 1,
    "lanemask_le": lambda group: (2 << group.thread_numbers % 32) - 1,
    "lanemask_gt": lambda group: -2 << group.thread_numbers % 32,
    "lanemask_ge": lambda group: -1 << group.thread_numbers % 32,
    "nsmid": lambda group: _MULTIPROCESSORS,
    "nctaid.x": lambda group: group.launch.grid[0] * _blocks(group),
    **dict.fromkeys(("cluster_ctarank", "cluster_ctaid.x"), lambda group: group.block.rank),
    **dict.fromkeys(("cluster_nctarank", "cluster_nctaid.x"), _blocks),
    **{f"{name}.{axis}": lambda group: 0 for name in ("tid", "cluster_ctaid") for axis in "yz"},
    **{f"{name}.{axis}": lambda group: 1 for name in ("ntid", "cluster_nctaid") for axis in "yz"},
    **{f"nclusterid.{name}": partial(_clusters, axis) for axis, name in enumerate("xyz")},
    **{f"nctaid.{name}": partial(_clusters, axis) for axis, name in enumerate("yz", 1)},
}
_VARYING: dict[str, Callable[[Group], Value]] = {
    "ctaid.x": lambda group: _cluster_id(0, group) * _blocks(group) + group.block.rank,
    "smid": lambda group: (group.block.cluster.number * _blocks(group) + group.block.rank) % _MULTIPROCESSORS,
    **{f"clusterid.{name}": partial(_cluster_id, axis) for axis, name in enumerate("xyz")},
    **{f"ctaid.{name}": partial(_cluster_id, axis) for axis, name in enumerate("yz", 1)},
    **dict.fromkeys(("clock", "clock64", "globaltimer"), lambda group: time.monotonic_ns()),
}


def read(code: Builder, name: str) -> Register:
    """The register that PTX calls `%name`. LLVM's names have dots for underscores."""
    for spelling in (name, name.replace(".", "_", 1)):
        if question := _FIXED.get(spelling) or _VARYING.get(spelling):
            return code.ask(question, U64 if name in ("clock64", "globaltimer") else U32, fixed=spelling in _FIXED)
    raise code.unsupported(f"the special register `%{name}`")
