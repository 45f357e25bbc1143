"""`atomic_load`, `atomic_store`, the timeout of `atomic_poll`, and cache policies."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import ampere, hopper
from tests.language.support import blocked, sample, trace
from tests.support import reported


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, ml_dtypes.bfloat16, np.float32, np.uint64])
def test_loads_and_stores_of_every_width_obey_their_masks(device, dtype):
    @gluon.jit
    def kernel(x, out, layout: gl.constexpr):
        at = gl.arange(0, 64, layout)  # Several warps hold each element.
        gl.atomic_store(out + at, gl.atomic_load(x + at, at < 40, "relaxed", "cta"), at < 50, scope="sys")
        (out + 63).atomic_store((x + 1).atomic_load())

    x, out = sample(64, dtype, 1, 100), device.put(np.ones(64, dtype))
    kernel[(1,)](device.put(x), out, blocked(device, 1))
    assert device.get(out).tolist() == [*x[:40], *[0] * 10, *[1] * 13, x[1]]


@gluon.jit
def hand_over(data, flag, out, layout: gl.constexpr, RELEASE: gl.constexpr, ACQUIRE: gl.constexpr, TIMED: gl.constexpr):
    at = gl.arange(0, 512, layout)
    if gl.program_id(0) == 1:
        gl.store(data + at, at)
        gl.atomic_store(flag, 7, sem=RELEASE)
    else:
        if TIMED:
            while not gl.atomic_poll(flag, 7, ACQUIRE, timeout_ns=1000):
                pass
        else:
            while gl.atomic_load(flag, sem=ACQUIRE) != 7:
                pass
        gl.store(out + at, gl.load(data + 511 - at))


@pytest.mark.parametrize("timed", [False, True])
def test_a_flag_hands_over_what_the_whole_cta_wrote(device, timed):
    data, flag, out = (device.put(np.zeros(size, np.int32)) for size in (512, 1, 512))
    hand_over[(2,)](data, flag, out, blocked(device, 1), None, None, timed)
    assert device.get(out).tolist() == list(range(511, -1, -1))


@pytest.mark.parametrize(("release", "acquire"), [("relaxed", None), (None, "relaxed")])
def test_the_simulator_reports_a_relaxed_hand_over(release, acquire):
    data, flag, out = (np.zeros(size, np.int32) for size in (512, 1, 512))
    with reported("race", "data +"):
        hand_over[(2,)](data, flag, out, None, release, acquire, False)


def test_a_poll_says_what_it_saw_in_time(device):
    @gluon.jit
    def kernel(flags, out, timeout, layout: gl.constexpr):
        at = gl.arange(0, 8, layout)
        gl.store(out + at, gl.atomic_poll(flags + at, 1, timeout_ns=timeout))
        gl.store(out + 8, gl.atomic_poll(flags + 1, 1, timeout_ns=0))
        gl.store(out + 9, gl.atomic_poll(flags, 1, timeout_ns=0))
        gl.store(out + 10, gl.atomic_poll(flags + 1, 1))

    flags, out = np.arange(8, dtype=np.int16) % 2, device.put(np.full(11, 5, np.int32))
    kernel[(1,)](device.put(flags), out, 5_000_000, blocked(device, 1))
    assert device.get(out).tolist() == [*flags, 1, 0, 1]


QUARTER = ampere.FractionalEvictionPolicy("evict_last", 0.25, "evict_first")


@gluon.jit
def copy(x, out, LOAD: gl.constexpr, STORE: gl.constexpr):
    at = gl.arange(0, 512)
    gl.store(out + at, gl.load(x + at, cache_policy=LOAD), cache_policy=STORE)


def test_cache_policies_reach_the_ptx_and_change_no_value(device):
    load = hopper.CachePolicy(l1="no_allocate", l2=QUARTER, l2_prefetch_size=256)
    store = ampere.CachePolicy("cg", l2="evict_first")
    x, out = sample(512, np.float32), device.put(np.zeros(512, np.float32))
    copy[(1,)](device.put(x), out, load, store)
    np.testing.assert_array_equal(device.get(out), x)
    ptx = copy.warmup(gl.float32, gl.float32, load, store, target="sm_80").asm["ptx"]
    assert "ld.global.L1::no_allocate.L2::cache_hint.L2::256B" in ptx and "st.global.cg.L2::cache_hint" in ptx
    assert "createpolicy.fractional.L2::evict_last.L2::evict_first.b64" in ptx and ", 0.25" in ptx


MISTAKES = {
    "the sem of a load": lambda p: gl.atomic_load(p, sem="release"),
    "the sem of a store": lambda p: gl.atomic_store(p, 1, sem="acq_rel"),
    "not both": lambda p: gl.load(p, cache_policy=ampere.CachePolicy(".cg", l1="evict_last")),
    "l2_prefetch_size": lambda p: gl.load(p, cache_policy=ampere.CachePolicy(l2_prefetch_size=32)),
    "a store cannot take": lambda p: gl.store(p, 1, cache_policy=ampere.CachePolicy(l2_prefetch_size=64)),
    "the fraction 1.5": lambda p: gl.load(
        p, cache_policy=ampere.CachePolicy(l2=ampere.FractionalEvictionPolicy("evict_last", 1.5))
    ),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes(words):
    with pytest.raises(gluon.CompilationError, match=words):
        trace(MISTAKES[words])
