"""`gl.inline_asm`, which hands a thread all its registers at once."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import check, sample, trace
from tests.support import needs

RUNS = gl.BlockedLayout([4], [32], [4], [0])
SHARED = gl.SwizzledSharedLayout(1, 1, 1, [0])


@gluon.constexpr_function
def running_sums(outputs, inputs):
    (sums, (doubled,)), (values, (start,)) = outputs, inputs
    steps = zip(sums, (start, *sums), values)
    return "".join(f"add.s32 {to}, {a}, {b};" for to, a, b in steps) + f"add.s32 {doubled}, {start}, {start};"


def test_operands_follow_the_registers_of_the_layout(device):
    needs(device, "cuda")
    x = sample(512, np.int32)

    def run(x, start):
        return gl.inline_asm(running_sums, ("=&r", "=r", "r", "r"), [x, start], [x.type, gl.int32], is_pure=True)

    check(device, run, [x, np.int32(5)], [x.reshape(-1, 4).cumsum(1, np.int32).ravel() + 5, np.int32(10)], RUNS)


def test_repeated_registers_are_operands_and_narrow_elements_are_not_packed(device):
    needs(device, "cuda")
    x = sample(2, np.float16)
    text = "mov.b16 $0, $7; mov.b16 $1, $6; mov.b16 $2, $5; mov.b16 $3, $4;"
    check(device, lambda x: gl.inline_asm(text, ",".join(["=&h"] * 4 + ["h"] * 4), [x], x.type), [x], x[::-1], RUNS)


def test_a_view_is_an_address_and_gets_its_barriers(device):
    needs(device, "cuda")
    x = sample(512, np.int32)

    def run(x):
        upper_half = gl.allocate_shared_memory(gl.int32, [512], SHARED, x).slice(256, 256)
        gl.inline_asm("")
        return gl.inline_asm("ld.shared.b32 $0, [$1 + 12];", "=r,r", [upper_half], gl.int32)

    check(device, run, [x], x[259], RUNS)


def test_it_assembles_for_amd():
    @gluon.jit
    def kernel(pointer):
        at = gl.arange(0, 512, gl.BlockedLayout([2], [64], [4], [0]))
        gl.store(pointer + at, gl.inline_asm("v_add_u32 $0, $2, $3\nv_mov_b32 $1, $2", ("=&v", "v"), [at], at.type))

    assert "v_add_u32" in kernel.warmup(gl.int32, target="gfx942").asm["amdgcn"]


MISTAKES = {
    "give each tensor a layout": lambda p: gl.inline_asm("", "r", [gl.arange(0, 128)]),
    "do not fit 2 results and arguments": lambda p: gl.inline_asm("", ["l"], [p], gl.int32),
    "pure assembly cannot take a view": lambda p: gl.inline_asm(
        "", "r", [gl.allocate_shared_memory(gl.int32, [4], SHARED)], is_pure=True
    ),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes(words):
    with pytest.raises(gluon.CompilationError, match=words):
        trace(MISTAKES[words])
