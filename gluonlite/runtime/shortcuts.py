"""A *shortcut* is generated code that finds a launch's plan without calling a reader for each argument.

A kernel's first launch on a GPU gives each parameter a *form*, such as "a torch tensor" or "a small integer". The form
says how to test that an argument is of that sort, what of it goes into the key of the plan, and what the kernel is
passed. For `add[grid](x, n, BLOCK=512)`, the shortcut is much like this:

    if type(x) is Tensor and type(n) is int and type(BLOCK) is int:
        plan = plans[x.dtype, x.get_device(), not x.data_ptr() & 15, not n & 15, BLOCK]
        plan.launcher(grid[0], 1, 1, plan.stream(), [x.data_ptr(), n])

The key has no address in it, and covers all that a reader looks at. A parameter whose arguments turn out to be of
several sorts gets the general form, which calls its reader.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gluonlite.runtime.arguments import DIVISOR, Readers
from gluonlite.runtime.binding import Binder
from gluonlite.runtime.constants import PLAIN_TYPES
from gluonlite.runtime.plan import WARMUP, LaunchPlan, observers

_SHORTCUT = """
    if {tests}:
        try:
            plan = {plans}[{key}]
        except Exception:
            pass
        else:
            if plan.holds():
                if {is_plain}:
                    plan.launcher({extents}, plan.stream(), [{values}])
                    return plan.kernel
                return plan.kernel if grid is WARMUP else plan.launch(grid, ({variables}), [{values}], stream)
"""
_KEY_OF = "def key_of({variables} num_warps, keywords): return {key}"
_SMALL = 2**30
"""Python compares integers below this faster than others."""


class _ArgumentForm(NamedTuple):
    """Holds pieces of source about one argument, in which `{0}` stands for its variable."""

    test: str
    key: str
    values: str


_TENSOR = _ArgumentForm(
    "(type({0}) is Tensor or type({0}) is Parameter) and not {0}.is_neg()",
    f"{{0}}.dtype, {{0}}.get_device(), not (at_{{0}} := {{0}}.data_ptr()) & {DIVISOR - 1}, ",
    "at_{0}, ",
)
_INTEGER = _ArgumentForm(
    f"type({{0}}) is int and {{0}} != 1 and {1 - _SMALL} <= {{0}} <= {_SMALL - 1}",
    f"not {{0}} & {DIVISOR - 1}, ",
    "{0}, ",
)
_ONE = _ArgumentForm("type({0}) is int and {0} == 1", "", "")
_FLOAT = _ArgumentForm("type({0}) is float", "", "{0}, ")
_GENERAL = _ArgumentForm("", "read_{0}[type({0})]({0}, values_{0} := []), ", "*values_{0}, ")
_GENERAL_CONSTANT = _ArgumentForm("", "read_{0}[type({0})]({0}, None), ", "")


def _general_form(readers: Readers) -> _ArgumentForm:
    return _GENERAL_CONSTANT if readers.parameter.is_constexpr else _GENERAL


def _form_of(readers: Readers, argument: Any) -> _ArgumentForm:
    parameter, cls, torch = readers.parameter, type(argument), sys.modules.get("torch")
    if not readers.has_forms:
        return _general_form(readers)
    if argument is None:
        return _ArgumentForm("{0} is None", "", "")
    if parameter.is_constexpr:
        return _ArgumentForm(f"type({{0}}) is {cls.__name__}", "{0}, ", "") if cls in PLAIN_TYPES else _GENERAL_CONSTANT
    if torch and cls in (torch.Tensor, torch.nn.Parameter):
        return _TENSOR
    if parameter.type is None and cls is float:
        return _FLOAT
    if parameter.type is None and cls is int and abs(argument) < _SMALL:
        return _INTEGER if argument != 1 else _ONE if readers.by_value else _GENERAL
    return _GENERAL


class Shortcut:
    """Holds a form for each of a kernel's parameters, the code for those forms, and the plans by that code's keys."""

    def __init__(self, binder: Binder, forms: Sequence[_ArgumentForm], rank: int) -> None:
        self.forms, self.rank = forms, rank
        self._binder = binder
        self._plans: dict[tuple[Any, ...], LaunchPlan] = {}
        namespace = binder.namespace
        namespace.globals.update(WARMUP=WARMUP, observers=observers)
        if torch := sys.modules.get("torch"):
            namespace.globals.update(Tensor=torch.Tensor, Parameter=torch.nn.Parameter)

        pieces = [_ArgumentForm(*(piece.format(name) for piece in form)) for name, form in zip(binder.variables, forms)]
        variables = "".join(f"{name}, " for name in binder.variables)
        key = f"({''.join(piece.key for piece in pieces)}num_warps, tuple(keywords.items()) if keywords else None)"
        # A launch that needs more than the driver's call is left to the plan.
        axes = "xyz"[:rank]
        is_plain = ["plan.is_plain", "stream is None", "not observers", "type(grid) is tuple", f"len(grid) == {rank}"]
        is_plain += [f"type({x} := grid[{i}]) is int and 0 < {x} <= plan.max_grid[{i}]" for i, x in enumerate(axes)]
        source = _SHORTCUT.format(
            tests=" and ".join(piece.test for piece in pieces if piece.test) or "True",
            plans=namespace.name_of(self._plans),
            key=key,
            is_plain=" and ".join(is_plain) if rank else "False",
            extents=", ".join([*axes, *"111"[rank:]]),
            values="".join(piece.values for piece in pieces),
            variables=variables,
        )
        self._code = binder.write_entry(source).__code__
        self._key_of = namespace.define("key_of", _KEY_OF.format(variables=variables, key=key))

    def remember(self, plan: LaunchPlan, arguments: Sequence[Any], num_warps: Any, keywords: Mapping[str, Any]) -> None:
        """Sends later launches like this one straight to `plan`."""
        self._plans[self._key_of(*arguments, num_warps, keywords)] = plan
        # The entry function is changed in place, since callers may hold on to what `kernel[grid]` gave them.
        self._binder.entry.__code__ = self._code


def covering(earlier: Shortcut | None, binder: Binder, grid: Any, arguments: Sequence[Any]) -> Shortcut:
    """Gives a shortcut whose forms fit this launch and the earlier ones. That is `earlier` itself, if it will do."""
    readers = binder.readers.values()
    forms = list(map(_form_of, readers, arguments))
    rank = len(grid) if type(grid) is tuple else 0
    if earlier is None:
        return Shortcut(binder, forms, rank)
    forms = [old if old == new else _general_form(reader) for old, new, reader in zip(earlier.forms, forms, readers)]
    rank = earlier.rank or rank
    return earlier if (forms, rank) == (earlier.forms, earlier.rank) else Shortcut(binder, forms, rank)
