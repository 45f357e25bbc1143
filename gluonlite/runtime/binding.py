"""Matches a launch's arguments to the kernel's parameters, and names the one at fault when that fails."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from gluonlite.core.errors import Error, LaunchError
from gluonlite.core.function import JitFunction
from gluonlite.runtime import options
from gluonlite.runtime.arguments import ArgumentKind, Readers
from gluonlite.runtime.generated import Namespace

_Parameter = inspect.Parameter

# A loop over the parameters would double the cost of a launch, so each kernel gets this with the loop written out.
# No argument can be given twice to it, which keeps Python from raising errors of its own about the user's keywords.
_ENTRY = """
def entry(grid, {positional} /, *rest, {named} **keywords):
    {by_keyword}
    {surplus}
    {shortcut}
    arguments, values = ({arguments}), []
    try:
        kinds = ({kinds})
    except Exception:
        kinds, values = read_slowly(arguments)
    return launch(grid, arguments, kinds, values, num_warps, stream, keywords)
"""
# These options are common, and a named parameter is quicker than an item of `keywords`.
_NAMED_OPTIONS = ("num_warps", "stream")


class _Missing:
    """Stands for an argument that was left out."""


_MISSING = _Missing()


class Binder:
    """Reads the arguments of one kernel.

    `entry` is a function of the grid and the user's arguments. Unless a shortcut takes them, it calls `launch` with the
    grid, each parameter's argument, their kinds, the values to pass, `num_warps`, `stream`, and the other keywords.
    """

    def __init__(self, function: JitFunction, readers: Sequence[Readers], launch: Callable[..., Any]) -> None:
        self._name, self._parameters = function.name, function.signature.parameters
        if any(parameter.kind is _Parameter.VAR_KEYWORD for parameter in self._parameters.values()):
            raise LaunchError(f"`{self._name}` takes **keywords, so it cannot be launched", fix="name its parameters")
        self.variables = [
            "rest" if parameter.kind is _Parameter.VAR_POSITIONAL else f"argument{number}"
            for number, parameter in enumerate(self._parameters.values())
        ]
        """The entry function has these names for the parameters."""
        self.readers = dict(zip(self._parameters, readers))
        self.defaults: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if name in options.SHARED_WITH_PARAMETERS:
                self.defaults[name] = options.default_of(name)
            if parameter.default is not _Parameter.empty:
                self.defaults[name] = parameter.default
            self.readers[name][_Missing] = self._refuse_missing

        self.namespace = Namespace(
            launch=launch,
            read_slowly=self._read_slowly,
            refuse_surplus=self._refuse_surplus,
            missing=_MISSING,
            **dict.fromkeys(_NAMED_OPTIONS),  # These serve when a parameter of the kernel takes the keyword.
        )
        for variable, name in zip(self.variables, self._parameters):
            self.namespace.globals[f"read_{variable}"] = self.readers[name]
            self.namespace.globals[f"default_{variable}"] = self.defaults.get(name, _MISSING)
        self.entry = self.write_entry("")

    def write_entry(self, shortcut: str) -> Callable[..., Any]:
        """Makes an entry function that runs the statements of `shortcut` before it reads the arguments."""
        positional, by_keyword, named = [], [], {}
        for variable, (name, parameter) in zip(self.variables, self._parameters.items()):
            if variable == "rest":
                continue
            given = f"keywords.pop({name!r}, default_{variable})"
            if self.readers[name].parameter.is_constexpr:  # These often come by keyword.
                named[keyword := f"keyword_{variable}"] = name
                given = f"default_{variable} if {keyword} is missing else {keyword}"
            if parameter.kind is _Parameter.KEYWORD_ONLY:
                by_keyword.append(f"{variable} = {given}")
                continue
            positional.append(f"{variable}=missing, ")
            by_keyword.append(f"if {variable} is missing: {variable} = {given}")
            if self.readers[name].parameter.is_constexpr:  # One that is given twice is refused with the options.
                by_keyword.append(f"elif {keyword} is not missing: keywords[{name!r}] = {keyword}")
        named_options = [name for name in _NAMED_OPTIONS if name not in self._parameters]
        source = _ENTRY.format(
            positional="".join(positional),
            named="".join(f"{name}, " for name in [*named, *named_options]),
            by_keyword="\n    ".join(by_keyword),
            surplus="" if "rest" in self.variables else "if rest: refuse_surplus(rest)",
            shortcut=shortcut,
            arguments="".join(f"{variable}, " for variable in self.variables),
            kinds="".join(f"read_{variable}[type({variable})]({variable}, values), " for variable in self.variables),
        )
        entry = self.namespace.define("entry", source)
        # The user's names go in only now, since in the source they could hide ours.
        code = entry.__code__
        entry.__code__ = code.replace(co_varnames=tuple(named.get(name, name) for name in code.co_varnames))
        entry.__kwdefaults__ = dict.fromkeys(named.values(), _MISSING) | dict.fromkeys(named_options)
        return entry

    def _mismatch(self, problem: str) -> LaunchError:
        return LaunchError(problem, fix=f"its parameters are {', '.join(self._parameters) or 'none'}")

    def _refuse_missing(self, value: Any, values: list[Any]) -> Any:
        raise self._mismatch("it is not given")

    def _refuse_surplus(self, rest: tuple[Any, ...]) -> None:
        raise self._mismatch(f"`{self._name}` is given {len(rest)} too many positional arguments")

    def _read_slowly(self, arguments: tuple[Any, ...]) -> tuple[tuple[ArgumentKind, ...], list[Any]]:
        """Reads the kinds and values one by one, so that an error can name its argument."""
        kinds = []
        values: list[Any] = []
        for (name, readers), argument in zip(self.readers.items(), arguments):
            try:
                kinds.append(readers[type(argument)](argument, values))
            except Error as refusal:
                summary = f"argument `{name}` of `{self._name}`: {refusal.summary}"
                raise type(refusal)(summary, cause=refusal.cause, fix=refusal.fix) from None
            except Exception as failure:
                raise LaunchError(f"argument `{name}` of `{self._name}` cannot be read", cause=repr(failure)) from None
        return tuple(kinds), values
