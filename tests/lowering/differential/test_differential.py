"""Large random kernels give NumPy's result in the simulator and, with `--gpu`, on the card and under Triton.

They come from the generator of `gluonlite selftest`. Triton may differ only if the detours in `triton_faults.py` put it
right, and `-rP` lists the faults that each kernel met. A card runs 500 of each sort: add `-n 12`.
"""

import pytest

import gluonlite as gluon
from gluonlite.selftest.statements import random_kernel
from gluonlite.selftest.trial import examine, reproduction
from gluonlite.selftest.writer import Recipe
from tests.lowering.differential.peer import Peer

pytestmark = pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")


def pytest_generate_tests(metafunc):
    option = metafunc.config.getoption
    metafunc.parametrize("seed", range(500 if option("--gpu") else 200 if option("--long") else 12))


@pytest.fixture(scope="module")
def peer():
    with Peer() as peer:
        yield peer


def large_kernel(device, seed, portable):
    lanes = gluon.device_info(target=device.target).target.warp_size
    return random_kernel(seed, Recipe(lanes, statements=10, most_elements=16, portable=portable))


def check(device, kernel):
    if finding := examine(kernel, device.target, device.is_gpu):
        pytest.fail(reproduction(kernel, finding, device.target), pytrace=False)


def test_random_kernel(device, seed):
    check(device, large_kernel(device, seed, portable=False).pruned())


def test_random_kernel_that_gluon_also_runs(device, peer, seed, tmp_path):
    kernel = large_kernel(device, seed, portable=True)
    if not device.is_gpu:
        check(device, kernel)
        return
    pytest.importorskip("triton")
    peer.start(kernel, tmp_path)
    check(device, kernel)
    faults, differences = peer.faults()
    for fault in faults:
        print(f"Triton's fault: {fault}")
    assert not differences, f"Triton's wrong elements, in\n{kernel.source()}"
