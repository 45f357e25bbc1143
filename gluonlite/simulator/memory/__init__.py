"""Holds global and shared memory, and checks the bounds and alignment of every access."""
