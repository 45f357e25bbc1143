"""Lets each function that chooses a layout say why, and find its target."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from gluonlite.core.target import Target
from gluonlite.layouts import arguments

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer", covariant=True)


class Question(Protocol[Arguments, Answer]):
    """A question chooses layouts. Given the same arguments, its `why` returns the reason, and `explained` both."""

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer: ...

    def why(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> str: ...

    def explained(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> tuple[Answer, str]: ...


def question(choose: Callable[Arguments, tuple[Answer, str]]) -> Question[Arguments, Answer]:
    """Makes a `Question` of a function that returns its answer together with the reason."""

    @functools.wraps(choose, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def ask(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        return choose(*args, **kwargs)[0]

    cast(Any, ask).why = lambda *args, **kwargs: choose(*args, **kwargs)[1]
    cast(Any, ask).explained = choose
    return cast(Question[Arguments, Answer], ask)


@dataclass
class _Targets:
    current: Callable[[], Target]
    named: Callable[[str], Target]


_targets: _Targets


def find_targets_with(current: Callable[[], Target], named: Callable[[str], Target]) -> None:
    """Says how to find targets. Only the stages above the layouts know them, so `gluonlite` calls this on import."""
    global _targets
    _targets = _Targets(current, named)


def target_of(target: Target | str | None) -> Target:
    """Returns the target that an argument means. None is the kernel's target, or on the host the default one."""
    target = arguments.plain(target)
    if target is None:
        return _targets.current()
    return target if isinstance(target, Target) else _targets.named(target)
