"""Turns a jit function's Python source into tile IR. It is internal.

The frontend is an interpreter of the function's syntax tree. It computes compile-time values as Python would. Run-time
values are the objects of `gluonlite.language`, whose operations append ops to the kernel.

Read `kernel.py` first, then `statements.py` and `expressions.py`. `branches.py` and `loops.py` build run-time control
flow, and `joins.py` matches up the values of a variable where two paths meet.
"""

from gluonlite.frontend.kernel import build_kernel

__all__ = ["build_kernel"]
