"""NVIDIA's instructions, in a module for each generation of chip."""

from gluonlite.language.nvidia import ampere, hopper

__all__ = ["ampere", "hopper"]
