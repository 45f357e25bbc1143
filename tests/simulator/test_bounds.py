"""Out-of-bounds, misaligned and uninitialized accesses."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.simulator.variants import variant
from tests.support import reported

LINE = gl.BlockedLayout([1], [32], [4], [0])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])


@gluon.jit
def copy(source, target, start, stride, count):
    offsets = gl.arange(0, 128, LINE)
    values = gl.load(source + start + offsets * stride, offsets < count)
    gl.store(target + offsets, values, offsets < count)


def arrays(size=100):
    return np.arange(size, dtype=np.int32), np.zeros(128, np.int32)


def test_masked_elements_may_lie_outside():
    source, target = arrays()
    copy[(1,)](source, target, 0, 1, 100)
    np.testing.assert_array_equal(target, np.pad(source, (0, 28)))


@pytest.mark.parametrize(("start", "count", "element"), [(0, 101, "`source + 100`"), (-2, 5, "`source - 2`")])
def test_an_access_past_either_end_names_the_element(start, count, element):
    with reported("out-of-bounds", "gl.load", element, "shape (100,)", "block 0", "mask"):
        copy[(1,)](*arrays(), start, 1, count)


def test_running_into_a_neighbouring_argument_is_out_of_bounds():
    whole = np.zeros(256, np.int32)
    with reported("out-of-bounds", "gl.load", "`source + 128`"):
        copy[(1,)](whole[:128], whole[128:], 128, 1, 4)


def test_the_gaps_of_a_view_are_out_of_bounds():
    source, target = arrays()
    copy[(1,)](source[::2], target, 0, 2, 50)
    np.testing.assert_array_equal(target[:50], source[::2])
    with reported("out-of-bounds", "gl.load", "`source + 1`", "strides (2,)"):
        copy[(1,)](source[::2], target, 0, 1, 50)


def test_a_view_may_run_backwards():
    source, target = arrays()
    copy[(1,)](source[::-1], target, 0, -1, 100)
    np.testing.assert_array_equal(target[:100], source[::-1])


def test_an_empty_array_has_no_element():
    source, target = arrays(0)
    copy[(1,)](source, target, 0, 1, 0)
    with reported("out-of-bounds", "gl.load", "shape (0,)"):
        copy[(1,)](source, target, 0, 1, 2)


def test_a_read_only_array_can_be_read_but_not_written():
    source, target = arrays(128)
    source.flags.writeable = False
    copy[(1,)](source, target, 0, 1, 128)
    with pytest.raises(gluon.Error, match="read-only"):
        copy[(1,)](target * 0, source, 0, 1, 128)
    np.testing.assert_array_equal(source, target)


def test_bounds_are_checked_with_the_other_checks_off():
    with simulator.configure(checks=False), reported("out-of-bounds", "gl.store", "`target + 100`"):
        copy[(1,)](*arrays()[::-1], 0, 1, 128)


def test_a_pointer_from_a_table_must_lead_to_an_argument():
    @gluon.jit
    def kernel(table, out, reached):
        gl.store(out, gl.load(gl.load(table).to(gl.pointer_type(gl.int32)) + 3))

    source, out = arrays()
    kernel[(1,)](np.array([source.ctypes.data]), out, source)
    assert out[0] == 3
    with reported("out-of-bounds", "gl.load", "every argument", f"{source.ctypes.data + 12:#x}"):
        kernel[(1,)](np.array([source.ctypes.data]), out, None)


def test_a_false_promise_of_alignment_is_reported():
    @gluon.jit
    def kernel(x, start):
        offsets = gl.multiple_of(start, 4) + gl.arange(0, 512, gl.BlockedLayout([4], [32], [4], [0]))
        gl.store(x + offsets, offsets)

    with reported("misaligned", "gl.store", "16 bytes", "`x[3]`", "multiple_of"):
        kernel[(1,)](np.zeros(1024, np.int32), 3)


def test_a_run_time_index_stays_inside_its_own_buffer():
    with reported("out-of-bounds", "stage.store", "`ring`", "element 8192", "has 8192"):
        variant("elementwise", "step % 2", "step").run()


def test_a_descriptor_larger_than_its_array_is_out_of_bounds():
    x, layout = np.zeros((64, 32), np.float32), gl.NVMMASharedLayout(128, 32)
    with pytest.raises(gluon.Error, match=r"outside|more than|beyond|past"):
        large = TensorDescriptor(x, [128, 32], [32, 1], [64, 32], layout)
        variant("tma_copy").kernel[(1,)](large, TensorDescriptor.from_tensor(x.copy(), [64, 32], layout), 2, 0)


def test_a_tma_store_writes_to_the_end_of_a_rows_last_16_bytes():
    x, padded, layout = np.ones((64, 32), np.float32), np.zeros((64, 32), np.float32), gl.NVMMASharedLayout(128, 32)
    kernel, source = variant("tma_copy").kernel, TensorDescriptor.from_tensor(x, [64, 32], layout)
    kernel[(1,)](source, TensorDescriptor(padded, [64, 26], [32, 1], [64, 32], layout), 1, 0)
    np.testing.assert_array_equal(padded.any(axis=0), np.arange(32) < 28)
    with reported("out-of-bounds", "tma.async_store", "16 bytes", "pad the rows"):
        kernel[(1,)](source, TensorDescriptor.from_tensor(padded[:, :26], [64, 32], layout), 1, 0)


def test_a_tma_store_cannot_start_before_the_tensor():
    with reported("out-of-bounds", "tma.async_store", "negative"):
        variant("tma_copy").run(column=-4)


def test_a_stage_that_nothing_wrote_is_uninitialized():
    with reported("uninitialized", ".load(other)", "element 4096", "`ring`"):
        variant("elementwise", "stage.load(other)", "ring.index(1).load(other)").run()


def test_what_an_earlier_buffer_left_behind_is_uninitialized():
    @gluon.jit
    def kernel(out):
        offsets = gl.arange(0, 128, LINE)
        first = gl.allocate_shared_memory(gl.int32, [128], PLAIN, offsets)
        kept = first.load(LINE)
        second = gl.allocate_shared_memory(gl.int32, [128], PLAIN)
        gl.store(out + offsets, kept + second.load(LINE))

    assert kernel.warmup(gl.int32, grid=(1,)).metadata.shared == 512
    with reported("uninitialized", "second.load", "`second`"):
        kernel[(1,)](np.zeros(128, np.int32))


def test_an_invalidated_mbarrier_is_uninitialized():
    with reported("uninitialized", "mbarrier.expect", "invalidated"):
        variant(
            "tma_copy", "        tma.store_wait(0)", "        tma.store_wait(0)\n        mbarrier.invalidate(ready)"
        ).run()
