"""Every error gluonlite raises. Each gives the user's line, the cause with real values, and a fix."""

from __future__ import annotations

from typing import Any, Literal

from gluonlite.core.location import Location, calling_location

FaultKind = Literal[
    "out-of-bounds",
    "misaligned",
    "uninitialized",
    "race",
    "missing-fence",
    "deadlock",
    "barrier-misuse",
    "invalid-instruction",
    "leak",
    "assertion",
    "compiler-bug",
]

AFTER_A_FAULT = "an earlier kernel faulted: restart the process, and run that kernel on host arrays to find the line"


class Error(Exception):
    """This is the base of all gluonlite's errors.

    `location` defaults to the user's running line. The compiler replaces it with the kernel's line.
    """

    def __init__(self, summary: str, *, cause: str = "", fix: str = "", location: Location | None = None) -> None:
        super().__init__(summary)
        self.summary = summary
        self.cause = cause
        self.fix = fix
        self.location = location or calling_location()

    def _title(self) -> str:
        return type(self).__name__

    def __str__(self) -> str:
        lines = [f"{self._title()}: {self.summary}"]
        if self.location is not None:
            lines = [f"{self.location}: {lines[0]}", self.location.excerpt()]
            for call in list(self.location.stack())[1:]:
                lines += [f"called from {call}", call.excerpt()]
        for label, text in (("cause: ", self.cause), ("fix:   ", self.fix)):
            if text:
                lines.append(label + text.replace("\n", "\n" + " " * len(label)))
        return "\n".join(filter(None, lines))

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses have constructors of their own, so unpickling must not call one.
        return Exception.__new__, (type(self), *self.args), self.__dict__


class CompilationError(Error):
    """The compiler refuses the kernel."""


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` failed."""

    def _title(self) -> str:
        return "CompilationError"


class UnsupportedLanguageConstruct(CompilationError):
    """The kernel has a piece of Python that no kernel may have."""

    def _title(self) -> str:
        return "CompilationError"


class UnsupportedError(CompilationError):
    """The kernel asks for something that the chosen target lacks."""


class OutOfResources(CompilationError):
    """The kernel needs more shared memory, registers or threads than a CTA can have."""


class LayoutError(Error, ValueError):
    """A layout is malformed, or does not fit the shape it is used with."""


class LaunchError(Error):
    """A launch's arguments, grid or options are wrong."""


class ToolchainError(Error):
    """An assembler, linker or vendor library is missing or failed."""


class DriverError(Error):
    """The GPU driver reported a failure."""


class KernelFault(Error):
    """The simulator saw the kernel do something that would hang or corrupt a GPU. `kind` says what."""

    def __init__(
        self, kind: FaultKind, summary: str, *, cause: str = "", fix: str = "", location: Location | None = None
    ) -> None:
        super().__init__(summary, cause=cause, fix=fix, location=location)
        self.kind = kind

    def _title(self) -> str:
        return f"KernelFault ({self.kind})"


class PerformanceWarning(UserWarning):
    """The kernel is right but slower than its source suggests: spills, serialised MMAs and the like."""


def refusal(error: Error, location: Location | None) -> CompilationError:
    """Returns `error` as the compiler reports it: a `CompilationError` at the kernel's line."""
    kind = type(error) if isinstance(error, CompilationError) else CompilationError
    return kind(error.summary, cause=error.cause, fix=error.fix, location=location)
