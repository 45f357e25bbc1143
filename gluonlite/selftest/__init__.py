"""`gluonlite selftest`, which runs seeded random kernels on the card and in the simulator, and compares the results.

`statements` writes a kernel, `trial` runs it, `shrinking` cuts down one that fails, and `search` does all of that in
several processes. `blackwell` has kernels for that chip's own instructions.

Only `edge_values` is public, because the programs that the command prints call it.
"""

from gluonlite.selftest.data import edge_values

__all__ = ["edge_values"]
