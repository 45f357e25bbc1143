"""Sphinx's settings. The site is this folder's pages, the tutorials as run in Jupyter, and the docstrings."""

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
