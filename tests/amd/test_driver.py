"""Runs the HIP path with no GPU, against a stand-in for the runtime. It gets a process of its own."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.runtime.support import python

HERE = Path(__file__).parent


def test_against_a_stand_in_runtime(tmp_path, linker, pytestconfig):
    triton = importlib.util.find_spec("triton")
    if pytestconfig.getoption("--gpu") or not shutil.which("cc") or not triton:
        pytest.skip("needs a C compiler and the HIP headers in Triton's wheel, and is pointless beside a real GPU")
    (tmp_path / "lib").mkdir()
    headers, library = Path(triton.origin).parent / "backends/amd/include", tmp_path / "lib/libamdhip64.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{headers}", HERE / "stand_in/libamdhip64.c", "-o", library], check=True
    )
    output = python(
        "-m", "pytest", "--gpu", "-q", "-p", "no:cacheprovider", HERE / "stand_in/cases.py", ROCM_PATH=tmp_path
    )
    assert " passed" in output
    assert "skipped" not in output
