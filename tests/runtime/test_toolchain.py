"""What the assembler reports reaches the author, at their line, whether or not the cache is hit."""

import inspect
import warnings

import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.core.location import Location
from gluonlite.language.extra import libdevice
from gluonlite.language.nvidia.hopper import warpgroup_mma, warpgroup_mma_wait
from gluonlite.nvidia import toolchain
from tests.runtime.support import add, python, write


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(number for number, line in enumerate(lines) if text in line)


def advice_twice(kernel, *arguments, **options):
    """The warnings of a cold compile, which a cache hit must repeat."""
    runs = []
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            compiled = gluon.jit(kernel.fn).warmup(*arguments, target="sm_90a", **options)
            assert compiled.n_regs > 0
        runs.append([(item.category, item.filename, item.lineno, str(item.message)) for item in caught])
    assert runs[0] == runs[1]
    return compiled, runs[0]


@gluon.jit
def holds_a_tile(x):
    pointers = x + gl.arange(0, 8192, layout=gl.BlockedLayout([4], [32], [4], [0]))
    tile = gl.load(pointers)
    gl.store(pointers, tile / gl.sum(tile, 0))


def test_spills_are_a_warning(cache_dir):
    roomy, advice = advice_twice(holds_a_tile, gl.float32)
    assert (roomy.n_spills, advice) == (0, [])
    tight, [(category, file, line, text)] = advice_twice(holds_a_tile, gl.float32, maxnreg=32)
    assert (category, file, line) == (gluon.PerformanceWarning, __file__, line_of(holds_a_tile, "gl.store"))
    assert tight.n_regs <= 32
    assert f"spills {4 * tight.n_spills} bytes" in text
    assert "fix: use a smaller tile" in text


@gluon.jit
def reads_too_soon(out):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], gl.NVMMASharedLayout(128, 16))
    pending = warpgroup_mma(tile, tile, gl.zeros([64, 64], gl.float32, layout), is_async=True)
    gl.store(out, gl.max(gl.max(warpgroup_mma_wait(1, deps=[pending]), 1), 0))


def test_a_note_about_mmas_is_a_warning(cache_dir):
    _, [(category, file, line, text), *_] = advice_twice(reads_too_soon, gl.float32)
    assert (category, file) == (gluon.PerformanceWarning, __file__)
    assert line in (line_of(reads_too_soon, "pending ="), line_of(reads_too_soon, "gl.store"))
    assert "(C75" in text
    assert "fix: " in text


PTX = """
.version 8.7
.target sm_90a
.address_size 64
.visible .entry kernel() {{
    .loc 1 12 0
    {}
    ret;
}}
.file 1 "gr\\303\\266\\303\\237e.py"
"""


@pytest.mark.parametrize(
    ("instruction", "error", "message"),
    [
        ("setmaxnreg.inc.sync.aligned.u32 232;", gluon.OutOfResources, "ignored the kernel's register request"),
        ("no.such.instruction;", gluon.ToolchainError, "ptxas refused the kernel"),
    ],
)
def test_what_ptxas_ignores_or_refuses_is_an_error_at_the_source_line(instruction, error, message):
    with pytest.raises(error, match=message) as caught:
        toolchain.assemble(PTX.format(instruction), "sm_90a", Location("elsewhere.py", 1))
    assert caught.value.location == Location("größe.py", 12)


def test_libdevice_is_inlined():
    @gluon.jit
    def arctangent(x):
        gl.store(x, libdevice.atan(gl.load(x)))

    asm = arctangent.warmup(gl.float32, target="sm_90a").asm
    assert "__nv_atanf" in asm["llir"]
    assert ".func" not in asm["ptx"]
    assert asm["cubin"].startswith(b"\x7fELF")


def test_an_unknown_stage_lists_the_known():
    with pytest.raises(KeyError, match="mlir, llir, ptx, cubin"):
        add.warmup(gl.int8, gl.int8, gl.int8, 3, target="sm_80").asm["amdgcn"]


def test_without_nvidias_packages_ptx_comes_out_and_the_error_says_what_to_install(tmp_path):
    source = """
    import sys
    sys.modules["cuda"] = None
    from tests.runtime.support import add

    asm = add.warmup(gl.int8, gl.int8, gl.int8, 3, target="sm_80").asm
    print(asm["ptx"])
    asm["cubin"]
    """
    output = python(write(tmp_path / "bare.py", source), status=1)
    assert ".target sm_80" in output
    assert "ptxas is not installed" in output
    assert "`cuda` extra" in output
