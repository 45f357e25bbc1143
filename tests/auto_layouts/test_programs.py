"""Kernels with no layouts agree with NumPy: in the styles that people write, and at random."""

import numpy as np
import pytest

from tests.auto_layouts.pasting import module_of
from tests.auto_layouts.programs import Program
from tests.auto_layouts.varied import CASES


@pytest.mark.parametrize("num_warps", [4, *(pytest.param(count, marks=pytest.mark.long) for count in (1, 8))])
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_in_a_common_style(device, name, num_warps):
    kernel, launch = CASES[name]
    launch().run(kernel, device, num_warps=num_warps)


@pytest.mark.parametrize("seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(7, 150))])
def test_a_random_kernel(device, seed, tmp_path):
    program = Program(seed)
    out = device.put(np.zeros_like(program.expected))
    kernel = module_of(program.source, tmp_path / "program.py").kernel
    kernel[(1,)](device.put(program.x), out, 3, num_warps=(4, 2, 8)[seed % 3])
    np.testing.assert_array_equal(device.get(out), program.expected, err_msg=program.source)
