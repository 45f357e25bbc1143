"""Prints, breakpoints, assertions and the profile."""

import linecache
import sys

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from tests.simulator.variants import variant
from tests.support import reported

LINE = gl.BlockedLayout([1], [32], [4], [0])
AFTER_MMA = "    mbarrier.invalidate(ready)\n"


@pytest.mark.parametrize("seed", [None, 0])
def test_a_print_shows_whole_tensors_by_name_once_for_each_block(seed, capsys):
    @gluon.jit
    def kernel(x):
        layout: gl.constexpr = gl.BlockedLayout([1, 1], [2, 16], [2, 2], [0, 1])
        tile = gl.arange(0, 4, gl.SliceLayout(1, layout))[:, None] * -2 + gl.arange(0, 2, gl.SliceLayout(0, layout))
        scale = gl.load(x + gl.program_id(0))
        gl.device_print("{now} %s", scale, tile)

    with simulator.configure(blocks=[1], seed=seed):
        kernel[(2,)](np.array([0.5, 1.5], np.float16))
    tile = np.arange(4)[:, None] * -2 + np.arange(2)
    place, shown = capsys.readouterr().out.split(": ", 1)
    assert shown == f"block 1: {{now}} %s scale = 1.5 tile =\n{tile}\n"
    assert "gl.device_print" in linecache.getline(__file__, int(place.removeprefix(f"{__file__}:")))


def test_a_print_can_show_bits(capsys):
    @gluon.jit
    def kernel(x):
        gl.device_print("bits", gl.load(x), gl.load(x + gl.arange(0, 2, LINE)), hex=True)

    kernel[(1,)](np.array([1, -2], np.float16))
    assert capsys.readouterr().out.endswith("bits 0x3c00 [0x3c00 0xc000]\n")


def test_a_breakpoint_stops_at_the_kernels_line_with_its_variables(monkeypatch):
    frames = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: frames.append(sys._getframe(1)))
    _, expected = variant("tma_mma", AFTER_MMA, "    gl.breakpoint()\n").run()
    (frame,) = frames
    assert "gl.breakpoint()" in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    assert frame.f_locals["steps"] == 3
    np.testing.assert_array_equal(frame.f_locals["total"], expected)


def test_a_failed_assertion_gives_its_message_and_thread():
    @gluon.jit
    def kernel(on_the_host, limit):
        gl.device_assert(gl.program_id(0) * 128 + gl.arange(0, 128, LINE) < limit, "too far")

    kernel[(2,)](np.zeros(1), 256)
    with reported("assertion", "gl.device_assert", "too far", "lane 8 of warp 2 of block 1"):
        kernel[(2,)](np.zeros(1), 200)


def test_a_false_assumption_is_an_assertion():
    @gluon.jit
    def kernel(on_the_host, size):
        gl.assume(size > 4)

    kernel[(1,)](np.zeros(1), 5)
    with reported("assertion", "gl.assume", "assumption"):
        kernel[(1,)](np.zeros(1), 4)


def by_source(profile):
    return {linecache.getline(*place).strip(): counts for place, counts in profile.lines.items()}


def test_the_profile_counts_by_line():
    @gluon.jit
    def kernel(x):
        rows: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
        columns: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
        offsets = (
            gl.arange(0, 32, gl.SliceLayout(1, rows))[:, None] * 64 + gl.arange(0, 32, gl.SliceLayout(0, rows)) * 2
        )
        tile = gl.load(x + offsets)
        buffer = gl.allocate_shared_memory(gl.float32, [32, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), tile)
        turned = buffer.load(columns)
        sums = gl.sum(turned, 0)
        gl.store(x + 1 + gl.arange(0, 32, gl.SliceLayout(0, columns)) * 2, sums)

    with simulator.profile() as both:
        with simulator.profile() as profile:
            kernel[(1,)](np.ones((32, 64), np.float32))
        kernel[(1,)](np.ones((32, 64), np.float32))
    lines = by_source(profile)
    assert lines["tile = gl.load(x + offsets)"] == simulator.Counts(sectors=32 * 8)
    assert lines["turned = buffer.load(columns)"] == simulator.Counts(bank_conflicts=32 * 31, barriers=4)
    assert lines["sums = gl.sum(turned, 0)"].shuffles > 0
    assert profile.total.bank_conflicts == 32 * 31 == both.total.bank_conflicts / 2
    header, *rows, total = str(profile).splitlines()
    assert header.split()[:3] == ["line", "bank", "conflicts"] and total.split()[:2] == ["total", "992"]
    assert len(rows) == len(lines) and rows[0].startswith("test_debugging.py:")


def test_the_profile_counts_mmas_and_tma_sectors():
    with simulator.profile() as profile:
        variant("tma_mma").run()
    assert profile.total.mmas == 3 * 4 * 4
    assert profile.total.sectors == (3 + 3 + 1) * 64 * 64 * 2 // 32
