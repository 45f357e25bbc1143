"""Random kernels give NumPy's result in the simulator and, with `--gpu`, on the card and under Triton.

The number of kernels follows the hypothesis profile in the simulator. A card runs 500: add `-n 12`.
"""

import pytest
from hypothesis import settings

import gluonlite as gluon
from tests.lowering.differential import reference
from tests.lowering.differential.kernels import PROGRAMS, Kernel


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(500 if metafunc.config.getoption("--gpu") else settings().max_examples))


def launch(function, kernel, source, out, **options):
    # Unfused, every float result has one right value.
    function[(PROGRAMS,)](source, out, kernel.n, num_warps=kernel.warps, enable_fp_fusion=False, **options)


def test_the_simulator_and_the_card_agree_with_numpy(device, seed, tmp_path):
    kernel = Kernel(seed, gluon.device_info(target=device.target).target.warp_size)
    function, (source, before, want) = kernel.imported("gluonlite", tmp_path), reference.run(kernel, seed)
    places = {"the simulator": gluon.to_host} | ({"the card": device.put} if device.is_gpu else {})
    for place, put in places.items():
        out = put(before)
        launch(function, kernel, put(source), out, target=device.target)
        if difference := reference.first_difference(kernel, device.get(out), want):
            pytest.fail(f"{place}: {difference[1]}", pytrace=False)


@pytest.mark.gpu
def test_triton_agrees(seed, tmp_path):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
    kernel = Kernel(seed)
    source, before, want = reference.run(kernel, seed)
    source, out = (torch.from_numpy(x).cuda() for x in (source, before))
    launch(kernel.imported("triton.experimental.gluon", tmp_path), kernel, source, out)
    if difference := reference.first_difference(kernel, out.cpu().numpy(), want):
        pytest.fail(f"Triton, {difference[0].statement}: {difference[1]}", pytrace=False)
