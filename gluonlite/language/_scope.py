"""Named spans for the timeline."""

from __future__ import annotations

from typing import Any

from gluonlite.ir import ops
from gluonlite.language._builtin import emit, instance
from gluonlite.language._constexpr import unwrap


class scope:
    """`with gl.scope("softmax"):` gives its body a named span in `gluonlite.timeline()`. Scopes may nest.

    Outside a timeline, the kernel compiles exactly as it would without its scopes.
    """

    def __init__(self, name: str) -> None:
        self.name = instance(unwrap(name), str, "the name of a scope", 'a string, as in `gl.scope("softmax")`')

    def __enter__(self) -> scope:
        emit(ops.scope_start, name=self.name)
        return self

    def __exit__(self, *exception: Any) -> None:
        emit(ops.scope_end)
