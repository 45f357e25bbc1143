"""Every name that the reference shows has a docstring of its own."""

import functools
import importlib
import inspect
import re
import typing

import pytest

from tests.docs import pages

MODULES = re.findall(r"automodule:: (\S+)", pages.text("docs/reference.md"))
MEMBERS = property | functools.cached_property | staticmethod | classmethod


def is_documented(thing):
    if inspect.isclass(thing):  # A dataclass or named tuple makes one up from its fields.
        return thing.__doc__ and not thing.__doc__.startswith(f"{thing.__name__}(")
    return thing.__doc__ and thing.__doc__ != type(thing).__doc__


def explains(owner, member):
    """Whether the member has a docstring there, or the class's own covers its family, as in `is_*`."""
    families = re.findall(r"`(\w+_)\*`", owner.__doc__ or "")
    return member in vars(owner) and (is_documented(vars(owner)[member]) or member.startswith(tuple(families)))


def undocumented(name, thing):
    if (callable(thing) or inspect.ismodule(thing)) and not typing.get_origin(thing) and not is_documented(thing):
        yield name
    if inspect.isclass(thing) and thing.__module__.startswith("gluonlite"):
        for member, value in inspect.getmembers_static(thing):
            is_code = inspect.isfunction(value) or isinstance(value, MEMBERS)
            if is_code and not member.startswith("_") and not any(explains(base, member) for base in thing.__mro__):
                yield f"{name}.{member}"


@pytest.mark.parametrize("name", MODULES)
def test_public_names_have_docstrings(name):
    module = importlib.import_module(name)
    assert module.__doc__
    assert [missing for each in module.__all__ for missing in undocumented(each, getattr(module, each))] == []
