"""A load with `cache=".cv"` happens in every iteration of a polling loop, in the code that the card runs."""

import re

import pytest

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def poll(flag, out, BUFFER: gl.constexpr, LANES: gl.constexpr):
    lanes = gl.arange(0, LANES, gl.BlockedLayout([1], [LANES], [1], [0]))
    seen = 0
    while seen == 0:
        if BUFFER:
            seen = gl.max(gl.amd.cdna3.buffer_load(flag, lanes, cache=".cv"), 0)
        else:
            seen = gl.load(flag, cache_modifier=".cv")
    gl.store(out, seen)


@pytest.mark.parametrize("buffer", [False, True])
@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_amd_loads_inside_the_loop(target, buffer):
    text = poll.warmup(gl.int32, gl.int32, buffer, 64, num_warps=1, target=target).asm["amdgcn"]
    loop = re.search(r"(?ms)^(\.LBB\w+):.*?s_cbranch_\w+ \1$", text)[0]
    assert re.search(r"_load_dword .* sc0 sc1", loop)


def test_nvidia_loads_as_volatile():
    """To ptxas, `ld.cv` is a hint on a weak load, which it may move out of the loop."""
    text = poll.warmup(gl.int32, gl.int32, False, 32, num_warps=1, target="sm_90a").asm["ptx"]
    assert "ld.volatile.global" in re.search(r"(?ms)^(\$L\w+):.*?bra\s+\1;", text)[0]
