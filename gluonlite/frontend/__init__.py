"""Turns a jit function's Python source into tile IR. Internal.

It is an interpreter of the function's syntax tree. Compile-time values are computed, and run-time values are the
objects of `gluonlite.language`, whose operations append IR.
"""

from gluonlite.frontend.kernel import build_kernel

__all__ = ["build_kernel"]
