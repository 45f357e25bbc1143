"""Random kernels give NumPy's result in the simulator and, with `--gpu`, on the card and under Triton.

Triton may differ only if the detours in `triton_faults.py` put it right. `-rP` lists the faults that each kernel met.
The number of kernels follows the hypothesis profile in the simulator. A card runs 500: add `-n 12`.
"""

import pytest
from hypothesis import settings

import gluonlite as gluon
from tests.lowering.differential import reference
from tests.lowering.differential.kernels import Kernel, imported
from tests.lowering.differential.peer import Peer

pytestmark = pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(500 if metafunc.config.getoption("--gpu") else settings().max_examples))


@pytest.fixture(scope="module")
def peer():
    with Peer() as peer:
        yield peer


def check(device, kernel, seed, function, places):
    source, before, want = reference.run(kernel, seed)
    for place, put in places.items():
        out = put(before)
        kernel.launch(function, put(source), out, target=device.target)
        for difference in reference.differences(kernel, device.get(out), want).values():
            pytest.fail(f"{place}: {difference}", pytrace=False)


def test_random_kernel(device, peer, seed, tmp_path):
    kernel = Kernel(seed, gluon.device_info(target=device.target).target.warp_size)
    function = imported(kernel.source("gluonlite"), tmp_path)
    if not device.is_gpu:
        check(device, kernel, seed, function, {"the simulator": gluon.to_host})
        return
    peer.start(seed, tmp_path)
    check(device, kernel, seed, function, {"the simulator": gluon.to_host, "the card": device.put})
    pytest.importorskip("triton")
    faults, differences = peer.faults()
    for fault in faults:
        print(f"Triton's fault: {fault}")
    for difference in differences.values():
        pytest.fail(f"Triton: {difference}", pytrace=False)
