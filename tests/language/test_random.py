"""Philox, against the known answers of its authors and against Triton's interpreter."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

from gluonlite import language as gl
from tests.language.support import assert_equal, check, run, sample

SEED = 0x9234567890ABCDEF

# One function, run as a kernel of each language.
DRAWS = """
def draws(tl, seed, narrow, wide):
    words = [*tl.randint4x(seed, narrow), tl.randint(seed, wide), tl.randint(7, narrow, 5)]
    words += [*tl.philox(seed, wide, wide + 1, wide + 2, wide + 3)]
    uniform = [*tl.rand4x(seed, narrow), tl.rand(seed, wide), tl.uint_to_uniform_float(words[-1])]
    normal = [*tl.randn4x(seed, narrow), tl.randn(seed, wide), *tl.pair_uniform_to_normal(uniform[1], uniform[2])]
    return words + uniform + normal
"""
PEER = """
import sys, numpy, torch, triton, triton.language as tl
results = []

@triton.jit
def kernel(seed, narrow, wide):
    index = tl.arange(0, 64)
    results.extend(x.handle.data for x in draws(tl, seed, tl.load(narrow + index), tl.load(wide + index)))

kernel[(1,)](int(sys.argv[1]), *(torch.from_numpy(x) for x in numpy.load("offsets.npz").values()))
numpy.savez("results.npz", *results)
"""


def test_the_known_answers_of_random123(device):
    counter_and_key = np.uint32([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0])
    check(device, gl.philox_impl, counter_and_key, list(np.uint32([0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1])))


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="compares with Triton, which is not installed")
def test_the_same_bits_as_triton(device, tmp_path):
    offsets = [sample(64, np.int32, -(2**31), 2**31), sample(64, np.int64, 0, 2**62)]
    np.savez(tmp_path / "offsets.npz", *offsets)
    (tmp_path / "peer.py").write_text(DRAWS + PEER)
    subprocess.run(
        [sys.executable, "peer.py", str(SEED)], cwd=tmp_path, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )
    expected = list(np.load(tmp_path / "results.npz").values())
    namespace = {}
    exec(DRAWS, namespace)
    draws = namespace["draws"]
    results = run(device, lambda *arguments: draws(gl, *arguments), [np.uint64(SEED), *offsets], expected)
    for index, (got, want) in enumerate(zip(results, expected)):
        assert_equal(got, want, atol=0 if index < 16 else 1e-5, message=f"result {index}")
