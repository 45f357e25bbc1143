"""From tile IR to LLVM IR, for any vendor. Internal. `pipeline.py` is the place to start reading."""

from gluonlite.lowering.pipeline import prepare

__all__ = ["prepare"]
