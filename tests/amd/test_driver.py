"""Runs the HIP path with no GPU, against a stand-in for the runtime. It gets a process of its own."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.runtime.support import python

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def runtime(tmp_path_factory, pytestconfig):
    triton = importlib.util.find_spec("triton")
    if pytestconfig.getoption("--gpu") or not shutil.which("cc") or not triton:
        pytest.skip("needs a C compiler and the HIP headers in Triton's wheel, and is pointless beside a real GPU")
    headers, library = Path(triton.origin).parent / "backends/amd/include", tmp_path_factory.mktemp("hip") / "hip.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{headers}", HERE / "stand_in/libamdhip64.c", "-o", library], check=True
    )
    return library


def install(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, path))


def test_against_a_stand_in_runtime(tmp_path, linker, runtime):
    install(runtime, tmp_path / "lib/libamdhip64.so")
    output = python(
        "-m", "pytest", "--gpu", "-q", "-p", "no:cacheprovider", HERE / "stand_in/cases.py", ROCM_PATH=tmp_path
    )
    assert " passed" in output
    assert "skipped" not in output


REPORT = """
from gluonlite.amd import driver, toolchain
print(driver._hip()._name, toolchain.find_linker(), toolchain.find_library("ocml"), sep="\\n")
"""


def wheel_in(folder, runtime):
    """Lays ROCm out as its wheel does, and returns the runtime, the linker and the math library."""
    root = folder / "_rocm_sdk_core"
    linker = install(runtime, root / "lib/llvm/bin/ld.lld")
    linker.write_text("#!/bin/sh\necho 'AMD LLD 22.0.0 (compatible with GNU linkers)'\n")
    (root / "__init__.py").touch()
    library = install(runtime, root / "lib/llvm/amdgcn/bitcode/ocml.bc")
    return [str(install(runtime, root / "lib/libamdhip64.so.7")), str(linker), str(library)]


def test_rocm_from_wheels_is_found(tmp_path, runtime):
    parts = wheel_in(tmp_path, runtime)
    assert python("-c", f"import sys; sys.path.append({str(tmp_path)!r}){REPORT}", ROCM_PATH="").splitlines() == parts


def test_the_copy_that_is_loaded_wins_and_brings_its_tools(tmp_path, runtime):
    parts = wheel_in(tmp_path / "site packages", runtime)
    install(runtime, tmp_path / "other/lib/libamdhip64.so")
    output = python("-c", f"import ctypes; ctypes.CDLL({parts[0]!r}){REPORT}", ROCM_PATH=tmp_path / "other")
    assert output.splitlines() == parts


def test_a_runtime_from_before_code_object_version_6_is_refused(tmp_path, runtime):
    install(runtime, tmp_path / "lib/libamdhip64.so")
    output = python("-m", "gluonlite", "info", ROCM_PATH=tmp_path, STAND_IN_VERSION="60241134")
    assert "the HIP runtime is too old; install ROCm 6.3 or newer" in output
