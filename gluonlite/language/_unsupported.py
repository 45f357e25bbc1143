"""Names of Gluon that programs may import and annotate with, but not call."""

from __future__ import annotations

from typing import Any, NoReturn

from gluonlite.core.errors import UnsupportedError


def unsupported(name: str, needs: str, fix: str) -> Any:
    """A stand-in for a function or class. It is a class, so that it also serves in annotations and `isinstance`."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"`{name}` is not supported", cause=f"it needs {needs}", fix=fix)

    return type(name, (), {"__new__": refuse, "__doc__": f"Not supported: it needs {needs}."})


def for_later_chips(chip: str, names: str) -> dict[str, Any]:
    """Stand-ins for the names, between spaces, that belong to a chip which is not among the targets."""
    needs = f"{chip}, and that target is not supported"
    return {name: unsupported(name, needs, "use the instructions of a supported target") for name in names.split()}


_ORDERED = "loads and stores with a memory order, which the compiler lacks"
atomic_load = unsupported("atomic_load", _ORDERED, 'read with `gl.atomic_add(pointer, 0, sem="acquire")`')
atomic_store = unsupported("atomic_store", _ORDERED, 'write with `gl.atomic_xchg(pointer, value, sem="release")`')
inline_asm = unsupported(
    "inline_asm", "assembly on whole threads, which the compiler lacks", "use `gl.inline_asm_elementwise`"
)
