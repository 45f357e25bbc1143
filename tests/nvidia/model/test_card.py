"""Each instruction model against the card: live under `--gpu`, and otherwise against what the card gave before."""

import json

import numpy as np
import pytest

from tests.nvidia.model.card import CASES, RECORD
from tests.nvidia.model.rig import canonical_bits, digest


def cases(wanted):
    return pytest.mark.parametrize("case", [pytest.param(case, id=case.name) for case in CASES if wanted(case)])


@pytest.fixture(scope="module")
def recorded():
    return json.loads(RECORD.read_text())


@cases(lambda case: case.bound is None)
def test_the_model_gives_the_bits_that_the_card_gave(case, recorded):
    assert digest(case.simulate()) == recorded[case.name]


@pytest.mark.gpu
@cases(lambda case: True)
def test_the_model_agrees_with_the_card_on_other_operands(case, device):
    if device.target != "sm_90a":
        pytest.skip("the cases are for Hopper")
    for seed in (1, 2, 3):
        model, card = case.simulate(seed), case.run_on_card(seed)
        if case.bound is None:
            np.testing.assert_array_equal(canonical_bits(model), canonical_bits(card))
        else:
            np.testing.assert_allclose(card.astype(np.float64), model.astype(np.float64), *case.bound)
