"""Sphinx's settings. The site is this folder's pages, the tutorials as run in Jupyter, and the docstrings."""

import re
from typing import Any

import gluonlite

project = html_title = "gluonlite"
release = gluonlite.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["conf.py", "tutorials/common.py"]

myst_heading_anchors = 3
nb_custom_formats = {".py": ["jupytext.reads", {"fmt": "py:percent"}]}
nb_execution_mode = "cache"
nb_execution_raise_on_error = True
nb_execution_timeout = 300
nb_merge_streams = True

default_role = "code"
add_module_names = False
autodoc_default_options = {"members": True}
autodoc_member_order = "alphabetical"
autodoc_typehints = "none"

html_theme = "furo"
html_show_copyright = False

_shown_classes: set[type] = set()


def _skip_repeats(app: Any, owner: str, name: str, thing: Any, skip: bool, options: Any) -> bool | None:
    """A class that several modules export is described under the first."""
    if skip or not isinstance(thing, type):
        return None
    is_repeat = thing in _shown_classes
    _shown_classes.add(thing)
    return is_repeat


def _allow_plurals(app: Any, kind: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    """reStructuredText wants an escaped space between a name in backquotes and its plural's "s"."""
    lines[:] = [re.sub(r"(`\w+`)s\b", r"\1\\ s", line) for line in lines]


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _skip_repeats)
    app.connect("autodoc-process-docstring", _allow_plurals)
