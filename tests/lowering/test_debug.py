"""Prints and assertions on a card. The simulator's are in tests/language."""

import subprocess
import sys

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import line

PREFIX = '100%s "%n" \\ é'


@gluon.jit
def talk(x, limit):
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0])
    at = gl.arange(0, 2, gl.SliceLayout(1, LAYOUT))[:, None] * 2 + gl.arange(0, 2, gl.SliceLayout(0, LAYOUT))[None, :]
    gl.device_print(PREFIX)
    gl.device_print("x", gl.load(x + at))
    gl.device_print("two:", (limit - 7).to(gl.int8), limit.to(gl.uint64) << 40)
    gl.device_print("bits", limit.to(gl.float16), hex=True)
    gl.device_assert(at < limit, "beyond %d")


def run_talk(limit, debug):
    """In a process of its own: a card prints through C's stdout, and a failed assertion ends its context."""
    script = (
        "import numpy, gluonlite; from tests.lowering.test_debug import talk; "
        f"x = gluonlite.to_device(numpy.arange(4, dtype='f2') / 2); talk[(1,)](x, {limit}, debug={debug}); "
        "gluonlite.to_host(x)"
    )
    return subprocess.run([sys.executable, "-c", script], capture_output=True, encoding="utf-8")


@pytest.mark.gpu
def test_a_card_prints_each_element_once():
    lines = [f"pid (0, 0, 0) idx ({n // 2}, {n % 2}) x: {n / 2:f}" for n in range(4)]
    lines += [f"pid (0, 0, 0) {PREFIX}", "pid (0, 0, 0) idx () bits: 0x4200"]
    lines += ["pid (0, 0, 0) idx () two: (operand 0) -4", f"pid (0, 0, 0) idx () two: (operand 1) {3 << 40}"]
    done = run_talk(3, debug=False)
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, sorted(lines)), done.stderr


@pytest.mark.gpu
def test_a_card_asserts_under_debug():
    assert run_talk(4, debug=True).returncode == 0
    done = run_talk(3, debug=True)
    assert done.returncode != 0
    assert f"test_debug.py:{talk.fn.__code__.co_firstlineno + 8}" in done.stderr
    assert "beyond %d" in done.stderr


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_an_assertion_costs_nothing_without_debug(target):
    for debug in (False, True):
        compiled = talk.warmup(gl.float16, 3, target=target, debug=debug)
        assert compiled.n_regs
        assert "vprintf" in compiled.asm["ptx"]
        assert ("__assertfail" in compiled.asm["ptx"]) == debug


def test_the_simulator_shows_a_type_that_numpy_lacks(device, capsys):
    @gluon.jit
    def kernel(x, LAYOUT: gl.constexpr):
        gl.device_print(PREFIX, gl.load(x + gl.arange(0, 2, LAYOUT)).to(gl.float8e4b15))

    kernel[(1,)](np.array([0.3, -9], np.float32), line(device), target=device.target)
    assert f"{PREFIX} [ 0.3125 -1.75  ]" in capsys.readouterr().out
