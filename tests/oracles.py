"""Reference answers from Triton and from AMD's matrix calculator. They lie beside the checkout, in shared/oracles."""

import json
from pathlib import Path

import pytest

from gluonlite import layouts

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "oracles"


def _layout_or_dict(entry):
    return getattr(layouts, entry["type"])(**entry["args"]) if entry.keys() == {"type", "args"} else entry


def rows(name):
    """The rows of `name`.jsonl, with layouts built. Skips the calling test if the file is absent."""
    path = FOLDER / f"{name}.jsonl"
    if not path.exists():
        pytest.skip(f"the oracle {path} is absent")
    return [json.loads(line, object_hook=_layout_or_dict) for line in path.read_text(encoding="utf-8").splitlines()]
