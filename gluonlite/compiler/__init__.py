"""Where Gluon programs look for the compiler's results and errors."""

from gluonlite.compiler import errors
from gluonlite.core.errors import CompilationError
from gluonlite.runtime.compiled import CompiledKernel

__all__ = ["CompilationError", "CompiledKernel", "errors"]
