"""Cluster launch control: a running program cancels one that has not started, and does its work instead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.core.dtypes import base_type, int1, int32
from gluonlite.core.function import base_value
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import builtin, emit, one_of
from gluonlite.language._program import num_ctas
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor
from gluonlite.language._tensor import tensor

__all__ = ["clc_result", "clc_result_type", "load_result", "try_cancel"]


@dataclass(frozen=True)
class clc_result_type(base_type):
    """This is the type of a `clc_result`."""

    def __repr__(self) -> str:
        return "clc_result"


class clc_result(base_value):
    """Holds the answer to a `try_cancel`, in registers."""

    def __init__(self, canceled: tensor, program_ids: Sequence[tensor]) -> None:
        self._canceled = canceled
        self._program_ids = _constexpr.tuple(program_ids)

    def __repr__(self) -> str:
        return repr(self.type)

    @property
    def type(self) -> clc_result_type:
        """This is the answer's type."""
        return clc_result_type()

    @builtin
    def is_canceled(self) -> tensor:
        """Says whether a program was cancelled. If none was, this program must not ask again."""
        return self._canceled

    @builtin
    def program_id(self, dim: int) -> tensor:
        """Returns what `gl.program_id(dim)` would have been in the cancelled program, or 0 if there is none."""
        return self._program_ids[one_of(dim, (0, 1, 2), "dim")]


@builtin
def try_cancel(result: shared_memory_descriptor, barrier: shared_memory_descriptor) -> None:
    """Starts asking for a program of the grid that has not started. It will then never start.

    The answer fills `result`, which is two int64s, and its 16 bytes are counted on `barrier`. A cluster asks once, and
    each of its CTAs gets the answer in its own `result` and on its own `barrier`.
    """
    emit(ops.clc_try_cancel, buffer_operand(result, "`result`"), buffer_operand(barrier, "`barrier`"))


@builtin
def load_result(src: shared_memory_descriptor) -> clc_result:
    """Reads the answer of a `try_cancel`, once its mbarrier has been waited for."""
    canceled, *program_ids = emit(ops.clc_load_result, buffer_operand(src, "`src`"))
    # The next answer comes through the async proxy, and another partition may be the one that asks for it.
    emit(ops.fence_async_shared, cluster=num_ctas() > 1)
    return clc_result(tensor(canceled, int1), [tensor(handle, int32) for handle in program_ids])
