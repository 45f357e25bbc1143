"""What the author states keeps its force, and the report says what the compiler did with the rest."""

import re

import numpy as np
import pytest

import gluonlite as gluon
from benchmarks import plain_triton_kernels
from gluonlite import language as gl
from tests.auto_layouts.ordinary import LAUNCHES
from tests.auto_layouts.varied import tile_at
from tests.support import integers, needs, reported

NARROW, WIDE = gl.BlockedLayout([1], [32], [4], [0]), gl.BlockedLayout([4], [32], [4], [0])
ROWS = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
MMA = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])


def compiled(kernel, *arguments, **options):
    return kernel.warmup(*arguments, grid=(1,), **{"target": "sm_90a"} | options)


def entries(kernel, name):
    return [entry for entry in kernel.layouts.tensors if entry.name == name]


def test_an_open_value_that_meets_two_stated_layouts_is_recomputed_or_converted():
    @gluon.jit
    def kernel(x, out):
        at = gl.arange(0, 1024)
        loaded = gl.load(x + gl.arange(0, 1024))
        gl.store(out + gl.arange(0, 1024, NARROW), loaded + at)
        gl.store(out + 1024 + gl.arange(0, 1024, WIDE), loaded - at)

    x, out = integers(1024, dtype=np.int32), np.zeros((2, 1024), np.int32)
    result = kernel[(1,)](x, out, target="sm_90a")
    np.testing.assert_array_equal(out, [x + np.arange(1024), x - np.arange(1024)])
    assert {entry.layout for entry in entries(result, "at")} == {NARROW, WIDE}
    (conversion,) = result.layouts.conversions
    assert (conversion.expression, conversion.layout, conversion.used_at - conversion.line) == ("loaded", WIDE, 2)
    assert f"through {result.metadata.shared} bytes of shared memory" in conversion.cost


def test_no_conversion_goes_between_stated_layouts_however_far_apart():
    @gluon.jit
    def kernel(x, count):
        total = gl.zeros([1024], gl.int32)
        for _ in range(count):
            total += gl.load(x + gl.arange(0, 1024, NARROW))
        gl.store(x + gl.arange(0, 1024, WIDE), total * 2)

    with reported(gluon.CompilationError, "total * 2", "different layouts", "convert_layout"):
        compiled(kernel, gl.int32, 3)


def test_a_stated_layout_reaches_an_open_store_even_if_that_is_slow():
    @gluon.jit
    def kernel(a, c):
        tile = gl.load(tile_at(a, 64, 64))
        total = gl.dot(tile, tile, gl.zeros([64, 64], gl.float32, MMA))
        gl.store(tile_at(c, 64, 64), total)

    result = compiled(kernel, gl.float16, gl.float16)
    assert [(entry.layout, entry.chosen_by) for entry in entries(result, "total")] == [(MMA, "author")]
    assert [(entry.layout.size_per_thread, entry.chosen_by) for entry in entries(result, "tile")] == [
        ([1, 8], "compiler")
    ]
    assert all(entry.is_for_dot for entry in result.layouts.conversions) and "mma.sync" in result.asm["ptx"]


def test_a_dot_keeps_the_tensor_cores_when_its_result_meets_a_stated_layout():
    @gluon.jit
    def kernel(a, c, count):
        tile, total = gl.load(tile_at(a, 64, 64)), gl.zeros([64, 64], gl.float32)
        for _ in range(count):
            total += gl.dot(tile, tile)
        gl.store(gl.set_auto_layout(tile_at(c, 64, 64), ROWS), total)

    text = compiled(kernel, gl.float16, gl.float32, 3).asm["mlir"]
    before, loop, after = re.split(r"scf\.for|scf\.yield", text)
    assert "gl.shared_store" in before and "gl.shared_store" not in loop  # The operands do not change.
    assert "gl.wgmma" in loop and "arith.addf" not in loop and "gl.convert_layout" in after


def test_an_open_load_takes_the_layout_that_a_trivial_conversion_asserts():
    @gluon.jit
    def kernel(x, out):
        at = gl.arange(0, 1024)
        loaded = gl.load(x + at)
        gl.store(gl.set_auto_layout(out + at, NARROW), gl.convert_layout(loaded, NARROW, assert_trivial=True))

    assert [entry.layout for entry in entries(compiled(kernel, gl.int32, gl.int32), "loaded")] == [NARROW]


def test_unpacked_halves_follow_their_load_into_a_product():
    @gluon.jit
    def kernel(a, packed, c):
        by_column = gl.load(tile_at(packed, 64, 64)).T
        b = gl.join(by_column & 15, by_column >> 4).permute(0, 2, 1).reshape(128, 64).to(gl.float16)
        gl.store(tile_at(c, 64, 64), gl.dot(gl.load(tile_at(a, 64, 128)), b))

    report = compiled(kernel, gl.float16, gl.uint8, gl.float32).layouts
    assert [entry.is_for_dot for entry in report.conversions] == [True, True]


def test_a_dot_that_misses_the_tensor_cores_warns_from_the_disk_cache_too():
    def kernel(a, c):
        tile = gl.load(tile_at(a, 16, 16))
        gl.store(tile_at(c, 16, 16), gl.dot(tile, tile, gl.zeros([16, 16], gl.float32, ROWS)))

    reports = []
    for _ in range(2):
        with pytest.warns(gluon.PerformanceWarning, match="misses the tensor cores.*accumulator") as caught:
            reports.append(compiled(gluon.jit(kernel), gl.float16, gl.float32).layouts)
        assert (caught[0].filename, caught[0].lineno) == (__file__, kernel.__code__.co_firstlineno + 2)
    assert reports[0] == reports[1] and reports[0].tensors


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_the_printed_layouts_are_code_for_the_listed_ones(target):
    report = LAUNCHES["attention"]().compile(plain_triton_kernels.attention, target).layouts
    definitions, tensors, *_ = (section.splitlines()[1:] for section in str(report).split("\n\n"))
    names = {"gl": gl}
    exec("\n".join(map(str.strip, definitions)), names)
    for row, entry in zip(tensors, report.tensors, strict=True):
        place, name, _, code, why = re.split(r"  +", row.strip())
        assert (place, name, eval(code, names)) == (f"plain_triton_kernels.py:{entry.line}", entry.name, entry.layout)
        assert re.match(r"compiler: follows the (load|store|dot) at line \d+", why)


@gluon.jit
def wrapped(x, out, start, n):
    gl.store(out + gl.arange(0, 512), gl.load(x + 512 + (start + gl.arange(0, 512)) % n))


def test_a_remainder_keeps_loads_wide_and_the_simulator_checks_that_it_may():
    x, out = np.arange(1024, dtype=np.int32), np.zeros(512, np.int32)
    for start in (64, -64):
        result = wrapped[(1,)](x, out, start, 96, target="sm_90a")
        np.testing.assert_array_equal(out, 512 + np.fmod(start + np.arange(512), 96))
    assert "ld.global.v4" in result.asm["ptx"] and "gl.max_contiguous(" in str(result.layouts)
    with reported("assertion", "% n", "negative multiple"):
        wrapped[(1,)](x, out, -96, 96, target="sm_90a")


def test_a_remainder_that_makes_no_address_is_left_alone(device):
    @gluon.jit
    def kernel(out, start, n):
        gl.store(out + gl.arange(0, 512), (start + gl.arange(0, 512)) % n)

    out = device.put(np.zeros(512, np.int32))
    kernel[(1,)](out, -96, 96)
    np.testing.assert_array_equal(device.get(out), np.fmod(np.arange(512) - 96, 96))


@pytest.mark.parametrize("name", ["softmax", "transpose", "matmul", "attention"])
def test_a_cluster_needs_no_layouts_either(device, name):
    needs(device, "cluster")
    LAUNCHES[name]().run(getattr(plain_triton_kernels, name), device, num_ctas=2)


def test_each_partition_gets_layouts_for_its_own_warps(device):
    needs(device, "warp_specialize")

    @gluon.jit
    def square(a, c):
        tile = gl.load(tile_at(a, 64, 64))
        gl.store(tile_at(c, 64, 64), gl.dot(tile, tile.T))

    @gluon.jit
    def kernel(a, c):
        gl.warp_specialize([(square, (a, c)), (square, (a, c + 4096))], [2])

    a, c = integers(64, 64), device.put(np.zeros((2, 64, 64), np.float32))
    kernel[(1,)](device.put(a), c)
    np.testing.assert_array_equal(device.get(c), [a.astype(float) @ a.T] * 2)


@pytest.mark.parametrize("shape", [(48, 80), (3, 5), (176, 64)])
def test_extents_need_not_be_powers_of_two(device, shape):
    @gluon.jit
    def kernel(x, out, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
        tile = gl.load(tile_at(x, ROWS, COLUMNS))
        gl.store(tile_at(out, COLUMNS, ROWS), (tile - gl.max(tile, 1)[:, None]).T)

    x = integers(*shape, dtype=np.float32)
    out = device.put(np.zeros(shape[::-1], np.float32))
    kernel[(1,)](device.put(x), out, *shape)
    np.testing.assert_array_equal(device.get(out), (x - x.max(1, keepdims=True)).T)
