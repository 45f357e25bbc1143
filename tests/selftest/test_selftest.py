"""The selftest finds a fault, shrinks it to a program that shows it, and says when there is no card."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import gluonlite as gluon
from gluonlite.cli import app
from gluonlite.ir import ops
from gluonlite.lowering.rules import elementwise
from gluonlite.selftest import edge_values, search
from gluonlite.selftest.kernel import Statement, walk
from gluonlite.selftest.shrinking import shrink
from gluonlite.selftest.statements import random_kernel
from gluonlite.selftest.trial import examine, imported, reproduction
from gluonlite.selftest.writer import Recipe

SMALL = Recipe(lanes=32)


def run(program):
    with imported(program):
        pass


def on_hopper(kernel):
    return examine(kernel.pruned(), "sm_90a", on_card=False)


def test_edge_values_hold_the_edges():
    assert {-128, -1, 0, 1, 127} <= set(edge_values("int8", 256, 0).tolist())
    assert {0, 2**63, 2**64 - 1} <= set(edge_values("uint64", 4096, 0).tolist())
    floats = edge_values("float32", 1024, 0)
    assert {"nan", "inf", "-inf", "0.0", "-0.0", "1e-45", "3.4028235e+38"} <= set(map(str, floats))
    np.testing.assert_array_equal(floats, edge_values("float32", 1024, 0))


def test_a_wrong_rule_is_found_and_shrunk_to_a_program_that_shows_it(monkeypatch):
    with monkeypatch.context() as broken:
        broken.setitem(elementwise._INTRINSICS, ops.maxsi, "llvm.umax")
        broken.setenv("GLUONLITE_CACHE_MIB", "0")  # The wrong code must not outlive the fault.
        kernels = (random_kernel(seed, SMALL) for seed in range(1000))
        kernel, finding = next((k, found) for k in kernels if "gl.maximum" in k.source() and (found := on_hopper(k)))
        small, finding = shrink(kernel, finding, on_hopper)
        program = reproduction(small, finding, "sm_90a")
        assert finding.kind == "the simulator gives a wrong value"
        assert sum(s.defines.startswith("v") for s in walk(small.statements)) <= 4 and "gl.max" in program
        with pytest.raises(AssertionError, match="Items are not equal"):
            run(program)
    run(program)


def with_statement(text):
    kernel = random_kernel(0, SMALL)
    return replace(kernel, statements=(Statement(text, "pass", has_effect=True), *kernel.statements))


def test_a_fault_in_the_simulator_is_a_finding():
    kernel = with_statement("gl.store(out99_int32 - 1, 0)")
    small, finding = shrink(kernel, on_hopper(kernel), on_hopper)
    assert len(small.statements) == 1 and "out-of-bounds" in finding.details
    with pytest.raises(gluon.KernelFault):
        run(reproduction(small, finding, "sm_90a"))


@pytest.mark.long
def test_a_process_that_dies_or_hangs_is_a_finding_and_is_replaced(monkeypatch):
    examiner = search._Examiner("sm_90a", on_card=False)
    try:
        assert examiner(with_statement("__import__('os')._exit(1)")).kind == "the process dies"
        assert examiner(random_kernel(1, SMALL).pruned()) is None
        monkeypatch.setattr(search, "_PATIENCE_S", 0.5)
        monkeypatch.setattr(search, "_FAREWELL_S", 0.1)
        assert examiner(with_statement("__import__('time').sleep(30)")).kind == "the launch hangs"
    finally:
        examiner.close()


def test_the_command_says_when_there_is_no_card():
    absent = "gfx942" if gluon.device_info().target.name.startswith("sm") else "sm_90a"
    result = CliRunner().invoke(app, ["selftest", "--target", absent])
    assert isinstance(result.exception, gluon.Error) and "there is no card here" in result.exception.summary


def test_the_command_runs_in_several_processes_and_spares_the_cache(device, tmp_path):
    where = [] if device.is_gpu else ["--no-card", "--target", "gfx950"]
    command = [sys.executable, "-m", "gluonlite", "selftest", "--kernels", "12", "--processes", "2", *where]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLUONLITE_CACHE_DIR": tmp_path})
    assert (result.returncode, result.stderr) == (0, "") and "0 of 12 kernels differed" in result.stdout
    assert not list(tmp_path.iterdir())
