"""The parts that the kernels for Hopper share."""
