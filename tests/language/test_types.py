"""What types say about themselves."""

import ml_dtypes
import numpy as np
import pytest

from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from tests.language.support import trace

FLOATS = {
    gl.float8e4nv: ml_dtypes.float8_e4m3fn, gl.float8e5: ml_dtypes.float8_e5m2,
    gl.float8e4b8: ml_dtypes.float8_e4m3fnuz, gl.float8e5b16: ml_dtypes.float8_e5m2fnuz, gl.float16: np.float16,
    gl.bfloat16: ml_dtypes.bfloat16, gl.float32: np.float32, gl.float64: np.float64,
}  # fmt: skip
NAMES = gl.dtype.SINT_TYPES + gl.dtype.UINT_TYPES + gl.dtype.FP_TYPES + gl.dtype.OTHER_TYPES


@pytest.mark.parametrize(("element", "reference"), FLOATS.items())
def test_floats(element, reference):
    info = ml_dtypes.finfo(reference)
    assert (element.primitive_bitwidth, element.fp_mantissa_width) == (info.bits, info.nmant)
    assert 2.0 ** (1 - element.exponent_bias) == float(info.smallest_normal)
    assert element.is_fp8() == (element.itemsize == 1) != element.is_standard_floating()
    assert element.is_standard_floating() == (element.name in gl.dtype.STANDARD_FP_TYPES)
    assert element.kind() == gl.dtype.KIND.FLOATING


@pytest.mark.parametrize("name", gl.dtype.SINT_TYPES + gl.dtype.UINT_TYPES[1:])
def test_integers(name):
    element, info = getattr(gl, name), np.iinfo(name)
    assert (element.int_bitwidth, element.get_int_min_value(), element.get_int_max_value()) == (
        info.bits,
        info.min,
        info.max,
    )
    assert element.is_int_signed() == (element.int_signedness == gl.dtype.SIGNEDNESS.SIGNED) == (info.min < 0)
    assert (element.kind(), element.is_bool()) == (gl.dtype.KIND.INTEGRAL, False)


def test_each_dtype_answers_to_its_own_predicate():
    for name in NAMES:
        assert [other for other in NAMES if getattr(gl.dtype(name), f"is_{other}")()] == [name]
    assert [gl.dtype.is_dtype(name) for name in ("fp32", "fp33")] == [True, False]


def test_compound_types():
    pointer, block = gl.pointer_type(gl.int8, const=True), gl.block_type(gl.float16, [4, 8])
    assert (pointer.is_const(), pointer.address_space, pointer.scalar, gl.int8.is_const()) == (True, 1, pointer, False)
    assert (block.numel, block.with_element_ty(gl.float64).nbytes, isinstance(block, gl.base_type)) == (32, 256, True)
    assert gl.tuple([1], gl.tuple_type([gl.int8], ["one"])).type.fields == ["one"]


def test_descriptors_and_accumulators():
    shared, mma = gl.NVMMASharedLayout(128, 32), gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 8, 8])
    made = []

    def kernel(pointer):
        made.append(hopper.tma.make_tensor_descriptor(pointer, [64, 64], [64, 1], [8, 32], shared))
        made.append(hopper.warpgroup_mma_init(gl.zeros([64, 8], gl.float32, mma)))

    trace(kernel)
    descriptor, accumulator = made
    parts = gl.block_type(gl.float32, [8, 32]), gl.tuple_type([gl.int32] * 2), gl.tuple_type([gl.int64] * 2), shared
    assert descriptor.type == hopper.tma.tensor_descriptor_type(*parts)
    assert (descriptor.block_type.nbytes, descriptor.type.shape_type[0]) == (1024, gl.int32)
    assert accumulator.type == hopper.warpgroup_mma_accumulator_type(gl.distributed_type(gl.float32, [64, 8], mma))
    assert isinstance(accumulator, hopper.warpgroup_mma_accumulator)
