"""From tile IR to LLVM IR, for any vendor. Internal.

`prepare` gives the final tile IR as text. A back end reads that back and calls `pipeline.lower` with its `Hardware`.
"""

from __future__ import annotations

from gluonlite.ir import Kernel, mlir
from gluonlite.lowering.passes.auto_layouts import resolve_auto_layouts
from gluonlite.lowering.passes.dead_code import remove_dead_code


def prepare(kernel: Kernel) -> str:
    """The kernel as verified MLIR, with every layout resolved and unused ops dropped."""
    remove_dead_code(kernel.body)
    resolve_auto_layouts(kernel)
    return mlir.to_text(kernel)
