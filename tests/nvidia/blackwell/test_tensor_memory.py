"""Allocations of tensor memory, their views, and loads and stores in every layout that reaches them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell as bw
from gluonlite.layouts import strategies
from tests.support import integers, offsets, reported

ROWS = gl.BlockedLayout([1, 1], [32, 1], [4, 1], [0, 1])


def plain(columns, rows=128, stride=1):
    return bw.TensorMemoryLayout((rows, columns), stride)


def added(compiled, what):
    """Returns the lines of the report that list what the compiler added of this kind."""
    return [line for line in compiled.report().partition("Added by")[2].splitlines() if f"  {what}  " in line]


@gluon.jit
def through(source, out, shape: gl.constexpr, layout: gl.constexpr, first: gl.constexpr, second: gl.constexpr):
    value = gl.load(source + offsets(shape, first))
    tile = bw.allocate_tensor_memory(value.dtype, shape, layout, value)
    gl.store(out + offsets(shape, second), tile.load(second))


def check_round_trip(device, shape, size, layout, first, second):
    x = np.random.default_rng(0).integers(0, 256, (shape[0], shape[1] * size), np.uint8).view(f"i{size}")
    out, warps = device.put(np.zeros_like(x)), first.to_linear(shape).size("warp")
    through[(1,)](device.put(x), out, shape, layout, first, second, num_warps=warps)
    np.testing.assert_array_equal(device.get(out), x)


@pytest.mark.parametrize("examples", [8, pytest.param(120, marks=pytest.mark.long)])
def test_what_one_layout_stores_another_loads(device, examples):
    @settings(max_examples=examples)
    @given(st.data(), strategies.tensor_memory_tiles(max_columns=32), st.sampled_from([4, 8]))
    def check(data, tile, num_warps):
        registers = strategies.tensor_memory_register_layouts(*tile, num_warps=num_warps)
        layout, shape, size = tile
        check_round_trip(device, shape, size, layout, data.draw(registers), data.draw(registers))

    check()


def test_named_layouts_that_the_instructions_reach_are_taken(device):
    like_wgmma = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 16, 16])
    by_halves = gl.BlockedLayout([1, 4], [16, 2], [4, 1], [0, 1])
    check_round_trip(device, (64, 16), 4, plain(16, rows=64), like_wgmma, by_halves)
    check_round_trip(device, (128, 24), 2, plain(24, stride=2), ROWS, ROWS)


def test_a_layout_out_of_reach_is_refused_with_one_to_use(device):
    across = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    with reported(gluon.CompilationError, "tile.load", "no instruction can load `tile`", "`tile.get_reg_layout()`"):
        check_round_trip(device, (128, 32), 4, plain(32), ROWS, across)
    # Each warp would fill a part of its own copy of the scales.
    by_warps = gl.BlockedLayout([1, 4], [32, 1], [4, 1], [0, 1])
    with reported(gluon.CompilationError, "allocate_tensor", "no instruction can store"):
        check_round_trip(device, (128, 4), 1, bw.TensorMemoryScalesLayout(), by_warps, by_warps)


@gluon.jit
def views(source, out, steps):
    """Keeps float16 halves of the first columns in the last ones, in stages that a loop and a branch hand on."""
    stages = bw.allocate_tensor_memory(gl.float32, [3, 128, 16], plain(16))
    x = gl.load(source + offsets([128, 16], None))
    current = stages.index(0)
    current.store(x)
    for step in range(steps):
        following = stages.index(1) if step == 0 else stages.index(2 - step % 2 * 2)
        following.store(current.load() + 1)
        following.store(x * 0, pred=step > steps)
        current = following
    halves = current.slice(12, 4)._reinterpret(gl.float16, [128, 8], plain(8))
    halves.store(current.slice(3, 8).load(ROWS).to(gl.float16))
    gl.static_assert(current.slice(3, 8).layout == plain(8))
    gl.store(out + offsets([128, 8], None), halves.load(gl.AutoLayout()))


def test_views_follow_loops_and_branches(device):
    x, out = integers(128, 16, dtype=np.float32), device.put(np.zeros((128, 8), np.float32))
    compiled = views[(1,)](device.put(x), out, 3)
    np.testing.assert_array_equal(device.get(out), x[:, 3:11] + 3)
    assert not [line for line in added(compiled, "barrier") if "tensor memory" in line]


@gluon.jit
def one_after_another(out, columns: gl.constexpr, together: gl.constexpr):
    first = bw.allocate_tensor_memory(gl.float32, [128, columns], plain(columns)).slice(0, 1)
    first.store(gl.full([128, 1], 3.0, gl.float32, ROWS))
    kept = first.load(ROWS)
    second = bw.allocate_tensor_memory(gl.float32, [128, columns], plain(columns)).slice(0, 1)
    second.store(kept + 1)
    gl.store(out + offsets([128, 1], ROWS), second.load(ROWS) + (first.load(ROWS) if together else kept))


@pytest.mark.parametrize(("columns", "together", "taken"), [(512, False, 512), (40, True, 128), (8, True, 32)])
def test_buffers_share_columns_unless_they_are_live_together(device, columns, together, taken):
    out = device.put(np.zeros(128, np.float32))
    compiled = one_after_another[(1,)](out, columns, together)
    np.testing.assert_array_equal(device.get(out), 7)
    assert f"Tensor memory: {taken} of 512 columns" in compiled.report()
    assert compiled.asm["ptx"].count("tcgen05.alloc") == compiled.asm["ptx"].count("tcgen05.dealloc") == 1


def test_too_many_columns_are_refused():
    with reported(gluon.OutOfResources, "allocate_tensor", "has 512 columns", "would end at column 576"):
        one_after_another.warmup(gl.float32, 288, True, grid=(1,))


@gluon.jit
def extremes(source, out, rows: gl.constexpr, is_max: gl.constexpr, magnitude: gl.constexpr):
    tile = bw.allocate_tensor_memory(source.dtype.element_ty, [rows, 32], plain(32, min(rows, 128)))
    tile.store(gl.load(source + offsets([rows, 32], tile.get_reg_layout())))
    loaded, extreme = tile.load_max(abs=magnitude) if is_max else tile.load_min(abs=magnitude)
    gl.store(out + offsets([rows, 32], loaded.type.layout), loaded - extreme[:, None])


@pytest.mark.parametrize(
    ("dtype", "rows", "num_warps", "is_max", "magnitude"),
    [(np.float32, 128, 4, True, True), (np.int32, 64, 8, False, False), (np.uint32, 256, 4, True, False)],
)
def test_a_load_can_reduce_its_rows(dtype, rows, num_warps, is_max, magnitude):
    x = np.random.default_rng(0).integers(-999, 999, (rows, 32)).astype(dtype)
    out = np.zeros_like(x)
    extremes[(1,)](x, out, rows, is_max, magnitude, num_warps=num_warps, target="sm_103a")
    np.testing.assert_array_equal(out, x - (np.max if is_max else np.min)(abs(x) if magnitude else x, 1, keepdims=True))
    with reported(gluon.UnsupportedError, "tile.load_max", f": load_{'max' if is_max else 'min'} is not supported"):
        extremes[(1,)](x, out, rows, is_max, magnitude, num_warps=num_warps, target="sm_100a")


@gluon.jit
def calling(body: gl.constexpr):
    body(bw.allocate_tensor_memory(gl.float16, [128, 16], plain(16)))


MISTAKES = {
    "has no stages to index": lambda tile: tile.index(0),
    "cannot start at 3": lambda tile: tile.slice(3, 4),
    "indices 12 to 19 are outside": lambda tile: tile.slice(12, 8),
    "would overwrite its neighbours": lambda tile: tile.slice(0, 1).store(gl.zeros([128, 1], gl.float16, ROWS)),
    "takes 16 columns, and the allocation has 8": lambda tile: tile.reinterpret(gl.float32),
    "cannot hold elements of 4 bytes": lambda tile: tile.reinterpret(gl.float32, [128, 2], plain(2, stride=2)),
    "the tensor does not match": lambda tile: tile.store(gl.zeros([128, 16], gl.float32, ROWS)),
    "must be a TensorMemoryLayout": lambda tile: bw.allocate_tensor_memory(gl.float32, [128, 16], ROWS),
    "the slice starts in row 16": lambda tile: (
        tile.reinterpret(shape=[64, 16], layout=plain(8, rows=64)).slice(8, 8).reinterpret(None, [128, 8], plain(8))
    ),
    "2 warps cannot load or store": lambda tile: tile.get_reg_layout(2),
}


@pytest.mark.parametrize("phrase", MISTAKES)
def test_mistakes_are_named(phrase):
    with pytest.raises(gluon.CompilationError, match=phrase):
        calling.warmup(MISTAKES[phrase], grid=(1,))


def test_a_type_gives_register_layouts_on_the_host():
    def view(width, layout):
        return bw.tensor_memory_descriptor_type(gl.float32, [128, width], layout, [128, 32])

    folded = bw.TensorMemoryLayout((64, 32), 1, [[1, 0]], two_ctas=True)
    assert view(32, folded).get_reg_layout(4).warp_bases == [[32, 0], [0, 16]]
    assert view(32, folded) != gl.shared_memory_descriptor_type(gl.float32, [128, 32], folded, [128, 32])
    with pytest.raises(gluon.LayoutError, match="only two warps of each four can reach the slice"):
        view(16, folded).get_reg_layout(4)
    with pytest.raises(gluon.CompilationError, match="outside a kernel, `get_reg_layout` needs `num_warps`"):
        view(32, plain(32)).get_reg_layout()


@pytest.mark.parametrize("target", ["sm_90a", "sm_120a"])
def test_other_chips_refuse_tensor_memory(target):
    with reported(gluon.UnsupportedError, "allocate_tensor", target, "tcgen05"):
        calling.warmup(lambda tile: None, grid=(1,), target=target)


@gluon.jit
def doubled_in_own_tile(source, out, columns: gl.constexpr):
    tile = bw.allocate_tensor_memory(gl.float32, [128, columns], plain(columns)).slice(0, 2)
    tile.store(gl.load(source + offsets([128, 2], tile.type.get_reg_layout())))
    gl.store(out + offsets([128, 2], None), 2 * tile.load())


@gluon.jit
def in_two_partitions(source, out, columns: gl.constexpr):
    work: gl.constexpr = doubled_in_own_tile
    gl.warp_specialize([(work, (source, out, columns)), (work, (source + 256, out + 256, columns))], [8])


def test_partitions_allocate_side_by_side(device):
    x, out = integers(512, dtype=np.float32), device.put(np.zeros(512, np.float32))
    in_two_partitions[(1,)](device.put(x), out, 256)
    np.testing.assert_array_equal(device.get(out), 2 * x)
    with reported(gluon.OutOfResources, "allocate_tensor", "out of tensor memory"):
        in_two_partitions[(1,)](device.put(x), out, 512)
