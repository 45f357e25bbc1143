"""The manual's output is the real output, and its figures are the code's."""

import re
from pathlib import Path

from gluonlite.nvidia.model.mbarrier import MOST_BARRIERS
from gluonlite.simulator.settings import Settings
from tests.nvidia.model import bank_cases, card
from tests.simulator.variants import load

MANUAL = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text(encoding="utf-8")


def test_the_examples_print_what_is_shown(capsys):
    load("example", "".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)))
    printed = " ".join(re.sub(r"example_\d+", "example", capsys.readouterr().out).split())
    for shown in re.findall(r"```text\n(.*?)```", MANUAL, re.DOTALL):
        assert " ".join(shown.split()) in printed


def test_the_figures():
    assert f"| {Settings().loop_limit:,} |" in MANUAL and f"{MOST_BARRIERS} mbarriers" in MANUAL
    assert f"on {len(card.CASES)} small PTX kernels" in MANUAL and f"on {len(bank_cases.CASES)} kernels" in MANUAL
