"""The author's PTX: how elements fill registers, and that no mistake in it reaches LLVM."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import each
from tests.support import needs

X = np.arange(-300, 300)


def assembly(text, constraints, dtype, pack=1, pure=True):
    @gluon.jit
    def apply(*arguments):
        return gl.inline_asm_elementwise(text, constraints, arguments, dtype, pure, pack)

    return apply


@pytest.mark.parametrize(
    ("text", "constraints", "pack", "source", "want"),
    [
        ("prmt.b32 $0, $1, 0, 0x0123;", "=r,r", 4, "i1", X.astype("i1").reshape(-1, 4)[:, ::-1]),
        ("prmt.b32 $0, $2, 0, 0x4140; prmt.b32 $1, $2, 0, 0x4342;", "=&r,=r,r", 4, "u1", X.astype("u1").astype("i2")),
        ("not.b32 $0, $2; not.b32 $1, $3;", "=&r,=r,r,r", 8, "i1", ~X.astype("i1")),
        ("shr.u16 $0, $1, 8;", "=h,h", 2, "u1", np.stack([X[1::2], X[1::2] * 0], 1).astype("u1")),
        ("add.f16x2 $0, $1, $1;", "=r,r", 2, "f2", (2 * X).astype("f2")),
        ("add.f32 $0, $1, $1;", "=r,f", 1, "f4", (2 * X).astype("f4")),
        ("cvt.f64.f32 $0, $1;", " =d, r ,~{memory}", 1, "f4", X.astype("f8")),
        ("add.s64 $0, $0, 5;", "=l,0", 1, "i8", X + 5),
        ("add.s32 $0, $1, 1;", "=r,r", 1, "u1", X.astype("u1") + 1),
        ("setp.gt.s32 $0, $1, 0;", "=b,r", 1, "i4", X > 0),
        ('// "quoted", \\ and \\22 cost $ 5\n\tmov.b32 ${0}, $1;', "=r,r", 1, "i4", X.astype("i4")),
    ],
)
def test_values(device, text, constraints, pack, source, want):
    needs(device, "cuda")
    element = gl.int1 if want.dtype == bool else getattr(gl, want.dtype.name)
    with gluon.record_launches() as kernels:
        got = each(device, assembly(text, constraints, element, pack), [X.astype(source)], want.dtype)
    np.testing.assert_array_equal(got, want.ravel())
    assert kernels[0].n_regs


def test_no_arguments_an_immediate_and_several_results(device):
    needs(device, "cuda")

    @gluon.jit
    def apply(x):
        size = gl.inline_asm_elementwise("mov.u32 $0, %ntid.x;", "=r", [], gl.int32, False, 1)
        text: gl.constexpr = "shl.b32 $0, $2, $3; cvt.rn.f32.s32 $1, $2;"
        shifted, number = gl.inline_asm_elementwise(text, "=&r,=f,r,n", [x, 3], (gl.int32, gl.float32), True, 1)
        return shifted + number + size

    np.testing.assert_array_equal(each(device, apply, [X.astype("i4")], np.float32), 9 * X + 128)


@pytest.mark.parametrize(
    ("text", "constraints", "pack", "message"),
    [
        ("", "=l", 1, "do not fit"), ("", "l,=l", 1, "do not fit"), ("", "=l,l", 2, "take 2 registers"),
        ("", '=l,l" evil', 1, "do not fit"), ("", "=l,1", 1, "do not fit"), ("", "+l,l", 1, "do not fit"),
        ("", "=l,=l,0,0", 2, "do not fit"), ("", "=l,r", 1, "narrower"), ("", "=m,l", 1, "no such class"),
        ("", "=l,v", 1, "no such class"), ("", "=l,n", 1, "known at compile time"),
        ("mov.b64 $0, $2;", "=l,l", 1, "no operand `\\$2`"), ("mov.b64 $0, ${1:x};", "=l,l", 1, "no operand"),
        ("mov.b64 $0, ${1", "=l,l", 1, "no operand"),
    ],
)  # fmt: skip
def test_mistakes(device, text, constraints, pack, message):
    needs(device, "cuda")
    with pytest.raises(gluon.CompilationError, match=f"(?s)inline_asm_elementwise.*{message}|{message}.*inline_asm"):
        each(device, assembly(text, constraints, gl.int64, pack), [X], np.int64)
