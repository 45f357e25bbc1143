"""Prints, assertions and breakpoints."""

import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import blocked, trace


@pytest.fixture
def layout(device):
    if device.is_gpu:
        pytest.skip("a GPU prints in a form of its own, and a failed assertion ends its context")
    return blocked(device, 1)


def test_static_print(capsys):
    @gluon.jit
    def kernel(pointer):
        gl.static_print([1, 2] + [3], gl.load(pointer + gl.arange(0, 4)), pointer.dtype, f"{2**4}%", sep="|")

    trace(kernel)
    assert capsys.readouterr().out == "[1, 2, 3]|fp32[4]|pointer<fp32>|16%\n"


def test_device_print(layout, capsys):
    @gluon.jit
    def kernel(n, layout: gl.constexpr):
        below = gl.arange(0, 4, layout) - n
        gl.device_print("signed", below)
        print("unsigned", below.to(gl.uint8))

    kernel[(1,)](2, layout)
    printed = " ".join(capsys.readouterr().out.split())
    assert all(text in printed for text in ("signed", "below", "-2 -1 0 1", "unsigned", "254 255 0 1")), printed


def test_assertions(layout):
    @gluon.jit
    def kernel(n, layout: gl.constexpr):
        index = gl.arange(0, 8, layout)
        gl.device_assert(index < 5, "past the end", mask=index < n)
        assert n != 3

    kernel[(1,)](5, layout)
    for n, message in ((6, "past the end"), (3, "n != 3")):
        with pytest.raises(gluon.KernelFault, match=message):
            kernel[(1,)](n, layout)


def test_a_breakpoint_shows_the_variables_of_its_function():
    @gluon.jit
    def kernel(pointer):
        pair = (gl.load(pointer), gl.arange(0, 4).to(gl.uint8))  # noqa: F841
        gl.breakpoint()

    stop = trace(kernel).body.ops[-1]
    assert (stop.name, stop["names"]) == ("gl.breakpoint", ("pointer", "pair[0]", "pair[1]"))
    assert [value.type for value in stop.operands][:2] == [gl.pointer_type(gl.float32), gl.float32]
