"""The report on a compiled kernel, its disassembly, and the warnings that come from the same facts."""

import ctypes
import itertools
import re
import shutil
import subprocess
import warnings

import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.nvidia import occupancy, sass
from gluonlite.nvidia.targets import TARGETS
from tests.runtime.support import load
from tests.runtime.test_toolchain import advice_twice, holds_a_tile, line_of

pytestmark = [pytest.mark.usefixtures("cache_dir"), pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")]


@gluon.jit
def both_hold_a_tile(x):
    gl.warp_specialize([(holds_a_tile, (x,)), (holds_a_tile, (x + 8192,))], [4], [40])


def test_spills_are_put_down_to_their_partition_and_line():
    """The two partitions run the same lines, and only the worker is short of registers."""
    compiled, [(_, file, line, text)] = advice_twice(both_hold_a_tile, gl.float32)
    assert (file, line) == (holds_a_tile.file, line_of(holds_a_tile, "gl.store"))
    assert "partition `holds_a_tile` does not fit in its 40 registers" in text
    report = compiled.report()
    assert re.search(r"(?m)0 to 3 +256 +0$", report)
    (accesses,) = re.findall(r"(?m)holds_a_tile +4 to 7 +40 +(\d+)$", report)
    assert int(accesses) == len(re.findall(r"\b(STL|LDL)\b", compiled.asm["sass"]))
    assert re.search(rf"source\n +\d+ +\d+ +holds_a_tile \(warps 4 to 7\) +\S+:{line} +gl.store", report)


def test_without_the_disassembler_spills_are_still_a_warning(monkeypatch):
    def missing(name):
        raise gluon.ToolchainError(f"{name} is not installed")

    monkeypatch.setattr(sass, "find_tool", missing)
    compiled, [(_, _, line, text)] = advice_twice(holds_a_tile, gl.float32, maxnreg=32)
    assert (line, "having used 32 registers" in text) == (line_of(holds_a_tile, "def "), True)
    with pytest.raises(gluon.ToolchainError, match="nvdisasm is not installed"):
        compiled.asm["sass"]


@gluon.jit
def store_one(x):
    gl.store(x, 1.0)


@gluon.jit
def asks_for_registers(x, ASKED: gl.constexpr):
    gl.warp_specialize([(store_one, (x,)), (store_one, (x + 1,))], [4], ASKED)


def test_a_register_request_that_alone_costs_occupancy_is_a_warning():
    compiled, [(_, _, line, text)] = advice_twice(asks_for_registers, gl.float32, [40])
    assert line == line_of(asks_for_registers, "gl.warp_specialize")
    assert re.search("only 1 CTA fits.* and 8 fit", text)
    assert "Occupancy: 1 CTA on a multiprocessor, limited by registers" in compiled.report()
    assert advice_twice(asks_for_registers, gl.float32, None)[1] == []
    assert advice_twice(asks_for_registers, gl.float32, [40], maxnreg=128)[1] == []


@gluon.jit
def transposes(x):
    rows: gl.constexpr = gl.BlockedLayout([1, 1], [1, gl.target_info.current_target().warp_size], [4, 1], [1, 0])
    columns: gl.constexpr = gl.BlockedLayout([1, 1], [rows.threads_per_warp[1], 1], [1, 4], [0, 1])
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    tile = gl.allocate_shared_memory(gl.float32, [64, 64], plain, gl.full([64, 64], gl.load(x), gl.float32, rows))
    turned = tile.load(columns)
    gl.store(x, gl.sum(gl.sum(gl.convert_layout(turned, rows), 0), 0))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "gfx942"])
def test_the_report_maps_shared_memory_and_lists_what_was_added(target):
    report = transposes.warmup(gl.float32, target=target).report()
    assert re.search(rf" 0 +16,384 +tile.* \S+:{line_of(transposes, 'tile = ')}\n", report)
    assert "(reuses bytes above)" in report
    assert re.search(rf"1 +barrier +\S+:{line_of(transposes, 'turned = ')} +this reads", report)
    assert re.search(rf"exchange +\S+:{line_of(transposes, 'gl.store')} +`convert_layout`", report)


def test_the_disassembly_shows_pythons_lines_and_is_made_only_when_named(tmp_path):
    kernel = load(tmp_path / "größe.py", "@gluon.jit\ndef kernel(x):\n\tgl.store(x, 7)  # größe")["kernel"]
    asm = kernel.warmup(gl.int32, target="sm_90a").asm
    assert re.search(r"// \S+größe.py:5  gl.store\(x, 7\)  # größe\n([^/].*\n)*.* STG", asm["sass"])
    assert ("sass" in asm, list(asm)) == (True, ["mlir", "llir", "ptx", "cubin"])


ORACLE = """
#include <cuda_occupancy.h>
extern "C" int fitting(int arch, int threads_at_most, int shared_at_most,
                       int threads, int registers, int shared, int barriers) {
  cudaOccDeviceProp chip;
  chip.computeMajor = arch / 10, chip.computeMinor = arch % 10, chip.warpSize = 32, chip.numSms = 1;
  chip.maxThreadsPerBlock = 1024, chip.maxThreadsPerMultiprocessor = threads_at_most;
  chip.regsPerBlock = chip.regsPerMultiprocessor = 65536;
  chip.sharedMemPerBlock = 48 << 10, chip.reservedSharedMemPerBlock = 1024;
  chip.sharedMemPerMultiprocessor = shared_at_most, chip.sharedMemPerBlockOptin = shared_at_most - 1024;
  cudaOccFuncAttributes kernel;
  kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.numBlockBarriers = barriers;
  kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = shared;
  cudaOccDeviceState state;
  cudaOccResult result;
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &chip, &kernel, &state, threads, shared)) return -1;
  return result.activeBlocksPerMultiprocessor;
}
"""


def test_occupancy_agrees_with_nvidias_calculator(tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    headers = pytest.importorskip("cuda.pathfinder").find_nvidia_header_directory("cudart")
    build = ["c++", "-shared", "-fPIC", f"-I{headers}", "-xc++", "-", "-o", tmp_path / "oracle.so"]
    subprocess.run(build, input=ORACLE, text=True, check=True)
    fitting = ctypes.CDLL(str(tmp_path / "oracle.so")).fitting
    chips = {"sm_80": (2048, 164), "sm_86": (1536, 100), "sm_89": (1536, 100), "sm_90a": (2048, 228)}
    chips |= {"sm_100a": (2048, 228), "sm_120a": (1536, 100)}  # versions of the calculator disagree about sm_103a
    uses = itertools.product([1, 3, 4, 12, 32], [10, 33, 71, 168, 255], [0, 3000, 33_000, 101_376], [1, 5, 16])
    for (name, (threads, shared_kib)), (warps, *rest) in itertools.product(chips.items(), uses):
        expected = fitting(TARGETS[name].arch, threads, shared_kib << 10, 32 * warps, *rest)
        assert min(occupancy.cta_limits(TARGETS[name], warps, *rest).values()) == expected, (name, warps, rest)


@gluon.jit
def holds_a_tile_on_amd(x):
    pointers = x + gl.arange(0, 32768, layout=gl.BlockedLayout([4], [64], [4], [0]))
    tile = gl.load(pointers)
    gl.store(pointers, tile / gl.sum(tile, 0))


def test_amd_has_occupancy_and_spills_by_line_too():
    compiled = holds_a_tile_on_amd.warmup(gl.float32, target="gfx942", waves_per_eu=8)
    with warnings.catch_warnings(record=True, action="always") as caught:
        report = compiled.report()
    if "ld.lld" in report:
        pytest.skip("needs a linker for AMD")
    (busiest, *_) = re.findall(r"test_report.py:(\d+)  ", report)
    assert caught[0].lineno == int(busiest) > line_of(holds_a_tile_on_amd, "def ")
    assert "Occupancy: 8 CTAs on a multiprocessor, limited by registers and warps" in report
