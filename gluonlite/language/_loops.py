"""What a loop can run over."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from typing import Any

from gluonlite.core.errors import CompilationError
from gluonlite.language._builtin import static_int


class _Bounds:
    def __init__(self, arg1: Any, arg2: Any, step: Any) -> None:
        self.start: Any = 0 if arg2 is None else arg1
        self.end = arg1 if arg2 is None else arg2
        self.step = 1 if step is None else step
        if isinstance(self.step, int) and self.step == 0:
            raise CompilationError("a loop's step cannot be 0", fix="use a positive or negative step")

    def _indices(self) -> builtins.range:
        bounds = (self.start, self.end, self.step)
        return builtins.range(*(static_int(bound, "each bound of an unrolled loop") for bound in bounds))

    # Anywhere but in a `for`, a range is Python's, so its bounds must be known when compiling.

    def __iter__(self) -> Iterator[Any]:
        return iter(self._indices())

    def __len__(self) -> int:
        return len(self._indices())

    def __getitem__(self, index: Any) -> Any:
        return self._indices()[index]

    def __eq__(self, other: object) -> bool:
        return self._indices() == (other._indices() if isinstance(other, _Bounds) else other)

    def __hash__(self) -> int:
        return hash(self._indices())


class static_range(_Bounds):
    """Counts as `range` does, but the loop is unrolled, and its variable is a constexpr."""

    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None) -> None:
        super().__init__(arg1, arg2, step)


class range(_Bounds):
    """Makes a run-time loop, as Python's `range` does in a kernel.

    The other parameters steer Triton's automatic pipelining and unrolling. They are accepted and have no effect.
    """

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        super().__init__(arg1, arg2, step)
