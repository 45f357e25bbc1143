"""Random kernels give NumPy's result in the simulator and, with `--gpu`, on the card and under Triton.

Triton may differ only where `triton_faults.py` says that it is wrong.
The number of kernels follows the hypothesis profile in the simulator. A card runs 500: add `-n 12`.
"""

import pytest
from hypothesis import settings

import gluonlite as gluon
from tests.lowering.differential import reference, triton_faults
from tests.lowering.differential.kernels import Kernel
from tests.lowering.differential.peer import Peer

pytestmark = pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(500 if metafunc.config.getoption("--gpu") else settings().max_examples))


@pytest.fixture(scope="module")
def peer():
    with Peer() as peer:
        yield peer


def test_random_kernel(device, peer, seed, tmp_path):
    kernel = Kernel(seed, gluon.device_info(target=device.target).target.warp_size)
    function, (source, before, want) = kernel.imported("gluonlite", tmp_path), reference.run(kernel, seed)
    if device.is_gpu:
        peer.start(seed, tmp_path)
    places = {"the simulator": gluon.to_host} | ({"the card": device.put} if device.is_gpu else {})
    for place, put in places.items():
        out = put(before)
        kernel.launch(function, put(source), out, target=device.target)
        for difference in reference.differences(kernel, device.get(out), want).values():
            pytest.fail(f"{place}: {difference}", pytrace=False)
    if device.is_gpu:
        pytest.importorskip("triton")
        excuses = triton_faults.excuses(kernel, seed)
        for index, difference in peer.differences().items():
            if not excuses[index]:
                pytest.fail(f"Triton: {difference}", pytrace=False)
