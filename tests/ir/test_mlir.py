import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.ir import mlir
from tests.support import reported


@gluon.jit
def größe(out, n):
    x = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    twin = gl.arange(0, 128, gl.SliceLayout(0, gl.BlockedLayout([1, 1], [1, 32], [1, 4], [1, 0])))
    maß = (x + twin).to(gl.float32) * float("inf") + 1e300
    gl.device_print('a "quoted" \\ tensor<1xi32, #gl.layout<"x">> ✓\n', n)
    gl.store(out + x, maß + (n * n) + (n * n))


def compiled_text():
    return größe.warmup(gl.float32, 5, grid=(1,), target="sm_90a").asm["mlir"]


def test_names_strings_and_places_survive_the_text():
    kernel = mlir.from_text(compiled_text())
    (printing,) = (op for op in kernel.body.walk() if op.name == "gl.print")
    assert kernel.name == "größe"
    assert 'a "quoted" \\ tensor<1xi32, #gl.layout<"x">> ✓\n' in printing["prefix"]
    assert "gl.device_print" in printing.location.excerpt()
    assert "maß" in {value.name for op in kernel.body.walk() for value in op.results}


def test_equal_expressions_are_merged():
    assert compiled_text().count("arith.muli") == 1


def test_the_library_kernels_read_back_as_they_were_written():
    x = np.ones((1, 1, 64, 64), np.float16)
    with gluon.record_launches() as kernels:
        gluon.kernels.matmul(x[0], x[0], target="sm_90a")
        gluon.kernels.attention(x, x, x, target="sm_90a")
    for text in (kernel.asm["mlir"] for kernel in kernels):
        assert mlir.to_text(mlir.from_text(text)) == text


@pytest.mark.parametrize("text", ["not MLIR", "module {}", "func.func @f() { return }"])
def test_other_text_is_refused(text):
    with pytest.raises(gluon.CompilationError):
        mlir.from_text(text)


@gluon.jit
def signal(out):
    bar = gl.nvidia.hopper.mbarrier.allocate_mbarrier()
    gl.nvidia.hopper.mbarrier.init(bar, count=5)
    gl.store(out, gl.sum(gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0])), 0) + gl.program_id(1))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("count = 5", "count = -5", "mbarrier.init", "cannot count -5 arrivals"),
        ("count = 5 : i64", 'count = "five"', "mbarrier.init", "attribute `count` is 'five'"),
        ("axis = 1", "axis = 7", "program_id", "axis 7 is out of range"),
        ("num_warps = 4", "num_warps = 8", "arange", "warps"),
        ('"mbarrier", ', "", "mbarrier.init", "not supported on sm_90a"),
        ("!gl.ptr<i32>", "!gl.ptr<f32>", "gl.store", "must be fp32"),
    ],
)
def test_reading_reruns_the_checks_of_our_own_ops(old, new, line, message):
    text = signal.warmup(gl.int32, grid=(1,), target="sm_90a").asm["mlir"]
    assert old in text
    with reported(gluon.CompilationError, line, message):
        mlir.from_text(text.replace(old, new))


def test_a_result_of_the_wrong_type_is_refused():
    text = signal.warmup(gl.int32, grid=(1,), target="sm_90a").asm["mlir"]
    with reported(gluon.CompilationError, "arange", "but the text says (int64[128])"):
        mlir.from_text(text.replace("i32", "i64"))
