"""LLVM's back end computes what the simulator does, for the patterns of `amd/errata.py` and for random kernels.

The assembly runs in `machine_code.py`. Each pattern is also compiled with no detour, and must then be wrong: when a new
LLVM puts one right, that test fails, and says that the entry can go.
"""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.selftest import edge_values
from gluonlite.selftest.kernel import PROGRAMS
from gluonlite.selftest.reference import expected_arrays
from gluonlite.selftest.statements import random_kernel
from gluonlite.selftest.trial import imported
from gluonlite.selftest.writer import Recipe
from tests.amd.machine_code import execute
from tests.runtime.support import python

WAVE = gl.BlockedLayout([1], [64], [1], [0])


@gluon.jit
def shared_term(a, b, c):
    return ((a ^ b) | c) ^ ((a ^ b) & a)


@gluon.jit
def remainder_of_24_bits(a, b, c):
    return (a.to(gl.uint32) >> 8) % (b.to(gl.uint32) & 0xFFFF)


@gluon.jit
def wide_remainder_of_24_bits(a, b, c):
    return (a.to(gl.uint32) >> 8).to(gl.uint64) % (b.to(gl.uint32) & 0xFFFF).to(gl.uint64)


@gluon.jit
def high_byte_widened(a, b, c):
    return (a.to(gl.int16) >> 8).to(gl.uint16).to(gl.int32) ^ b


@gluon.jit
def square_and_low_bit(a, b, c):
    square = (a & 255) * (a & 255)
    return square + (square & 1)


@gluon.jit
def masked_product(a, b, c):
    return ((a & 0xFFFFFF).to(gl.uint64) * (b & 0xFFFFFF).to(gl.uint64) + c.to(gl.uint64)) >> 20


@gluon.jit
def extended_sign_packed(a, b, c):
    wide, b = (a * a).to(gl.int8).to(gl.int32).to(gl.uint32), b.to(gl.uint32)
    return (wide >> 16 & 0xFF) | (b & 0xFF00) | (wide & 0xFF0000) | (b & 0xFF000000)


@gluon.jit
def shifted_sign_packed(a, b, c):
    shifted, a = (a >> 8).to(gl.uint32), a.to(gl.uint32)
    return (a >> 8 & 0xFF00) | (a & 0xFF000000) | (shifted >> 16 & 0xFF) | (shifted >> 8 & 0xFF0000)


@gluon.jit
def unequal_or_constant(a, b, c):
    x, y = a.to(gl.float32, bitcast=True), b.to(gl.float32)
    return gl.where((x < 3.14) | (x > 3.14), y, 3.14).to(gl.int32, bitcast=True)


PATTERNS = [
    shared_term,
    remainder_of_24_bits,
    wide_remainder_of_24_bits,
    high_byte_widened,
    square_and_low_bit,
    masked_product,
    extended_sign_packed,
    shifted_sign_packed,
    unequal_or_constant,
]


@gluon.jit
def apply(x, out, FUNCTION: gl.constexpr):
    at = gl.arange(0, 64, WAVE)
    gl.store(out + at, FUNCTION(gl.load(x + at), gl.load(x + at + 64), gl.load(x + at + 128)).to(gl.int32))


def agrees(pattern, target):
    x, simulated, executed = edge_values("int32", 192, 0), np.zeros(64, np.int32), np.zeros(64, np.int32)
    x.view(np.uint32)[[0, 64]] = 0xE3170D00, 0xC32  # The reciprocal is too large for this quotient.
    execute(apply[(1,)](x, simulated, pattern, num_warps=1, target=target).asm["amdgcn"], [x, executed])
    return (simulated == executed).all()


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.name)
def test_a_known_fault_is_avoided(pattern, target):
    assert agrees(pattern, target)


@pytest.mark.parametrize("source", [gl.float32, gl.float64, gl.float8e4b8], ids=str)
def test_a_scalar_from_a_vector_register_may_be_fenced(source):
    @gluon.jit
    def divide(x, out, n):
        gl.store(out, gl.load(x).to(gl.int32) // n)

    assert "s_endpgm" in divide.warmup(source, gl.int32, 5, target="gfx942").asm["amdgcn"]


def test_each_fault_is_still_in_llvm(tmp_path):
    script = """if True:
        from gluonlite.amd import errata
        errata.FEATURES, errata.FLAGS, errata.avoid_errata = "", (), str
        from tests.amd.test_errata import PATTERNS, agrees
        print([pattern.name for pattern in PATTERNS if agrees(pattern, "gfx950")])"""
    assert python("-c", script, GLUONLITE_CACHE_DIR=tmp_path).strip() == "[]"


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 300))])
def test_the_assembly_of_a_random_kernel(seed):
    kernel = random_kernel(seed, Recipe(lanes=64, most_elements=2, only_integers=True)).pruned()
    arrays, target = kernel.arrays(), ["gfx942", "gfx950"][seed % 2]
    with imported(kernel.source()) as function:
        text = function.warmup(**arrays, **kernel.scalars, **kernel.options, target=target).asm["amdgcn"]
    execute(text, list(arrays.values()), list(kernel.scalars.values()), PROGRAMS, kernel.num_warps)
    np.testing.assert_equal(arrays, expected_arrays(kernel), kernel.source())
