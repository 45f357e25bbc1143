"""Reads the manual's pages, and runs their examples."""

import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    """Each code block's language and text. A text block straight after a Python one is its "output"."""
    found, before = [], None
    for token in MarkdownIt().parse(text(page)):
        language = token.info if token.type == "fence" else None
        if language == "python" and token.content.startswith(">>>"):
            language = "pycon"
        elif language == "text" and before == "python":
            language = "output"
        if language:
            found.append((language, token.content))
        before = language
    return found


def of_kind(page, kind):
    return [content for language, content in blocks(page) if language == kind]


def run_script(page, folder):
    """Runs the page's Python blocks as the one file `example.py`, and gives its globals."""
    source = "".join(of_kind(page, "python"))
    if "import torch" in source:
        pytest.importorskip("torch")
    (folder / "example.py").write_text(source, encoding="utf-8")
    return runpy.run_path(str(folder / "example.py"))
