"""The linker and ROCm's libraries, present and absent, and what must never end the process."""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.amd import toolchain
from gluonlite.language.extra import libdevice
from tests.amd.support import ROW, count, only_gfx942, reported
from tests.language import test_libdevice
from tests.language.support import check, run
from tests.support import integers


def applying(function):
    @gluon.jit
    def kernel(x):
        pointers = x + gl.arange(0, 1024, ROW)
        gl.store(pointers, function(gl.load(pointers)))

    return kernel


@pytest.fixture
def bare(monkeypatch, tmp_path):
    """A machine with no ROCm, whose only linker is too old."""
    (tmp_path / "ld.lld").write_text("#!/bin/sh\necho 'Debian LLD 14.0.6 (compatible with GNU linkers)'\n")
    (tmp_path / "ld.lld").chmod(0o755)
    for name in ("PATH", "ROCM_PATH", "GLUONLITE_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))


def test_without_a_linker_only_the_hsaco_is_missing(bare):
    x = np.linspace(-3, 3, 1024)
    expected = np.sin(np.exp(x))
    kernel = applying(lambda x: gl.sin(gl.exp(x)))[(1,)](x, target="gfx942")
    np.testing.assert_allclose(x, expected, atol=1e-14)
    assert "v_trig_preop_f64" in kernel.asm["amdgcn"]
    with pytest.raises(gluon.ToolchainError, match=r"(?s)ld\.lld 19 or newer.*apt-get install lld-19"):
        kernel.asm["hsaco"]


def test_without_rocm_libdevice_runs_only_in_the_simulator(bare):
    x = np.ones(1024, np.float32)
    kernel = applying(libdevice.tanh)[(1,)](x, target="gfx942")
    assert x[0] == np.float32(np.tanh(1.0))
    with pytest.raises(gluon.ToolchainError, match=r"(?s)ocml is not installed.*rocm-device-libs"):
        kernel.asm["amdgcn"]


def test_the_assembly_is_what_the_code_object_holds(linker):
    try:
        assembler = toolchain.find_assembler()
    except gluon.ToolchainError as error:
        pytest.skip(error.summary)
    kernel = applying(lambda x: gl.softmax(gl.erf(x))).warmup(gl.float32, grid=(1,), target="gfx950")
    command = [assembler, "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx950", "-show-encoding"]
    listing = subprocess.run(command, input=kernel.asm["amdgcn"], capture_output=True, text=True, check=True).stdout
    encodings = re.findall(r"encoding: \[((?:0x..,?)+)\]", listing)
    assert len(encodings) > 100
    assert bytes(int(byte, 16) for each in encodings for byte in each.split(",")) in kernel.asm["hsaco"]


def has(name, types, device):
    @gluon.jit
    def kernel(out):
        gl.store(out, getattr(libdevice, name)(*[gl.load(out).to(type) for type in types]))

    try:
        return bool(kernel.warmup(gl.float32, grid=(1,), target=device.target))
    except gluon.UnsupportedError as error:
        assert "ROCm's math library has no such function" in str(error)
        return False


@only_gfx942
@pytest.mark.parametrize("types", test_libdevice.FAMILIES, ids=lambda types: "-".join(map(str, types)))
def test_each_libdevice_function_is_right_or_refused(device, types):
    forms = [form for form in test_libdevice.FAMILIES[types] if has(form[0], types, device)]
    test_libdevice.check_forms(device, types, forms)
    assert len(forms) >= {(gl.float32,): 55, (gl.float64,): 49}.get(types, 0)


def test_prints_and_assertions_link(device, capsys):
    @gluon.jit
    def noisy(x):
        gl.device_print("100% x", x)
        gl.device_assert(x < 5, 'a "large" x')
        return x

    with gluon.record_launches() as kernels:
        run(device, noisy, [integers(4, dtype=np.float32)], [np.zeros(4, np.float32)], debug=True)
    assert device.is_gpu or "100% x" in capsys.readouterr().out
    assert "__ockl_printf_append_args" in kernels[0].asm["llir"]


def test_inline_assembly(device):
    def scaled(x, y):
        text = "s_nop 0\nv_mul_f32 $0, 2.0, $1 ; twice\nv_add_f32_e32 $0, $0, $2"
        return gl.inline_asm_elementwise(text, "=&v,v,v", [x, y], gl.float32, True, 1)

    x, y = integers(256, dtype=np.float32), integers(256, dtype=np.float32, seed=1)
    with gluon.record_launches() as kernels:
        check(device, scaled, [x, y], 2 * x + y)
    assert count(kernels[0], "s_nop 0") > 0


@pytest.mark.parametrize(
    ("text", "constraints", "stage", "message"),
    [
        ("mov.b32 $0, $1;", "=r,r", "llir", "no such class of register"),
        ("s_mov_b32 $0, $1", "=s,s", "hsaco", "LLVM refused"),
        ("v_no_such $0, $1", "=v,v", "hsaco", "invalid instruction"),
    ],
)
def test_bad_inline_assembly_is_an_error_at_its_line(text, constraints, stage, message):
    @gluon.jit
    def assembled(x):
        return gl.inline_asm_elementwise(text, constraints, [x], gl.float32, True, 1)

    try:
        toolchain.find_linker(), stage == "hsaco" and toolchain.find_assembler()
    except gluon.ToolchainError as error:
        pytest.skip(error.summary)
    with reported(message, "inline_asm_elementwise"):
        applying(assembled).warmup(gl.float32, grid=(1,), target="gfx942").asm[stage]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_llvm_selects_every_operation_on_floats(device, dtype):
    """Pairs and single values take different paths through it."""

    def everything(x, y):
        nan = gl.PropagateNan.ALL
        results = [x + y, x - y, x * y, x / y, x % y, -x, gl.abs(x), gl.fma(x, y, x), gl.minimum(x, y)]
        return [each.to(x.dtype) for each in (*results, gl.maximum(x, y, nan), gl.clamp(x, -y, y, nan))]

    for shape in ((256,), ()):
        x, y = integers(*shape, dtype=dtype), np.full(shape, 2, dtype)
        expected = [x + y, x - y, x * y, x / y, np.fmod(x, y), -x, abs(x), x * y + x, np.minimum(x, y)]
        check(
            device, everything, [x, y], [np.asarray(z, dtype) for z in (*expected, np.maximum(x, y), np.clip(x, -y, y))]
        )


@pytest.mark.parametrize(
    ("narrow", "wide"), [(gl.float16, gl.float32), (gl.bfloat16, gl.float32), (gl.bfloat16, gl.float64)], ids=str
)
def test_llvm_selects_what_it_narrows(narrow, wide, linker):
    """It may move an operation between two casts to the narrower type."""

    def chain(x):
        for name in ("abs", "ceil", "floor", "sqrt", "sqrt_rn", "rsqrt", "exp", "exp2", "log", "log2"):
            x = getattr(gl, name)(x.to(wide)).to(narrow)
        return (x.to(wide) / (x + 1).to(wide)).to(narrow).to(wide) % (x + 2).to(wide)

    for target in ("gfx942", "gfx950"):
        assert applying(chain).warmup(narrow, grid=(1,), target=target).asm["hsaco"].startswith(b"\x7fELF")


def test_names_of_later_chips_import_and_are_refused():
    from gluonlite.amd.gfx1250 import TensorDescriptor
    from gluonlite.language.amd.gfx1250.tdm import async_wait

    with pytest.raises(gluon.UnsupportedError, match="needs gfx1250"):
        TensorDescriptor.from_tensor(np.zeros(4), [4], None)
    with pytest.raises(gluon.UnsupportedError, match="needs gfx1250"):
        applying(async_wait).warmup(gl.float32, grid=(1,), target="gfx950")
