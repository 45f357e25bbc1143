"""Stores that signal an mbarrier in the CTA that they reach."""

from __future__ import annotations

from typing import Any

from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor
from gluonlite.language._tensor import to_tensor


@builtin
def async_store(dst: shared_memory_descriptor, value: Any, mbarrier: shared_memory_descriptor) -> None:
    """Starts storing `value` to `dst`, in whichever CTAs hold each element.

    Each CTA's own `mbarrier` counts the bytes that reach that CTA, so expect `dst.nbytes_per_cta` on it, and wait.
    """
    barrier = buffer_operand(mbarrier, "the mbarrier")
    emit(ops.async_store, buffer_operand(dst, "the destination"), to_tensor(value), barrier)
