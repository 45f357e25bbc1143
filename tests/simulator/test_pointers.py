"""Pointers are addresses, as on a card, and an access must still stay inside the array that its pointer came from."""

import gc

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.amd import cdna3, cdna4
from tests.support import reported

LINE = gl.BlockedLayout([1], [32], [4], [0])
WAVE = gl.BlockedLayout([1], [64], [1], [0])
INTEGERS = gl.pointer_type(gl.int32)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_pointers_compare_and_subtract_as_addresses(target):
    @gluon.jit
    def kernel(a, b, same, out):
        gl.store(out, a.to(gl.int64))
        gl.store(out + 1, b.to(gl.int64) - a.to(gl.int64))
        gl.store(out + 2, a == same)
        gl.store(out + 3, a + 4 == b)
        gl.store(out + 4, b.to(gl.int64) < (a + 5).to(gl.int64))

    a, out = np.zeros(64, np.int32), np.zeros(5, np.int64)
    kernel[(1,)](a, a[4:], a.reshape(8, 8), out, target=target)
    assert out.tolist() == [a.ctypes.data, 16, 1, 1, 1]


def test_adding_the_distance_to_another_argument_reaches_it():
    @gluon.jit
    def kernel(a, b):
        gl.store(a + (b.to(gl.int64) - a.to(gl.int64)) // 4, 7)

    kernel[(1,)](np.zeros(4, np.int32), b := np.zeros(4, np.int32))
    assert b[0] == 7


@gluon.jit
def note_address(table, array):
    gl.store(table, array.to(gl.int64))


@gluon.jit
def follow(table, out, index, unused):
    gl.store(out, gl.load(gl.load(table).to(INTEGERS) + index))


@pytest.mark.parametrize("passed_again", [True, False])
def test_a_stored_pointer_works_in_a_later_launch(passed_again):
    array, table, out = np.arange(8, dtype=np.int32), np.zeros(1, np.int64), np.zeros(1, np.int32)
    note_address[(1,)](table, array[2:])
    follow[(1,)](table, out, 5, array if passed_again else None)
    assert out[0] == 7
    with reported("out-of-bounds", "gl.load", "every argument"):
        follow[(1,)](table, out, 6, array if passed_again else None)


def test_a_stored_pointer_to_an_array_that_was_freed_is_out_of_bounds():
    table, out = np.zeros(1, np.int64), np.zeros(1, np.int32)
    note_address[(1,)](table, np.zeros(4096, np.int32))
    gc.collect()
    with reported("out-of-bounds", "gl.load", "every argument"):
        follow[(1,)](table, out, 0, None)


def test_an_array_that_was_found_shares_its_history_with_the_argument_that_overlaps_it():
    @gluon.jit
    def kernel(table, middle, races: gl.constexpr):
        offsets = gl.arange(0, 128, LINE)
        if gl.program_id(0) == 0:
            gl.store(middle, -1)
        else:
            gl.store(gl.load(table).to(INTEGERS) + offsets, offsets, (offsets != 50) | races)

    array, table = np.zeros(128, np.int32), np.zeros(1, np.int64)
    note_address[(1,)](table, array)
    kernel[(2,)](table, array[50:60], False)
    np.testing.assert_array_equal(array, np.where(np.arange(128) == 50, -1, np.arange(128)))
    with reported("race", "gl.load(table)", "`middle[0]`"):
        kernel[(2,)](table, array[50:60], True)


@gluon.jit
def overrun(pointer):
    gl.store(pointer + 256, 1)


@gluon.jit
def rest():
    pass


@pytest.mark.parametrize("way", ["a loop", "a choice", "an integer", "a conversion", "a partition"])
def test_a_pointer_keeps_to_its_array_through(way):
    @gluon.jit
    def kernel(before, x, after, count, way: gl.constexpr):
        pointer = x
        for _ in range(count):
            pointer += 1
        if way == "a choice":
            pointer = gl.where(count > 0, pointer, before)
        elif way == "an integer":
            pointer = (pointer.to(gl.int64) + 4).to(INTEGERS)
        elif way == "a conversion":
            pointer = gl.convert_layout(pointer + gl.arange(0, 128, LINE), gl.BlockedLayout([4], [32], [4], [0]))
        if way == "a partition":
            gl.warp_specialize([(rest, ()), (overrun, (pointer,))], [1], [40])
        else:
            overrun(pointer)

    whole = np.zeros(1024, np.int32)
    with reported("out-of-bounds", "gl.store", "outside `x`"):
        kernel[(1,)](whole[:256], whole[256:512], whole[512:], 2, way)


def test_live_tensors_are_searched_for_only_when_an_access_needs_one(monkeypatch):
    torch = pytest.importorskip("torch")
    searches, get_objects = [], gc.get_objects
    monkeypatch.setattr(gc, "get_objects", lambda: searches.append(1) or get_objects())
    array, out = np.arange(8, dtype=np.int32), np.zeros(1, np.int32)
    follow[(3,)](np.array([array.ctypes.data, 1 << 40]), out, 3, array)
    follow[(3,)](np.array([array.ctypes.data - (1 << 40)]), out, 1 << 38, array)
    assert not searches
    tensor = torch.arange(8, dtype=torch.int32)
    follow[(3,)](np.array([tensor.data_ptr()]), out, 6, None)
    assert out[0] == 6 and len(searches) == 1


@gluon.jit
def through_a_buffer(x, out, start, masked: gl.constexpr, how: gl.constexpr):
    at = gl.arange(0, 64, WAVE)
    offsets, mask = start + at * 0, (at < 0) if masked else None
    if how == "load":
        gl.store(out + at, cdna3.buffer_load(x + 4, offsets, mask))
    elif how == "store":
        cdna3.buffer_store(at * 0, x + 4, offsets, mask)
    elif how == "atomic":
        cdna3.buffer_atomic_add(x + 4, offsets, at, mask)
    else:
        tile = gl.allocate_shared_memory(gl.int32, [64], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        cdna4.async_copy.buffer_load_to_shared(tile, x + 4, offsets, mask)
        cdna4.async_copy.commit_group()
        cdna4.async_copy.wait_group(0)


@pytest.mark.parametrize("how", ["load", "store", "atomic", "copy"])
@pytest.mark.parametrize("start", [64, -2, 2**29, 2**29 + 3, 2**30 + 3])  # The last wraps round into range.
def test_a_buffer_access_out_of_range_is_reported_unless_it_is_masked(start, how):
    x, out = np.ones((2, 64), np.int32)
    through_a_buffer[(1,)](x, out, start, True, how, num_warps=1, target="gfx950")
    assert x.all() and out.any() == (how != "load")
    with reported("out-of-bounds", "buffer_", "`x + 68`" if start == 64 else f"{4 * start:,} bytes"):
        through_a_buffer[(1,)](x, out, start, False, how, num_warps=1, target="gfx950")
