"""Source that recognises the launches of one plan and makes them, in half the time that looking the plan up takes.

A shortcut is written from one launch. Each of its guards accepts only arguments that would be read as that one was.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gluonlite.core import arrays, dtypes
from gluonlite.core.backend import HostDescriptor
from gluonlite.core.signature import Constant, Scalar
from gluonlite.runtime.arguments import DIVISOR, ArgumentKind
from gluonlite.runtime.plan import WARMUP, LaunchPlan, records

_SHORTCUT = """
    try:
        known = {guards}
    except Exception:
        known = False
    if known:
        if {plain}:
            {launcher}({extents}, {stream}(), [{values}])
            return {kernel}
        return {kernel} if grid is {warmup} else {launch}(grid, ({variables}), [{values}])
"""


class Shortcut(NamedTuple):
    """Statements for the function that `Binder.entry` writes, and the objects that they name."""

    source: str
    scope: dict[str, Any]


class _Scope(dict[str, Any]):
    def name(self, value: Any) -> str:
        self[name := f"object{id(value)}"] = value
        return name


def _guard(scope: _Scope, variable: str, example: Any, kind: ArgumentKind) -> tuple[str, str]:
    """The test of one argument, and the values that it then passes."""
    argument, same_type = kind.argument, f"type({variable}) is {scope.name(type(example))}"
    if isinstance(argument, Constant) and type(example) in (int, bool, str, type(None)):
        return f"{same_type} and {variable} == {scope.name(example)}", ""
    if type(example) is int and isinstance(argument, Scalar) and argument.type == dtypes.int32 and example > 1:
        alike = f"{'' if example % DIVISOR else 'not '}{variable} & {DIVISOR - 1}"
        return f"{same_type} and 1 < {variable} < 2**31 and {alike}", f"{variable}, "
    if arrays.derives_from(type(example), "torch", "Tensor") and example.is_cuda:
        place = f"{variable}.dtype is {scope.name(example.dtype)} and {variable}.get_device() == {example.get_device()}"
        alike = f"(at_{variable} := {variable}.data_ptr()) & {DIVISOR - 1} == {example.data_ptr() % DIVISOR}"
        return f"{same_type} and {place} and {alike}", f"at_{variable}, "
    if isinstance(example, HostDescriptor) and kind.places == ((parts := example._specialize())[1].device,):
        own, (descriptor, view, _) = f"parts_{variable}", parts
        place = f"{own}[1].device == {scope.name(view.device)} and {own}[1].stream is {scope.name(view.stream)}"
        alike = f"({own} := {variable}._specialize())[0] is {scope.name(descriptor)}"
        return f"{same_type} and {alike} and {place}", f"*{own}[2], "
    read = f"read_{variable}[type({variable})]({variable}, values_{variable} := [])"
    return f"{read} is {scope.name(kind)}", f"*values_{variable}, "


def write(
    plan: LaunchPlan, grid: Any, arguments: Iterable[tuple[str, Any, ArgumentKind]], options: Mapping[str, Any]
) -> Shortcut:
    """The shortcut for a launch that `plan` has just made. Each argument comes after the variable that holds it."""
    scope = _Scope()
    guards = {variable: _guard(scope, variable, example, kind) for variable, example, kind in arguments}
    tests = [f"{name} == {scope.name(value)}" if value != {} else f"not {name}" for name, value in options.items()]
    # Those that give a list of values are the slow ones. They go last, so that other plans' launches leave early.
    tests += [test for test, values in sorted(guards.values(), key=lambda guard: guard[1].startswith("*"))]
    tests += [f"{scope.name(read)}() is {scope.name(expected)}" for read, expected in plan.watches]

    # Any launch that needs more than the driver's call is left to the plan.
    rank = len(grid) if type(grid) is tuple and not plan.kernel.metadata.global_scratch_size else 0
    plain = [f"not {scope.name(records)} and type(grid) is tuple and len(grid) == {rank}"]
    plain += [f"type({x} := grid[{i}]) is int and 0 < {x} <= {plan.max_grid[i]}" for i, x in enumerate("xyz"[:rank])]
    source = _SHORTCUT.format(
        guards=" and ".join(tests),
        plain=" and ".join(plain) if rank else "False",
        extents=", ".join([*"xyz"[:rank], *"111"[rank:]]),
        values="".join(values for _, values in guards.values()),
        variables="".join(f"{variable}, " for variable in guards),
        warmup=scope.name(WARMUP),
        **{name: scope.name(getattr(plan, name)) for name in ("launcher", "stream", "kernel", "launch")},
    )
    return Shortcut(source, scope)
