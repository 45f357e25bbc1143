"""One suite, two executors: kernels run in the simulator by default, and on the GPU with `--gpu`."""

import gc
import importlib.util
import os
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import gluonlite as gluon
from gluonlite.amd import toolchain

# Every run has the same examples, and more with `--long`. `--hypothesis-profile=long` searches further, at random.
settings.register_profile(
    "repeatable",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("repeatable"), max_examples=50)
settings.register_profile("long", settings.get_profile("repeatable"), derandomize=False, max_examples=1000)
settings.load_profile("repeatable")


@dataclass(frozen=True)
class Device:
    """Where this run's kernels execute. `target` is the name of what they compile for by default."""

    is_gpu: bool
    target: str

    def put(self, array):
        """A copy of a NumPy array that kernels can take."""
        return gluon.to_device(array) if self.is_gpu else gluon.to_host(array)

    def get(self, array):
        """A NumPy copy of what kernels have left in an array."""
        return gluon.to_host(array)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run kernels on the GPU instead of in the simulator")
    parser.addoption("--target", help="the target that the simulator runs by default, such as sm_80 or gfx942")
    parser.addoption("--long", action="store_true", help="also run the long tests, as --gpu does")
    parser.addoption("--list-skipped", type=Path, metavar="FILE", help="list skipped tests, for `pytest @FILE` to run")
    parser.addoption("--assemble", action="store_true", help="also make the binary of every kernel that a test runs")


def _runs_long_tests(config):
    return config.getoption("--long") or config.getoption("--gpu")


def pytest_configure(config):
    if config.getoption("--gpu") and not gluon.device_info().is_gpu:
        raise pytest.UsageError("--gpu needs a GPU; `python -m gluonlite info` says what is missing")
    if config.getoption("--gpu") and config.getoption("--target"):
        raise pytest.UsageError("--target is for the simulator; a GPU has its own")
    if _runs_long_tests(config) and not config.getoption("--hypothesis-profile"):
        settings.load_profile("thorough")
    os.environ["GLUONLITE_TARGET"] = config.getoption("--target") or "sm_90a"
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the directory.
        folder = os.environ["GLUONLITE_CACHE_DIR"] = tempfile.mkdtemp(prefix="gluonlite-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        _stand_in_for_rocm(Path(folder, "rocm"))


def _stand_in_for_rocm(folder):
    """Triton's wheel carries ROCm's device libraries, which is enough to link the kernels that call them."""
    triton = importlib.util.find_spec("triton")
    if triton and not Path(os.environ.get("ROCM_PATH", "/opt/rocm")).exists():
        (folder / "amdgcn").mkdir(parents=True)
        (folder / "amdgcn" / "bitcode").symlink_to(Path(triton.origin).parent / "backends" / "amd" / "lib")
        os.environ["ROCM_PATH"] = str(folder)


def pytest_collection_modifyitems(config, items):
    if not _runs_long_tests(config):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def pytest_collection_finish():
    gc.freeze()  # or walking torch and the tests' modules takes a tenth of the run


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("--list-skipped"):
        path.write_text("".join(f"{report.nodeid}\n" for report in terminalreporter.stats.get("skipped", [])))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.getoption("--gpu"):
        pytest.skip("needs a GPU: run with --gpu")


@pytest.fixture(autouse=True)
def _assembled(pytestconfig):
    if not pytestconfig.getoption("--assemble"):
        yield
        return
    with gluon.record_launches() as kernels:
        yield
    with warnings.catch_warnings(action="ignore", category=gluon.PerformanceWarning):
        for kernel in dict.fromkeys(kernels):
            assert kernel.asm["hsaco" if "hsaco" in kernel.asm else "cubin"].startswith(b"\x7fELF")


@pytest.fixture
def no_gpu(monkeypatch):
    """Hides the GPU, which would otherwise take every launch that has no arrays."""
    monkeypatch.setattr("gluonlite.runtime.devices.current_gpu", lambda: None)


@pytest.fixture
def linker():
    try:
        return toolchain.find_linker()
    except gluon.ToolchainError as error:
        pytest.skip(error.summary)


@pytest.fixture(scope="session")
def device(pytestconfig):
    if pytestconfig.getoption("--gpu"):
        return Device(True, gluon.device_info().target.name)
    return Device(False, os.environ["GLUONLITE_TARGET"])
