"""Checks the options of a launch."""

from __future__ import annotations

import dataclasses
import difflib
import operator
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gluonlite.core.errors import LaunchError, OutOfResources, UnsupportedError
from gluonlite.core.target import Options, Target

SHARED_WITH_PARAMETERS = ("num_warps", "num_ctas", "num_stages", "maxnreg", "waves_per_eu")
"""A parameter with one of these names is a constexpr, and is the option too. Any other name hides its option."""

_FIELDS = {field.name: field for field in dataclasses.fields(Options)}
# Hints to passes that Triton has and we do not.
_IGNORED = ("num_stages", "matrix_instr_nonkdim", "kpack", "schedule_hint", "sanitize_overflow", "enable_reflect_ftz")
_NAMES = (*_FIELDS, "target", "stream", *_IGNORED)


def default_of(name: str) -> Any:
    """Gives what a parameter that is also an option gets when the launch leaves it out."""
    return _FIELDS[name].default if name in _FIELDS else 3


def check(given: Mapping[str, Any], kernel: str, parameters: Sequence[str]) -> None:
    """Refuses any of the keywords that no parameter took, unless it is an option with a plain value."""
    for name, value in given.items():
        if name in parameters:
            raise LaunchError(f"`{kernel}` is given multiple values for argument '{name}'", fix="pass it once")
        if name not in _NAMES:
            close = difflib.get_close_matches(name, [*parameters, *_NAMES], 1)
            raise LaunchError(
                f"`{name}` is neither a parameter of `{kernel}` nor a launch option",
                fix=f"did you mean `{close[0]}`?" if close else f"the options are {', '.join(_NAMES)}",
            )
        if not isinstance(value, Hashable):
            raise LaunchError(f"`{name}` is {value!r}", fix="pass a number, a boolean, a name or a tuple")


def _attribute_pairs(given: Any) -> tuple[tuple[str, str], ...]:
    """Reads a tuple of (name, value) pairs, or text such as "amdgpu-agpr-alloc=0,0,amdgpu-num-vgpr=128"."""
    if isinstance(given, str):  # A comma before a digit lies within a value.
        given = tuple(item.strip().partition("=")[::2] for item in re.split(r",(?!\s*\d)", given) if item.strip())
    if not (isinstance(given, tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in given)):
        raise LaunchError(f"`llvm_fn_attrs` is {given!r}", fix='pass a tuple of (name, value) pairs, or "name=value"')
    return tuple((str(name), str(value)) for name, value in given)


def parse(given: Mapping[str, Any], target: Target) -> Options:
    """Gives the options that change the code."""
    chosen: dict[str, Any] = {}
    for name in _FIELDS.keys() & {name for name, value in given.items() if value is not None}:
        if name == "llvm_fn_attrs":
            chosen[name] = _attribute_pairs(given[name])
        elif isinstance(_FIELDS[name].default, bool):
            chosen[name] = bool(given[name])
        elif hasattr(given[name], "__index__") and operator.index(given[name]) >= 0:
            chosen[name] = operator.index(given[name])
        else:
            raise LaunchError(f"`{name}` is {given[name]!r}", fix="pass a whole number")
    options = Options(**chosen)
    for name, count in (("num_warps", options.num_warps), ("num_ctas", options.num_ctas)):
        if count.bit_count() != 1:
            raise LaunchError(f"`{name}` is {count}, which is not a power of two", fix="use 1, 2, 4, 8 and so on")
    if options.num_warps * target.warp_size > target.max_threads:
        raise OutOfResources(
            f"num_warps={options.num_warps} is too many for {target.name}",
            cause=f"a warp has {target.warp_size} threads, and a CTA at most {target.max_threads}",
            fix=f"use at most {target.max_threads // target.warp_size} warps",
        )
    if options.num_ctas > target.max_ctas:
        raise UnsupportedError(
            f"num_ctas={options.num_ctas} is too many for {target.name}", fix=f"use at most {target.max_ctas}"
        )
    return options
