"""NVIDIA's instructions, in a module for each generation of chip."""

from gluonlite.language.nvidia import ampere, blackwell, hopper

__all__ = ["ampere", "blackwell", "hopper"]
