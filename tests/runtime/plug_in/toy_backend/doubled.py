"""Holds two compilers."""

from .working import ToyCompiler, ToyDriver  # noqa: F401


class OtherCompiler(ToyCompiler):
    pass
