"""The matrix products for Hopper."""
