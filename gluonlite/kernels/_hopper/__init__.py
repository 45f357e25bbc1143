"""The kernels for Hopper."""
