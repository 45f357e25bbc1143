"""Requests that change only the registers and the schedule: `llvm_fn_attrs` and `cd_regclass`. Masks are here too."""

import re

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.amd import AMDMFMALayout, cdna3
from tests.amd.support import TILE, count, only_gfx950
from tests.amd.test_microscaling import at
from tests.support import integers

MFMA = AMDMFMALayout(3, [32, 32, 8], True, [2, 2])


@gluon.jit
def square(x, out, n, REGISTERS: gl.constexpr = None):
    a, b = (gl.load(x + at((64, 64), gl.DotOperandLayout(index, MFMA, 4))) for index in (0, 1))
    total = gl.zeros([64, 64], gl.float32, MFMA)
    for _ in range(n):
        total = cdna3.mfma(a, b, total, cd_regclass=REGISTERS)
    gl.store(out + at((64, 64), MFMA), total)


def run_square(device, *arguments, **options):
    x, out = integers(64, 64), device.put(np.zeros((64, 64), np.float32))
    kernel = square[(1,)](device.put(x), out, 3, *arguments, **options)
    np.testing.assert_array_equal(device.get(out), 3 * x.astype(np.float32) @ x)
    return kernel


@pytest.mark.parametrize("registers", ["a", "v"])
def test_the_accumulator_stays_in_the_registers_asked_for(device, registers):
    kernel = run_square(device, registers)
    assert count(kernel, rf"v_mfma\w+ {registers}\[") == count(kernel, "v_mfma") > 0


@only_gfx950
@pytest.mark.parametrize(
    "attributes",
    [(("amdgpu-agpr-alloc", "0,0"), ("amdgpu-waves-per-eu", "1,1")), "amdgpu-agpr-alloc=0,0, amdgpu-waves-per-eu=1,1"],
)
def test_attributes_reach_llvm(device, attributes):
    kernel = run_square(device, llvm_fn_attrs=attributes)
    assert '"amdgpu-agpr-alloc"="0,0"' in kernel.asm["llir"]
    assert int(re.search(r"next_free_vgpr (\d+)", kernel.asm["amdgcn"])[1]) > 256  # So only one wave fits.


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("denormal-fp-math=preserve-sign", "the attribute 'denormal-fp-math'"),
        ((("amdgpu-num-vgpr", '8" "x'),), "the value .* of amdgpu-num-vgpr"),
        (("amdgpu-num-vgpr", "8"), "pass a tuple of"),
    ],
)
def test_other_attributes_are_refused(attributes, message):
    with pytest.raises(gluon.Error, match=message):
        square.warmup(gl.float16, gl.float32, 3, target="gfx950", llvm_fn_attrs=attributes)


def test_a_limit_that_llvm_cannot_keep_is_an_error():
    with pytest.raises(gluon.CompilationError, match="cannot compile the kernel with its llvm_fn_attrs"):
        square.warmup(gl.float16, gl.float32, 3, target="gfx950", llvm_fn_attrs="amdgpu-num-vgpr=4").asm["amdgcn"]


def test_the_accesses_of_one_mask_share_a_branch_and_are_not_waited_for_inside_it(device):
    @gluon.jit
    def double(x, out, rows):
        offsets = at((64, 256), TILE)
        inside = gl.arange(0, 64, gl.SliceLayout(1, TILE))[:, None] < rows
        gl.store(out + offsets, gl.load(x + offsets, inside, 1.0) * 2)

    x, out = integers(50, 256), device.put(np.zeros((64, 256), np.float16))
    kernel = double[(1,)](device.put(x), out, 50)
    np.testing.assert_array_equal(device.get(out), np.pad(2 * x, [(0, 14), (0, 0)], constant_values=2))
    assert (count(kernel, "global_load"), count(kernel, "s_cbranch")) == (8, 2)
    assert "vmcnt" not in re.search(r"(?s)global_load.*global_load", kernel.asm["amdgcn"])[0]
