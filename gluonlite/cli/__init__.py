"""Puts together the `gluonlite` command."""

import os
import sys

import typer

from gluonlite.cli import compile, layouts, selftest, status
from gluonlite.core.errors import Error

_PARSERS = os.path.dirname(typer.__file__)

app = typer.Typer(
    help="Compile kernels, look at layouts, and check the set-up.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("compile")(compile.compile_kernel)
app.command("report")(compile.report_on_kernel)
app.command("info")(status.info)
app.command("cache")(status.show_cache)
app.command("selftest")(selftest.selftest)
app.add_typer(layouts.app)


def main() -> None:
    """Runs the command. gluonlite's own errors say all there is to say, so they come without a traceback."""
    try:
        app(prog_name="gluonlite")
    except Error as error:
        if error.location and error.location.file.startswith(_PARSERS):
            error.location = None  # The mistake is on the command line, so no line of anyone's code is to blame.
        sys.exit(str(error))
