"""Compiling from types, as libraries that bring their own launchers do."""

import numpy as np
import pytest
from gluonlite._runtime import GluonASTSource
from gluonlite.backends.compiler import GPUTarget

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.runtime.support import add
from tests.runtime.test_descriptors import PLAIN, copy_corner

SIGNATURE = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
ALIGNED = {(position,): [["tt.divisibility", 16]] for position in range(3)}


@pytest.mark.parametrize(
    ("target", "name"), [(GPUTarget("cuda", 90, 32), "sm_90a"), (GPUTarget("hip", "gfx942", 64), "gfx942")]
)
def test_it_gives_the_code_that_a_launch_would(target, name):
    ahead = gluon.compile(GluonASTSource(add, SIGNATURE, {"BLOCK": 256}, ALIGNED), target, {"num_warps": 2})
    usual = add.warmup(gl.float32, gl.float32, gl.float32, 7, 256, num_warps=2, target=name)
    assert (ahead.asm["mlir"], ahead.metadata) == (usual.asm["mlir"], usual.metadata)
    assert ahead.metadata.target == target


def test_the_result_takes_every_argument_that_fits_its_types(device, traces):
    kernel = gluon.compile(GluonASTSource(add, SIGNATURE, {(4,): 128}), device.target)
    for count, block in [(1, 128), (16, None), (3, 128)]:
        x, out = device.put(np.ones(17, np.float32))[1:], device.put(np.zeros(16, np.float32))
        assert kernel[(1, 1, 1)](x, x, out, count, block) is kernel
        assert device.get(out).sum() == 2 * count
    assert len(traces) == 1


def test_tuples_and_descriptors(device):
    @gluon.jit
    def kernel(pair, num_warps):
        gl.store(pair[0], pair[1][0] * pair[1][1] + num_warps)

    source = GluonASTSource(kernel, {"pair": ("*i64", ("i64", "constexpr"))}, {(0, 1, 1): 2**30})
    out = device.put(np.zeros(1, np.int64))
    gluon.compile(source, device.target, {"num_warps": 2})[(1,)]((out, (8, 2**30)), 2)
    assert device.get(out)[0] == 2**33 + 2

    signature = dict.fromkeys(copy_corner.arg_names, f"tensordesc<fp32[8, 8],{PLAIN!r}>")
    copy = gluon.compile(GluonASTSource(copy_corner, signature), "sm_90a")
    ends = device.put(np.ones((8, 8), np.float32)), device.put(np.zeros((8, 8), np.float32))
    copy[(1,)](*(TensorDescriptor.from_tensor(end, [8, 8], PLAIN) for end in ends))
    assert device.get(ends[1]).all()
    with pytest.raises(gluon.LaunchError, match="not what was compiled for"):
        copy[(1,)](*(TensorDescriptor.from_tensor(end, [8, 4], PLAIN) for end in ends))


def test_a_launch_that_breaks_the_signature_is_refused():
    kernel, x = gluon.compile(GluonASTSource(add, SIGNATURE, attrs=ALIGNED)), np.zeros(8, np.float32)
    for arguments, message in [
        ((x, x[1:], x, 1), "`y`.*not a multiple of 16"),
        ((x, x, x, 2**31), "`n`.*does not fit"),
        ((x, x, x, None), "`n`.*not what was compiled for"),
        ((x, x, x, 1, 256), "`BLOCK`.*128 is compiled in"),
        ((x, x, x), "`n`.*not given"),
    ]:
        with pytest.raises(gluon.LaunchError, match=message):
            kernel[(1,)](*arguments)


def test_mistakes_in_the_description_are_named():
    for signature, message in [({"x": "*fp32"}, "`y`.*not described"), (SIGNATURE | {"n": "int3"}, "`n`.*'int3'")]:
        with pytest.raises(gluon.LaunchError, match=message):
            gluon.compile(GluonASTSource(add, signature))
    with pytest.raises(gluon.LaunchError, match="no parameter 'm'"):
        GluonASTSource(add, {"m": "i32"})
    with pytest.raises(gluon.UnsupportedError, match=r"arch=75(?s:.*)'cuda', 90, 32"):
        gluon.compile(GluonASTSource(add, SIGNATURE), GPUTarget("cuda", 75, 32))
