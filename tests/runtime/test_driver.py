"""Runs the CUDA path with no GPU, against a stand-in for the driver. It gets a process of its own."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.runtime.support import python

HERE = Path(__file__).parent


def test_against_a_stand_in_driver(tmp_path, device):
    if device.is_gpu or not shutil.which("cc"):
        pytest.skip("needs a C compiler, and is pointless beside a real GPU")
    headers = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    build = ["cc", "-shared", "-fPIC", f"-I{headers}", "-Wl,-soname,libcuda.so.1", HERE / "stand_in/libcuda.c"]
    subprocess.run([*build, "-o", tmp_path / "libcuda.so.1"], check=True)
    cases = [HERE / "stand_in/cases.py", f"{HERE}/test_arrays.py::test_a_view_has_numpys_elements"]
    cases += [HERE / "stand_in/torch_cases.py"] if importlib.util.find_spec("torch") else []
    output = python("-m", "pytest", "--gpu", "-q", "-p", "no:cacheprovider", *cases, LD_LIBRARY_PATH=tmp_path)
    assert " passed" in output
    assert "skipped" not in output
