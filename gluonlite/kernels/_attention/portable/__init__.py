"""Attention on the tensor cores that every target has: `mma.sync` on NVIDIA and MFMA on AMD."""
