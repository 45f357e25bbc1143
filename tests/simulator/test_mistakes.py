"""Everyday mistakes, each one change to a correct kernel. The numbers are those of the survey of Gluon 3.6."""

import numpy as np
import pytest

import gluonlite as gluon
from tests.simulator.variants import SAMPLES, variant
from tests.support import reported

REFUSED = gluon.CompilationError
BLOCKED = "gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0])"
MMA = "gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, 64, 16])"
RIGHT = "gl.float16, b.block_shape, b.layout"
BUFFER = "source.block_shape, source.layout"
WAIT = "        total = hopper.warpgroup_mma_wait(0, [total])\n"
LANES = "[[0, 2], [0, 4], [0, 8], [0, 16], [0, 32]]"
NOT_ONTO = f"gl.DistributedLinearLayout([[0, 1]] * 5, {LANES}, [[1, 0], [2, 0]], [], [64, 64])"

# number: the sample and its changes, then the error, its line, and what it says
MISTAKES = {
    1: (("elementwise", "num_warps=4", "num_warps=8"), (REFUSED, "gl.arange", "4 warps", "8")),
    2: (("elementwise", "[2, 16]", "[2, 8]"), (REFUSED, "gl.arange", "16", "32")),
    3: (("elementwise", "stage.load(other)", "stage.load(layout)"), (REFUSED, "total + ", "layout")),
    4: (("elementwise", "rows = gl.arange(0, 64", "rows = gl.arange(0, 60"), (REFUSED, "gl.arange", "60", "64")),
    5: (("elementwise", "[4, 1], [1, 0]", "[4, 1], [1, 1]"), (REFUSED, "BlockedLayout", "order")),
    6: (("elementwise", "([1, 4], [2", "([1, 3], [2"), (REFUSED, "BlockedLayout", "size_per_thread")),
    7: (("elementwise", "[2, 64, 64]", "[16, 64, 64]"), (gluon.OutOfResources, "allocate_shared_memory", "ring")),
    8: (
        ("elementwise", "total + stage.load(other)", "stage.load(layout)"),
        (REFUSED, "total", "in the loop", "convert_layout"),
    ),
    9: (("elementwise", "index(step % 2)", "index(2)"), (REFUSED, "index(2)", "2")),
    10: (("elementwise", "64, gl.SliceLayout(1,", "64, gl.SliceLayout(0,"), (REFUSED, "rows[:, None]", "SliceLayout")),
    12: (("elementwise", "(4, 1, 8,", "(4, 0, 8,"), (REFUSED, "SwizzledSharedLayout", "per_phase")),
    13: (("elementwise", BLOCKED, NOT_ONTO), (REFUSED, "DistributedLinearLayout")),
    14: (
        (
            "tma_mma",
            "warpgroup_mma(left, right,",
            "warpgroup_mma(left, right._reinterpret(gl.float16, [64, 64], gl.SwizzledSharedLayout(2, 1, 4, [1, 0])),",
        ),
        (REFUSED, "warpgroup_mma(", "NVMMASharedLayout"),
    ),
    15: (("tma_mma", "[16, 64, 16]", "[16, 64, 8]"), (REFUSED, "warpgroup_mma(", "16")),
    16: (("tma_mma", "[16, 64, 16]", "[16, 128, 16]"), (REFUSED, "warpgroup_mma(", "128", "64")),
    17: (("tma_mma", "[16, 64, 16]", "[16, 48, 16]"), (REFUSED, "warpgroup_mma(", "48")),
    18: (("tma_mma", "[gl.num_warps(), 1]", "[2, 2]"), (REFUSED, "warpgroup_mma(", "along M")),
    19: (("tma_mma", MMA, BLOCKED), (REFUSED, "warpgroup_mma(", "accumulator", "NVMMADistributedLayout")),
    21: (("tma_copy", "[64, 32], layout", "[64, 8], layout"), (gluon.Error, "kernel[", "128", "32")),
    22: (("tma_copy", "[tile * 64, 0]", "[tile * 64, 3]"), (REFUSED, "async_load", "16")),
    23: (("tma_copy", BUFFER, "[32, 32], source.layout"), (REFUSED, "async_load", "32", "64")),
    24: (
        ("tma_copy", BUFFER, "source.block_shape, gl.NVMMASharedLayout(64, 32)"),
        (REFUSED, "async_load", "64", "128"),
    ),
    25: (("specialised", "[80, 40]", "[256, 256]"), (gluon.OutOfResources, "warp_specialize", "256 + 256")),
    26: (
        ("specialised", "[80, 40]", "[232, 232]", "out, length)\n    return", "out, length, maxnreg=128)\n    return"),
        (gluon.OutOfResources, "warp_specialize", "232", "128"),
    ),
    28: (("tma_mma", "step & 1", "0"), ("deadlock", "mbarrier.wait", "`ready`", "phase 2", "flip its parity")),
    29: (
        ("tma_copy", "source.block_type.nbytes", "2 * source.block_type.nbytes"),
        (REFUSED, "mbarrier.expect", "8192", "16384"),
    ),
    30: (
        ("tma_mma", "    hopper.fence_async_shared()\n", ""),
        ("missing-fence", "tma.async_store", "staging.store(", "`staging`", "fence_async_shared()"),
    ),
    31: (("tma_mma", WAIT, "        total = total * 2\n" + WAIT), (REFUSED, "total * 2", "warpgroup_mma_wait")),
    32: (
        ("tma_mma", "mma_wait(0,", "mma_wait(1,", "steps=3", "steps=1"),
        ("race", "total.to(", "in flight", "hopper.warpgroup_mma(", "warpgroup_mma_wait"),
    ),
    33: (
        ("specialised", "init(empty.index(stage), 2)", "init(empty.index(stage), 3)"),
        ("deadlock", "mbarrier.wait(empty", "`empty[0]`", "2 of 3 arrivals", "`produce`", "`consume`"),
    ),
    34: (("tma_copy", "    mbarrier.init(ready, 1)\n", ""), ("uninitialized", "mbarrier.expect", "`ready`", "init")),
    35: (("tma_mma", "    tma.store_wait(0)\n", ""), ("race", "tma.async_store", "exit", "store_wait")),
    40: (("elementwise", "stage.store(", "stage.slice(64, 64).store("), (REFUSED, ".slice(", "64")),
}

HARMLESS = {
    11: ("tma_copy", "64", "96"),
    20: ("tma_copy", "64", "512"),
    27: ("specialised", "[80, 40]", "[230, 40]"),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_samples_are_right(name):
    np.testing.assert_array_equal(*variant(name).run())


@pytest.mark.parametrize("number", MISTAKES)
def test_a_mistake_is_reported_at_its_line(number):
    changes, report = MISTAKES[number]
    with reported(*report):
        variant(*changes).run()


@pytest.mark.parametrize("number", HARMLESS)
def test_what_only_looks_like_a_mistake_works(number):
    np.testing.assert_array_equal(*variant(*HARMLESS[number]).run())
