"""Reference answers from Triton and from AMD's matrix calculator. tests/recorded/README.md says how each was made."""

import json
from pathlib import Path

from gluonlite import language, layouts

FOLDER = Path(__file__).with_name("recorded")


def _layout_or_dict(entry):
    if entry.keys() == {"dtype"}:
        return language.dtype(entry["dtype"])
    return getattr(layouts, entry["type"])(**entry["args"]) if entry.keys() == {"type", "args"} else entry


def rows(name):
    """Returns the rows of `name`.jsonl, with their layouts built."""
    lines = (FOLDER / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line, object_hook=_layout_or_dict) for line in lines]
