"""Hints to the instruction scheduler. They never change a result."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, one_of
from gluonlite.language._constexpr import is_sequence

__all__ = ["sched_barrier"]

# In the order of the bits of `llvm.amdgcn.sched.barrier`.
_CLASSES = ("alu", "valu", "salu", "mfma", "vmem", "vmem_read", "vmem_write", "ds", "ds_read", "ds_write", "trans")


@builtin
def sched_barrier(allow: str | Sequence[str] | None = None) -> None:
    """Keeps the scheduler from moving instructions across this point, except for the classes in `allow`.

    The classes are "alu", "valu", "salu", "mfma", "trans", "vmem", "vmem_read", "vmem_write", "ds", "ds_read" and
    "ds_write".
    """
    names = () if allow is None else allow if is_sequence(allow) else [allow]
    emit(ops.sched_barrier, allowed=sum({1 << _CLASSES.index(one_of(name, _CLASSES, "allow")) for name in names}))
