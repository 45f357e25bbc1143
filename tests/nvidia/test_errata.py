"""What the rewriting of PTX changes. On a card, the first step of tutorials/09_attention.py is wrong without it."""

import re

import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper


@gluon.jit
def products(out, turns, LOADED: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    operand: gl.constexpr = gl.DotOperandLayout(0, layout, 2)
    total = gl.zeros([64, 64], gl.float32, layout)
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], gl.NVMMASharedLayout(128, 16), total.to(gl.float16))
    a = tile.load(operand)
    if LOADED == "before, and used there":
        total = hopper.warpgroup_mma(a, tile, total)
    for _ in range(turns):
        total = hopper.warpgroup_mma(tile.load(operand) if LOADED == "inside" else a, tile, total)
    gl.store(out, gl.sum(total))


@pytest.mark.parametrize(("loaded", "count"), [("before", 16), ("before, and used there", 0), ("inside", 0)])
def test_an_operand_that_a_loop_uses_once_gets_a_second_use(loaded, count):
    compiled = products.warmup(gl.float32, 5, loaded, target="sm_90a")
    ptx = compiled.asm["ptx"]
    used_again = set(re.findall(r"@never st\S+ \[size\], (%r\d+)", ptx))
    assert len(used_again) == count
    assert used_again <= set(re.findall(r"%r\d+", " ".join(re.findall(r"ldmatrix\S+ \{(.*?)\}", ptx))))
    assert compiled.n_spills == 0
