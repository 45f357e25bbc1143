"""The parts that the kernels for gfx942 and gfx950 share."""
