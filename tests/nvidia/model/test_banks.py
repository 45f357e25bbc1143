"""The count of bank conflicts against Nsight Compute's: live under `--gpu`, and otherwise as recorded on an H200."""

import json
import shutil

import pytest

from gluonlite import simulator
from tests.nvidia.model.bank_cases import CASES, RECORD, measure


def simulated(case):
    with simulator.configure(checks=False), simulator.profile() as profile:
        case.simulate()
    return profile.total.bank_conflicts


def test_the_counts_are_those_recorded():
    assert {case.name: simulated(case) for case in CASES} == json.loads(RECORD.read_text())


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("ncu"), reason="needs Nsight Compute")
def test_the_counts_are_those_of_nsight_compute(device):
    if device.target != "sm_90a":
        pytest.skip("the cases are for Hopper")
    assert {case.name: simulated(case) for case in CASES} == measure()
