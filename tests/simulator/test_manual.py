"""The manual's figures are the code's."""

from gluonlite.nvidia.model.mbarrier import MOST_BARRIERS
from gluonlite.simulator.settings import Settings
from tests.docs import pages
from tests.nvidia.model import bank_cases, card

MANUAL = pages.text("docs/simulator.md")


def test_the_figures():
    assert f"| {Settings().loop_limit:,} |" in MANUAL and f"{MOST_BARRIERS} mbarriers" in MANUAL
    assert f"on {len(card.CASES)} small PTX kernels" in MANUAL and f"on {len(bank_cases.CASES)} kernels" in MANUAL
