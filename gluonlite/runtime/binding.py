"""Matches a launch's arguments to the kernel's parameters, and names the one at fault when that fails."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Container
from typing import Any

from gluonlite.core.errors import Error, LaunchError
from gluonlite.core.function import JitFunction
from gluonlite.runtime import options
from gluonlite.runtime.arguments import Kind, Missing, Readers

Bound = tuple[tuple[Any, ...], tuple[Kind, ...], list[Any], dict[str, Any]]
"""Each parameter's argument; the kind of each; the values to pass; and the keywords that name no parameter."""

_EMPTY = inspect.Parameter.empty


class Binder:
    """`bind(*args, **kwargs)` gives a `Bound`. Whatever it raises, `explain` turns into an error for the user."""

    def __init__(self, function: JitFunction, unspecialized: Container[str], unaligned: Container[str]) -> None:
        self._name, self._signature = function.name, function.signature
        self._readers, self.defaults = {}, {}
        for parameter in function.parameters:
            name = parameter.name
            if name in options.SHARED_WITH_PARAMETERS:
                parameter = dataclasses.replace(parameter, is_constexpr=True)
                self.defaults[name] = options.default_of(name)
            if parameter.default is not _EMPTY:
                self.defaults[name] = parameter.default
            self._readers[name] = Readers(
                parameter, by_value=name not in unspecialized, by_alignment=name not in unaligned
            )
        self.bind = self._generate()

    def _generate(self) -> Callable[..., Bound]:
        """A function with the kernel's own signature, since nothing matches arguments as fast as Python does."""
        bare = [item.replace(annotation=_EMPTY, default=_EMPTY) for item in self._signature.parameters.values()]
        if any(item.kind is item.VAR_KEYWORD for item in bare):
            raise LaunchError(f"`{self._name}` takes **keywords, so it cannot be launched", fix="name its parameters")
        signature = inspect.Signature([*bare, inspect.Parameter("__options", inspect.Parameter.VAR_KEYWORD)])
        names = "".join(f"{name}, " for name in self._readers)
        kinds = "".join(f"__read_{name}[__type({name})]({name}, __values), " for name in self._readers)
        scope: dict[str, Any] = {f"__read_{name}": readers for name, readers in self._readers.items()}
        scope["__type"] = type
        exec(f"def bind{signature}: __values = []; return ({names}), ({kinds}), __values, __options", scope)
        bind = scope["bind"]
        # Every parameter gets a default, so that one which is an option may come before one that has none.
        bind.__kwdefaults__ = dict.fromkeys(self._readers, Missing()) | self.defaults
        positional = [item.name for item in bare if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)]
        bind.__defaults__ = tuple(bind.__kwdefaults__[name] for name in positional)
        return bind

    def explain(self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Error:
        """Go over a failed call slowly."""
        keywords = {name: value for name, value in kwargs.items() if name in self._readers}
        options.check_names(kwargs.keys() - keywords.keys(), self._name, self._readers)
        fix = f"its parameters are {', '.join(self._readers) or 'none'}"
        try:
            given = self.defaults | self._signature.bind_partial(*args, **keywords).arguments
        except TypeError as mismatch:
            return LaunchError(f"bad launch of `{self._name}`: {mismatch}", fix=fix)
        for name, readers in self._readers.items():
            if name not in given and self._signature.parameters[name].kind is not inspect.Parameter.VAR_POSITIONAL:
                return LaunchError(f"`{self._name}` is launched without its argument `{name}`", fix=fix)
            try:
                readers[type(given.get(name))](given.get(name), [])
            except Error as refusal:
                summary = f"argument `{name}` of `{self._name}`: {refusal.summary}"
                return type(refusal)(summary, cause=refusal.cause, fix=refusal.fix)
            except Exception as failure:
                return LaunchError(f"argument `{name}` of `{self._name}` cannot be read", cause=repr(failure))
        return LaunchError(f"bad options for `{self._name}`", cause=repr(error), fix="pass numbers, booleans and names")
