"""Matches a launch's arguments to the kernel's parameters, and names the one at fault when that fails."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Container, Sequence
from typing import Any

from gluonlite.core.errors import Error, LaunchError
from gluonlite.core.function import JitFunction
from gluonlite.runtime import options
from gluonlite.runtime.arguments import ArgumentKind, Readers
from gluonlite.runtime.shortcuts import Shortcut

_Parameter = inspect.Parameter

# A loop over the parameters would double the cost of a launch, so each kernel gets this with the loop written out.
# Its parameters are positional only, which keeps Python from raising errors of its own about the user's keywords.
_ENTRY = """
def entry(grid, {positional} /, *rest, {num_warps} **keywords):
    {by_keyword}
    {surplus}
    {shortcuts}
    arguments, values = ({arguments}), []
    try:
        kinds = ({kinds})
    except Exception:
        kinds, values = read_slowly(arguments)
    return launch(grid, arguments, kinds, values, num_warps, keywords)
"""


class _Missing:
    """Stands for an argument that was left out."""


class Binder:
    """Reads the arguments of one kernel."""

    def __init__(self, function: JitFunction, unspecialized: Container[str], unaligned: Container[str]) -> None:
        self._name, self._parameters = function.name, function.signature.parameters
        self.variables = [
            "rest" if parameter.kind is _Parameter.VAR_POSITIONAL else f"argument{number}"
            for number, parameter in enumerate(self._parameters.values())
        ]
        """What the entry function calls each parameter."""
        self._readers, self.defaults = {}, {}
        for parameter in function.parameters:
            name = parameter.name
            if name in options.SHARED_WITH_PARAMETERS:
                parameter = dataclasses.replace(parameter, is_constexpr=True)
                self.defaults[name] = options.default_of(name)
            if parameter.default is not _Parameter.empty:
                self.defaults[name] = parameter.default
            by_value, by_alignment = name not in unspecialized, name not in unaligned
            self._readers[name] = Readers(parameter, by_value=by_value, by_alignment=by_alignment)
            self._readers[name][_Missing] = self._refuse_missing

    def entry(self, launch: Callable[..., Any], shortcuts: Sequence[Shortcut] = ()) -> Callable[..., Any]:
        """A function of the grid and the user's arguments. Unless a shortcut takes them, it calls `launch` with the
        grid, each parameter's argument, the kind of each, the values to pass, `num_warps`, and the other keywords."""
        missing = _Missing()
        scope: dict[str, Any] = {
            "launch": launch,
            "read_slowly": self._read_slowly,
            "refuse_surplus": self._refuse_surplus,
            "missing": missing,
            "num_warps": None,  # For when a parameter of the kernel takes that keyword.
        }
        for shortcut in shortcuts:
            scope |= shortcut.scope
        positional, by_keyword = [], []
        for variable, (name, parameter) in zip(self.variables, self._parameters.items()):
            if parameter.kind is _Parameter.VAR_KEYWORD:
                raise LaunchError(
                    f"`{self._name}` takes **keywords, so it cannot be launched", fix="name its parameters"
                )
            scope |= {f"read_{variable}": self._readers[name], f"default_{variable}": self.defaults.get(name, missing)}
            assignment = f"{variable} = keywords.pop({name!r}, default_{variable})"
            if parameter.kind is _Parameter.KEYWORD_ONLY:
                by_keyword.append(assignment)
            elif variable != "rest":
                positional.append(f"{variable}=missing, ")
                by_keyword.append(f"if {variable} is missing: {assignment}")
        source = _ENTRY.format(
            positional="".join(positional),
            num_warps="" if "num_warps" in self._parameters else "num_warps=None,",
            by_keyword="\n    ".join(by_keyword),
            surplus="" if "rest" in self.variables else "if rest: refuse_surplus(rest)",
            shortcuts="".join(shortcut.source for shortcut in shortcuts),
            arguments="".join(f"{variable}, " for variable in self.variables),
            kinds="".join(f"read_{variable}[type({variable})]({variable}, values), " for variable in self.variables),
        )
        # Code that claims to be in this file is passed over when errors look for the user's line.
        exec(compile(source, f"{__file__} ({self._name})", "exec"), scope)
        return scope["entry"]

    def _mismatch(self, problem: str) -> LaunchError:
        return LaunchError(problem, fix=f"its parameters are {', '.join(self._parameters) or 'none'}")

    def _refuse_missing(self, value: Any, values: list[Any]) -> Any:
        raise self._mismatch("it is not given")

    def _refuse_surplus(self, rest: tuple[Any, ...]) -> None:
        raise self._mismatch(f"`{self._name}` is given {len(rest)} too many positional arguments")

    def _read_slowly(self, arguments: tuple[Any, ...]) -> tuple[tuple[ArgumentKind, ...], list[Any]]:
        """The kinds and values, read one by one so that an error can name its argument."""
        kinds = []
        values: list[Any] = []
        for (name, readers), argument in zip(self._readers.items(), arguments):
            try:
                kinds.append(readers[type(argument)](argument, values))
            except Error as refusal:
                summary = f"argument `{name}` of `{self._name}`: {refusal.summary}"
                raise type(refusal)(summary, cause=refusal.cause, fix=refusal.fix) from None
            except Exception as failure:
                raise LaunchError(f"argument `{name}` of `{self._name}` cannot be read", cause=repr(failure)) from None
        return tuple(kinds), values
