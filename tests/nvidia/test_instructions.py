"""Wide and packed instructions reach the PTX, and every target assembles what lowering emits."""

import re
from collections import Counter

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.selftest.statements import random_kernel
from gluonlite.selftest.trial import imported
from gluonlite.selftest.writer import Recipe

LINE = gl.BlockedLayout([16], [32], [4], [0])


def instructions(kernel, *arguments, target="sm_90a"):
    compiled = kernel.warmup(*arguments, target=target)
    assert compiled.n_spills == 0
    return Counter(re.findall(r"(?m)^\t(?:@\S+ )?([a-z][\w.:]+)", compiled.asm["ptx"]))


@gluon.jit
def each(x, out, n, fn: gl.constexpr):
    at = gl.program_id(0) * 2048 + gl.arange(0, 2048, LINE)
    gl.store(out + at, fn(gl.load(x + at, at < n)), at < n)


@gluon.jit
def same(x):
    return x


@pytest.mark.parametrize("element", [gl.int8, gl.bfloat16, gl.float32, gl.int64], ids=str)
def test_accesses_are_16_bytes_wide_unless_the_mask_cuts_them(element):
    found = instructions(each, element, element, 4096, same)
    assert found["ld.global.v4.b32"] == found["st.global.v4.b32"] == element.itemsize
    assert sum(count for name, count in found.items() if name.startswith("setp")) == 1
    assert instructions(each, element, element, 4097, same)["ld.global.v4.b32"] == 0


@gluon.jit
def hinted(x, out, n, reading: gl.constexpr, writing: gl.constexpr, eviction: gl.constexpr):
    at = gl.arange(0, 2048, LINE)
    loaded = gl.load(x + at, at < n, cache_modifier=reading, eviction_policy=eviction)
    gl.store(out + at, loaded + 1, at < n, cache_modifier=writing, eviction_policy=eviction)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("eviction", ["evict_first", "evict_last"])
@pytest.mark.parametrize("modifiers", [("", ""), (".ca", ".wb"), (".cg", ".cg"), (".cs", ".cs"), ("", ".wt")])
def test_an_eviction_policy_reaches_l2_and_yields_l1_to_a_cache_modifier(device, modifiers, eviction, target):
    found = instructions(hinted, gl.int32, gl.int32, 2000, *modifiers, eviction, target=target)
    assert found[f"createpolicy.fractional.L2::{eviction}.b64"] == 1
    for name, modifier in zip(["ld", "st"], modifiers):
        assert found[f"{name}.global{modifier or f'.L1::{eviction}'}.L2::cache_hint.v4.b32"] == 4
    x, out = np.arange(2048, dtype=np.int32), device.put(np.zeros(2048, np.int32))
    hinted[(1,)](device.put(x), out, 2000, *modifiers, eviction, target=target)
    np.testing.assert_array_equal(device.get(out), np.where(x < 2000, x + 1, 0))


@gluon.jit
def long_row(x, out, fn: gl.constexpr):
    at = gl.arange(0, 16384, gl.BlockedLayout([8], [32], [8], [0]))
    gl.store(out + at, fn(gl.load(x + at).to(gl.float32)))


@pytest.mark.parametrize("fn", [gl.sin, gl.cumsum], ids=["sin", "cumsum"])
def test_64_values_leave_registers_for_a_second_block(fn):
    assert long_row.warmup(gl.float16, gl.float16, fn, num_warps=8, target="sm_90a").n_regs <= 128


def test_a_constant_offset_goes_in_the_shared_access():
    ptx = long_row.warmup(gl.float16, gl.float16, gl.cumsum, num_warps=8, target="sm_90a").asm["ptx"]
    bases = re.findall(r"ld\.shared.*\[(%r\d+)", ptx)
    assert len(set(bases)) == 7 < len(bases)  # one for each other warp


@pytest.mark.parametrize("assumed", [False, True])
def test_an_assumption_widens_an_access_through_a_remainder(assumed):
    @gluon.jit
    def kernel(x, out, start, n):
        if assumed:
            gl.assume((start >= 0) & (start % 16 == 0))
        at = gl.arange(0, 2048, LINE)
        gl.store(out + at, gl.load(x + (start + at) % n))

    assert instructions(kernel, gl.float32, gl.float32, 3, 4096)["ld.global.v4.b32"] == 4 * assumed


@pytest.mark.parametrize(
    ("old", "new", "instruction"),
    [
        (gl.float32, gl.float16, "cvt.rn.f16x2.f32"), (gl.float32, gl.bfloat16, "cvt.rn.bf16x2.f32"),
        (gl.float32, gl.float8e4nv, "cvt.rn.satfinite.e4m3x2.f32"), (gl.float8e4nv, gl.float32, "cvt.rn.f16x2.e4m3x2"),
        (gl.float16, gl.float8e5, "cvt.rn.satfinite.e5m2x2.f16x2"), (gl.float8e5, gl.float16, "cvt.rn.f16x2.e5m2x2"),
        (gl.bfloat16, gl.float8e5, "cvt.rn.satfinite.e5m2x2.f32"),
    ],
    ids=str,
)  # fmt: skip
def test_casts_go_in_pairs(old, new, instruction):
    assert instructions(each, old, new, 4096, same, target="sm_89")[instruction] == 8


@pytest.mark.parametrize(("element", "suffix"), [(gl.float16, "f16x2"), (gl.bfloat16, "bf16x2")], ids=str)
def test_arithmetic_goes_in_pairs(element, suffix):
    @gluon.jit
    def polynomial(x):
        return gl.abs(x * x + x)

    found = instructions(each, element, element, 4096, polynomial)
    assert found[f"fma.rn.{suffix}"] == found[f"abs.{suffix}"] == 8
    assert not found["prmt.b32"]


@pytest.mark.parametrize(
    ("element", "target", "form", "count"),
    [
        (gl.float32, "sm_90a", "add.v4.f32", 4), (gl.bfloat16, "sm_90a", "add.noftz.v4.bf16x2", 2),
        (gl.float16, "sm_86", "add.noftz.f16x2", 8), (gl.float32, "sm_80", "add.f32", 16),
    ],
    ids=str,
)  # fmt: skip
def test_atomic_sums_go_in_vectors(element, target, form, count):
    @gluon.jit
    def kernel(x):
        gl.atomic_add(x + gl.arange(0, 2048, LINE), 1, sem="relaxed")

    assert instructions(kernel, element, target=target)[f"red.relaxed.gpu.global.{form}"] == count


@pytest.mark.parametrize(("axis", "shuffles", "barriers"), [(1, 2, 0), (0, 0, 1)])
def test_a_gather_within_warps_needs_no_shared_memory(axis, shuffles, barriers):
    @gluon.jit
    def kernel(x):
        LAYOUT: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
        at = (
            gl.arange(0, 8, gl.SliceLayout(1, LAYOUT))[:, None] * 32 + gl.arange(0, 32, gl.SliceLayout(0, LAYOUT))[None]
        )
        gl.store(x + at, gl.gather(gl.load(x + at), gl.load(x + 256 + at), axis))

    found = instructions(kernel, gl.int32)
    assert (found["shfl.sync.idx.b32"], found["bar.sync"]) == (shuffles, barriers)


@pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")
@pytest.mark.parametrize(("seed", "target"), list(enumerate(["sm_80", "sm_86", "sm_89", "sm_90a"] * 2)))
def test_random_kernels_assemble(seed, target):
    kernel = random_kernel(seed, Recipe(lanes=32, statements=10))
    with imported(kernel.source()) as function:
        compiled = function.warmup(**kernel.arrays(), **kernel.scalars, num_warps=kernel.num_warps, target=target)
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
