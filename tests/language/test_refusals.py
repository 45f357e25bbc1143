"""Each function refuses bad arguments in its own words. `p` is a pointer to float32, and `x` is 128 int32."""

import re

import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import ampere, hopper
from tests.language.support import trace

LINE = gl.BlockedLayout([1], [32], [4], [0])
TILE = gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0])
FLAT = gl.SwizzledSharedLayout(1, 1, 1, [0])


@gluon.aggregate
class Box:
    content: gl.tensor


def matrix(element, rows=32):
    return gl.zeros([rows, 32], element, TILE)


def window(p):
    return gl.make_block_ptr(p, [64], [1], [0], [16], [0])


REFUSALS = {
    "cannot run from 4 to 4": lambda p, x: gl.arange(4, 4),
    "must be an integer, not 2.5": lambda p, x: gl.arange(0, 2.5),
    "needs a distributed layout": lambda p, x: gl.arange(0, 4, FLAT),
    "must be a list, not 8": lambda p, x: gl.zeros(8, gl.int8),
    "cannot have the shape [0]": lambda p, x: gl.zeros([0], gl.int8),
    "must be a dtype": lambda p, x: x.to("float32"),
    "cannot be void": lambda p, x: x.to(gl.void),
    "has no rounding to choose": lambda p, x: x.to(gl.float32, "rtz"),
    "cannot cast pointer<fp32> to fp64": lambda p, x: p.to(gl.float64),
    "fits no integer type": lambda p, x: gl.to_tensor(2**64),
    "the axes [0, 0] repeat": lambda p, x: gl.expand_dims(x, [0, 0]),
    "2 indices are too many": lambda p, x: x[:, :],
    "`&` needs integers": lambda p, x: x & 1.5,
    "`~` needs an integer": lambda p, x: ~gl.load(p),
    "`**` needs compile-time operands": lambda p, x: 2**x,
    "pointer<fp32> and int32 have no common type": lambda p, x: gl.where(x > 0, p, x),
    "has no truth value": lambda p, x: bool(x),
    "cannot loop over or unpack": lambda p, x: list(x),
    "`fdiv` needs floats": lambda p, x: gl.fdiv(x, x),
    "`load` needs a pointer, not None": lambda p, x: gl.load(None),
    "a mask must be int1": lambda p, x: gl.load(p + x, x),
    "`other` is given without a `mask`": lambda p, x: gl.load(p + x, other=0),
    "are for block pointers": lambda p, x: gl.load(p, boundary_check=(0,)),
    "takes the place of the other two": lambda p, x: gl.load(p, cache_modifier=".ca", cache_policy=gl.CachePolicy()),
    "`store` has one address": lambda p, x: gl.store(p, x),
    "through a const pointer": lambda p, x: gl.store(p.to(gl.pointer_type(gl.float32, const=True)), 0),
    "no atomic max on fp16": lambda p, x: gl.atomic_max(p.to(gl.pointer_type(gl.float16)), 0),
    "takes no `mask`": lambda p, x: gl.load(window(p), x > 0),
    "`offsets` has 2 entries": lambda p, x: gl.advance(window(p), [1, 2]),
    "the base must be one pointer": lambda p, x: window(p + x),
    "expected a function": lambda p, x: gl.reduce(x, 0, "add"),
    "must return scalars": lambda p, x: gl.reduce(x, 0, lambda a, b: x),
    "no tensor to combine": lambda p, x: gl.reduce((), 0, gl.add),
    "`pack` cannot be 3": lambda p, x: gl.map_elementwise(gl.abs, x, pack=3),
    "must return 2 scalars": lambda p, x: gl.map_elementwise(gl.add, x, pack=2),
    "`pack` cannot be 0": lambda p, x: gl.inline_asm_elementwise("", "=r", [], gl.int32, True, 0),
    "an index must be an integer": lambda p, x: gl.gather(x, x * 1.0, 0),
    "cannot multiply int32[128]": lambda p, x: gl.dot(x, x),
    "cannot multiply fp16 by fp32": lambda p, x: gl.dot(matrix(gl.float16), matrix(gl.float32)),
    "do not fit their operand": lambda p, x: gl.dot_scaled(
        matrix(gl.uint8), matrix(gl.uint8, 16), "e4m3", matrix(gl.uint8), None, "e5m2"
    ),
    "`input_precision` cannot be 'ieee'": lambda p, x: ampere.mma_v2(*[matrix(gl.float32)] * 3, "ieee"),
    "a loop's step cannot be 0": lambda p, x: gl.range(0, 4, 0),
    "layout has rank 1 and is meant for int64 mbarriers, and the shape has rank 2": lambda p, x: (
        gl.allocate_shared_memory(gl.float16, [64, 64], hopper.mbarrier.MBarrierLayout())
    ),
    "`timeout_ns` cannot be -1": lambda p, x: gl.atomic_poll(p, 1, timeout_ns=-1),
    "must be a shared layout": lambda p, x: gl.allocate_shared_memory(gl.int8, [128], LINE),
    "of one shape and dtype": lambda p, x: gl.bank_conflicts(
        x.type, gl.allocate_shared_memory(gl.int8, [8], FLAT).type
    ),
    "(function, arguments) pairs": lambda p, x: gl.warp_specialize([(gl.abs, x)], []),
    "one positive number for each worker": lambda p, x: gl.warp_specialize([(gl.abs, (x,))], [4]),
    "needs `deps`": lambda p, x: hopper.warpgroup_mma_wait(0),
    "needs one count of bytes": lambda p, x: hopper.mbarrier.expect(hopper.mbarrier.allocate_mbarrier()),
    "must be a tensor descriptor": lambda p, x: hopper.tma.prefetch_descriptor(p),
    "there is no type 'f32'": lambda p, x: gl.str_to_ty("f32"),
    "bad call of `Box`": lambda p, x: Box(x, x),
    "did you mean `content`": lambda p, x: gl.aggregate_replace(Box(x), contents=x),
    "is a tensor, but is given 'text'": lambda p, x: Box("text"),
    "is not an aggregate": lambda p, x: gl.aggregate_replace(x),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusal(words):
    with pytest.raises(gluon.CompilationError, match=re.escape(words)) as caught:
        trace(lambda pointer: REFUSALS[words](pointer, gl.arange(0, 128, LINE)))
    assert caught.value.fix
    assert caught.value.__cause__ is None  # A Python exception that slipped through would be here.
