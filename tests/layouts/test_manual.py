"""The examples in docs/layouts.md run, and print what the page says."""

import doctest
import shlex
from pathlib import Path

from typer.testing import CliRunner

from gluonlite.cli.layouts import app

PAGE = Path(__file__).parents[2] / "docs" / "layouts.md"


def test_python_examples():
    results = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert results.attempted and not results.failed


def test_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [line for line in PAGE.read_text(encoding="utf-8").splitlines() if line.startswith("gluonlite ")]
    assert [CliRunner().invoke(app, shlex.split(line)[1:]).exit_code for line in lines] == [0, 0, 0]
