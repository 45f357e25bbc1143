"""The library's kernels for gfx942 and gfx950."""
