"""The kernels for Ampere and Ada, which also serve cards newer than Hopper."""
