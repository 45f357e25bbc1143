import json
import sys

import pytest

from gluonlite import cli
from tests.runtime.support import ROOT, write

ADD = [f"{ROOT}/tests/runtime/support.py:add", "x=*fp16:16", "y=*fp16:16", "out=*fp16:16", "n=u32", "--target=sm_90a"]


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, cache_dir):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gluonlite", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return run


def test_compile_writes_every_stage_and_how_to_launch_it(command, tmp_path):
    assert "add(void *x, void *y, void *out, uint32_t n) for sm_90a" in command(
        "compile", *ADD, "BLOCK=2**8", "num_warps=8"
    )
    assert {path.name for path in tmp_path.glob("add.*")} == {
        f"add.{end}" for end in ("mlir", "llir", "ptx", "cubin", "json")
    }
    report = json.loads((tmp_path / "add.json").read_text())
    assert (report["symbol"], report["threads_per_block"], report["resources"]["spills"]) == ("add", 256, 0)
    assert report["resources"]["registers"] > 0


def test_tile_ir_compiles_back_to_the_same_code(command, tmp_path):
    descriptors = [
        "a=tensordesc<bf16[128,64]>",
        "b=tensordesc<bf16[64,64],NVMMASharedLayout(64, 16)>",
        "c=tensordesc<bf16[128,64]>",
    ]
    source = f"{ROOT}/benchmarks/overhead_kernels.py:gemm"
    command("compile", source, *descriptors, "STAGES=2", "num_warps=8", "--target=sm_90a", "-o", "first")
    assert "gemm(CUtensorMap a, int32_t a.shape[0]" in command("cache", "clear") + command(
        "compile", "first/gemm.mlir", "-o", "second"
    )
    first, second = (
        {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in ("first", "second")
    )
    assert all(first[name] == second[name] for name in ("gemm.llir", "gemm.ptx", "gemm.cubin", "gemm.json"))
    assert b"wgmma.mma_async" in first["gemm.ptx"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py:add"], "no file 'absent.py'"),
        ([ADD[0] + "x"], "no kernel 'addx'\nfix:   name one of add"),
        (ADD[:3], "needs its argument `out`"),
        ([*ADD, "BLOCK"], "write NAME=VALUE"),
        ([*ADD, "BLOK=4"], "did you mean `BLOCK`"),
        ([*ADD, "BLOCK=*fp17"], "cannot read BLOCK=*fp17"),
        ([*ADD, "--stage=amdgcn"], "use mlir, llir, ptx, cubin"),
        ([*ADD, "-smlir", "-o", "broken.py"], "cannot write to broken.py"),
        (["broken.py:kernel"], "broken.py:5: CompilationError: `nothing` is not defined"),
        (["broken.mlir"], "Error"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(command, tmp_path, arguments, message):
    write(tmp_path / "broken.py", "@gluon.jit\ndef kernel():\n  nothing()")
    (tmp_path / "broken.mlir").write_text("not tile IR")
    assert message in command("compile", *arguments)
    assert not list(tmp_path.glob("*.json"))


def test_cache_shows_and_clears(command, cache_dir):
    command("compile", *ADD)
    assert f"{cache_dir}: 3 entries" in command("cache")
    assert f"{cache_dir}: 0 entries" in command("cache", "clear")


def test_report_prints_what_the_kernel_uses_and_sass_is_a_stage(command, tmp_path):
    assert "Occupancy: 16 CTAs on a multiprocessor, limited by warps" in command("report", *ADD)
    command("compile", *ADD, "-s", "sass", "-s", "mlir")
    assert "LDG" in (tmp_path / "add.sass").read_text()
    assert command("report", "add.mlir") == command("report", *ADD)
