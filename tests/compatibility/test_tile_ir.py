"""Tile IR text that commit 29c9ccc wrote still compiles to the right kernel. Each file squares a 64×64 matrix."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.cli import app
from gluonlite.ir import mlir
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.support import integers

FOLDER = Path(__file__).with_name("tile_ir")
pytestmark = pytest.mark.parametrize("target", ["sm_80", "sm_90a", "gfx942"])


@gluon.jit
def same_parameters(x, out):
    pass


def test_it_computes_what_it_did(target, monkeypatch):
    backend, _ = gluon.backends.find_target(target)
    kernel = mlir.from_text((FOLDER / f"{target}.mlir").read_text(), backend.compiler.targets)
    stored, run = backend.compiler.lower(kernel), gluon.simulator.run
    monkeypatch.setattr(gluon.simulator, "run", lambda _, *launch: run(stored, *launch))
    x, out = integers(64, 64), np.zeros((64, 64), np.float32)
    source = TensorDescriptor.from_tensor(x, [64, 64], gl.NVMMASharedLayout(128, 16)) if target == "sm_90a" else x
    same_parameters[(1,)](source, out, target=target)
    np.testing.assert_array_equal(out, x.astype(float) @ x)


@pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")
def test_the_command_compiles_it(target, tmp_path, request):
    if target == "gfx942":
        request.getfixturevalue("linker")
    result = CliRunner().invoke(app, ["compile", str(FOLDER / f"{target}.mlir"), "--output", str(tmp_path)])
    assert result.exit_code == 0, result.output
    (binary,) = [*tmp_path.glob("*.cubin"), *tmp_path.glob("*.hsaco")]
    assert binary.read_bytes().startswith(b"\x7fELF")
