"""The pickled layouts and the layout reprs that commit 29c9ccc stored still open, and mean what they meant."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from gluonlite import layouts

FOLDER = Path(__file__).with_name("layouts")
ROWS = [json.loads(line) for line in (FOLDER / "reprs.jsonl").read_text(encoding="utf-8").splitlines()]


def assert_as_stored(layout, row):
    assert repr(layout) == row["repr"]
    assert row["shape"] is None or repr(layout.to_linear(row["shape"])) == row["linear"]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["repr"].partition("(")[0])
def test_a_repr_reads_back(row):
    assert_as_stored(layouts.parse_layout(row["repr"]), row)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_a_pickle_opens(protocol):
    stored = pickle.loads((FOLDER / f"protocol_{protocol}.pickle").read_bytes())
    for layout, row in zip(stored["layouts"], ROWS, strict=True):
        assert_as_stored(layout, row)
        assert layout in {layouts.parse_layout(row["repr"])}
    assert_as_stored(stored["draft"], ROWS[0])
    if protocol:  # Protocol 0 could not store a LinearLayout.
        assert repr(stored["linear"]) == ROWS[0]["linear"]


def test_a_pickle_opens_before_anything_is_imported():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['layouts'][0])"
    stored = (FOLDER / "protocol_4.pickle").read_bytes()
    result = subprocess.run([sys.executable, "-c", program], input=stored, capture_output=True, check=True)
    assert result.stdout.decode().strip() == ROWS[0]["repr"]
