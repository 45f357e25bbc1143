import pytest

import gluonlite as gluon
from gluonlite import language as gl

NARROW, WIDE = (gl.BlockedLayout([width], [32], [4], [0]) for width in (1, 2))


def refusal(kernel, *arguments, **options):
    with pytest.raises(gluon.CompilationError) as caught:
        kernel.warmup(*arguments, grid=(1,), target="sm_90a", **options)
    assert caught.value.location.file == __file__
    return caught.value


@gluon.jit
def add(out, size: gl.constexpr, other: gl.constexpr):
    x = gl.arange(0, size, NARROW)
    bias = gl.arange(0, size, other)
    gl.store(out + x, x + bias)


def test_a_layout_must_fit_num_warps():
    error = refusal(add, gl.int32, 256, NARROW, num_warps=8)
    assert "x = gl.arange" in error.location.excerpt()
    assert "has 4 warps, but this code runs on 8" in error.summary
    assert "BlockedLayout" in error.cause and "num_warps=4" in error.fix


def test_operands_must_agree_in_layout():
    error = refusal(add, gl.int32, 256, WIDE)
    assert "x + bias" in error.location.excerpt()
    assert "element [1] is in lane 1" in error.cause
    assert "convert_layout(bias, x.type.layout)" in error.fix


def test_an_extent_may_not_cut_through_threads():
    assert "use 128 or 256" in refusal(add, gl.int32, 160, NARROW).fix


def test_a_huge_tensor_is_refused():
    assert "each thread would hold 8192 values" in refusal(add, gl.int32, 1 << 20, NARROW).cause


@gluon.jit
def part(out, length: gl.constexpr, first: gl.constexpr):
    piece = gl.subtile(gl.arange(0, 384, NARROW), [length], [first])
    gl.store(out + piece, piece)


@pytest.mark.parametrize(
    ("length", "first", "message"), [(128, 64, "no subtile"), (256, 256, "no subtile"), (64, 0, "cut through lanes")]
)
def test_a_subtile_must_be_a_choice_of_registers(length, first, message):
    assert message in refusal(part, gl.int32, length, first).summary
