"""Where Gluon programs look for `CompilationError`."""

from gluonlite.core.errors import CompilationError

__all__ = ["CompilationError"]
