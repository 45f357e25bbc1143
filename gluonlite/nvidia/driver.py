"""Calls NVIDIA's driver through cuda-bindings. It works in each device's primary context, as torch and CuPy do."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from gluonlite.core import dlpack
from gluonlite.core.backend import Device, Driver, Launcher, Metadata
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import AFTER_A_FAULT, DriverError, ToolchainError
from gluonlite.nvidia.binaries import INSTALL
from gluonlite.nvidia.im2col import Traversal
from gluonlite.nvidia.targets import TARGETS

# A tensor map moves bits, so only the size matters, except that a NaN fill needs the kind of float.
_MAP_FLOATS = {"fp16": "FLOAT16", "bf16": "BFLOAT16", "fp32": "FLOAT32", "fp64": "FLOAT64"}
# Errors that a running kernel raised. They surface at a later call, and the context never recovers.
_KERNEL_FAULTS = ("ILLEGAL", "MISALIGNED", "LAUNCH_FAILED", "ASSERT", "INVALID_ADDRESS_SPACE")
# These are values of `CUlaunchAttributeID`.
_COOPERATIVE, _PROGRAMMATIC_STREAM_SERIALIZATION = 2, 6
_LARGEST_PORTABLE_CLUSTER = 8


@functools.cache
def _cuda() -> ModuleType:
    """Gives the driver API, after initialising it."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise ToolchainError("cuda-bindings is not installed", fix=INSTALL) from error
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError as error:
        raise DriverError("there is no NVIDIA driver", cause=str(error), fix="install one for CUDA 13") from error
    if status:
        raise DriverError(f"cuInit failed with {status.name}", fix="check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return driver


def _failure(action: str, status: Any) -> DriverError:
    fix = ""
    if any(word in status.name for word in _KERNEL_FAULTS):
        fix = AFTER_A_FAULT
    elif any(word in status.name for word in ("INVALID_IMAGE", "NO_BINARY", "DRIVER_MISMATCH", "INSUFFICIENT_DRIVER")):
        fix = "use a driver whose CUDA version (see nvidia-smi) has at least the major number of ptxas --version"
    elif "COOPERATIVE_LAUNCH_TOO_LARGE" in status.name:
        fix = "launch no more CTAs than fit at once; `compiled.report()` says how many fit on each multiprocessor"
    description = _cuda().cuGetErrorString(status)[1] or b""
    return DriverError(f"{action} failed with {status.name}", cause=description.decode(), fix=fix)


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_cuda(), name)(*arguments)
    if status:
        raise _failure(name, status)
    return results[0] if results else None


@functools.cache
def _context(number: int) -> Any:
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", number))


def _has_context() -> bool:
    """Says whether this thread has a current device. Most calls fail without one, which compute-sanitizer reports."""
    return bool(int(_call("cuCtxGetCurrent")))


@contextlib.contextmanager
def _on(number: int) -> Iterator[None]:
    """Makes a device current, and afterwards gives the thread back the one that it had."""
    _call("cuCtxPushCurrent", _context(number))
    try:
        yield
    finally:
        _cuda().cuCtxPopCurrent()


def _call_on(number: int, name: str, *arguments: Any) -> Any:
    with _on(number):
        return _call(name, *arguments)


def _device_of(address: int) -> int:
    return int(_call("cuPointerGetAttribute", _cuda().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))


def _describe(number: int) -> Device:
    device = _call("cuDeviceGet", number)

    def attribute(name: str) -> int:
        return _call("cuDeviceGetAttribute", getattr(_cuda().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)

    name = _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
    arch = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    # A target ending in `a` runs on its own chip alone. Any other is assembled for whichever later chip is present.
    chips = {
        target.name: target.name if target.arch == arch else f"sm_{arch}"
        for target in TARGETS.values()
        if target.arch == arch or (int(target.arch) < arch and not target.name.endswith("a"))
    }
    newest = TARGETS[max(chips, key=lambda chip: int(TARGETS[chip].arch), default="sm_80")]
    return Device(
        name, newest, attribute("MULTIPROCESSOR_COUNT"), attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), chips
    )


@functools.cache
def _raw(name: str) -> Any:
    """Gives the driver's own function, for the calls whose wrappers in the bindings would be most of their cost."""
    return ctypes.CFUNCTYPE(ctypes.c_int)(_call("cuGetProcAddress", name.encode(), 12000, 0))


@functools.cache
def _map_codes(element: dtype, swizzle_bytes: int, fill_nan: bool) -> tuple[int, ...]:
    """Gives the driver's numbers for a tensor map's type, interleaving, swizzle, L2 promotion and fill."""
    cuda, is_signed = _cuda(), element.is_int_signed() and element.itemsize >= 4
    integer_name = f"{'' if is_signed else 'U'}INT{8 * element.itemsize}"
    names = {
        cuda.CUtensorMapDataType: f"DATA_TYPE_{_MAP_FLOATS.get(element.name, integer_name)}",
        cuda.CUtensorMapInterleave: "INTERLEAVE_NONE",
        cuda.CUtensorMapSwizzle: f"SWIZZLE_{swizzle_bytes}B" if swizzle_bytes else "SWIZZLE_NONE",
        cuda.CUtensorMapL2promotion: "L2_PROMOTION_L2_128B",
        cuda.CUtensorMapFloatOOBfill: "FLOAT_OOB_FILL_" + ("NAN_REQUEST_ZERO_FMA" if fill_nan else "NONE"),
    }
    return tuple(int(getattr(choices, f"CU_TENSOR_MAP_{name}")) for choices, name in names.items())


def encode_tensor_map(
    address: int,
    element: dtype,
    extents: Sequence[int],
    strides_bytes: Sequence[int],
    box: Sequence[int],
    swizzle_bytes: int,
    fill_nan: bool,
    rounds_to_tf32: bool = False,
    traversal: Traversal | None = None,
    padded_fp4: bool = False,
) -> bytes:
    """Gives the 128 bytes that TMA reads. Sequences start at the innermost dimension, which has no stride.

    With a `traversal` the map is for im2col mode, and `box` is the numbers of channels and of pixels.
    """
    rank, (data_type, *modes) = len(extents), _map_codes(element, swizzle_bytes, fill_nan)
    wide, narrow = struct.Struct(f"{rank}Q").pack, struct.Struct(f"{rank}I").pack
    if rounds_to_tf32:
        data_type = int(_cuda().CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32)
    elif padded_fp4:
        data_type = int(_cuda().CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B)
    tables: list[Any] = [wide(*extents), wide(*strides_bytes, 0)]
    if traversal is None:
        name = "cuTensorMapEncodeTiled"
        tables += [narrow(*box), narrow(*[1] * rank)]
    else:
        name, corner = "cuTensorMapEncodeIm2col", struct.Struct(f"{rank - 2}i").pack
        tables += [corner(*traversal.lower_corner), corner(*traversal.upper_corner), *box]
        tables.append(narrow(*traversal.element_strides))
    memory = (ctypes.c_char * 256)()
    tensor_map = (ctypes.c_char * 128).from_buffer(memory, -ctypes.addressof(memory) % 128)
    encode = functools.partial(_raw(name), tensor_map, data_type, rank, ctypes.c_void_p(address), *tables, *modes)
    if not _has_context() or encode():
        # This thread may have no device yet, or one without TMA.
        with _on(_device_of(address)):
            status = encode()
        if status:
            raise _failure(name, _cuda().CUresult(status))
    return tensor_map.raw


class _LaunchAttribute(ctypes.Structure):
    """This is `CUlaunchAttribute`, as in cuda.h. The value is a union, of which we only set an integer at the start."""

    _fields_ = (("id", ctypes.c_int), ("value", ctypes.c_uint64 * 8))


class _LaunchConfig(ctypes.Structure):
    """This is `CUlaunchConfig`, as in cuda.h."""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_size_t),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class _LaunchBuffer(threading.local):
    """Holds the memory for one thread's launches of one kernel, and the driver call that reads it.

    The parameters lie just before the configuration, so that one `pack_into` sets them, the grid and the stream.
    That is several times quicker than building the bindings' objects for each launch.
    """

    def __init__(self, number: int, function: Any, metadata: Metadata) -> None:
        if number == 0 and not _has_context():
            _call("cuCtxSetCurrent", _context(0))  # This is the device that CUDA's runtime gives such a thread.
        format, offsets = metadata._record()
        config_offset, pack = struct.calcsize(format + "0P"), struct.Struct(format + "0P3I20sP").pack_into
        memory = ctypes.create_string_buffer(config_offset + ctypes.sizeof(_LaunchConfig))
        pointers = (ctypes.c_void_p * len(offsets))(*(ctypes.addressof(memory) + offset for offset in offsets))
        config = _LaunchConfig.from_buffer(memory, config_offset)
        # The cluster's size is compiled into the kernel, so it needs no attribute.
        flags = {
            _PROGRAMMATIC_STREAM_SERIALIZATION: metadata.launch_pdl,
            _COOPERATIVE: metadata.launch_cooperative_grid,
        }
        chosen = [_LaunchAttribute(id=attribute, value=(1,)) for attribute, is_set in flags.items() if is_set]
        self._attributes = (_LaunchAttribute * len(chosen))(*chosen)
        config.attributes, config.attribute_count = ctypes.addressof(self._attributes), len(chosen)
        # ctypes converts any other form of pointer anew for each call.
        arguments = *map(ctypes.byref, (config, ctypes.c_char.from_address(int(function)), pointers)), None
        self.parts = functools.partial(pack, memory, 0), functools.partial(_raw("cuLaunchKernelEx"), *arguments)


def _launcher(number: int, function: Any, metadata: Metadata) -> Launcher:
    buffer, num_ctas = _LaunchBuffer(number, function, metadata), metadata.num_ctas
    block_and_shared_bytes = struct.pack("4I", metadata.threads, 1, 1, metadata.shared)

    def launch(x: int, y: int, z: int, stream: int, values: list[Any]) -> None:
        pack, launch_kernel = buffer.parts
        values += x * num_ctas, y, z, block_and_shared_bytes, stream
        pack(*values)
        # The driver refuses a function while another device is current, and that is quicker to learn than to ask.
        if launch_kernel():
            with _on(number):
                status = launch_kernel()
            if status:
                raise _failure(f"launching {metadata.name}", _cuda().CUresult(status))

    return launch


class NvidiaDriver(Driver):
    """Runs kernels on CUDA devices."""

    device_kind = dlpack.CUDA
    launches_cooperatively = True

    def devices(self) -> tuple[Device, ...]:
        return tuple(map(_describe, range(_call("cuDeviceGetCount"))))

    def current_device(self) -> int:
        return int(_call("cuCtxGetDevice")) if _has_context() else 0

    def device_of(self, address: int) -> int:
        return _device_of(address)

    def load(self, number: int, image: bytes, metadata: Metadata) -> Launcher:
        with _on(number):
            function = _call("cuModuleGetFunction", _call("cuModuleLoadData", image), metadata.name.encode())
            settings = {"MAX_DYNAMIC_SHARED_SIZE_BYTES": metadata.shared}
            if metadata.num_ctas > _LARGEST_PORTABLE_CLUSTER:
                settings["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] = 1
            for name, value in settings.items():
                attribute = getattr(_cuda().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
                _call("cuFuncSetAttribute", function, attribute, value)
        return _launcher(number, function, metadata)

    def allocate(self, number: int, size_bytes: int) -> int:
        return int(_call_on(number, "cuMemAlloc", size_bytes))

    def free(self, number: int, address: int) -> None:
        with _on(number):
            # A context that a kernel has faulted frees nothing, and its error is reported by whoever waits for it.
            _cuda().cuCtxSynchronize()
            _cuda().cuMemFree(address)

    def copy(self, number: int, destination: int, source: int, size_bytes: int, stream: int) -> None:
        _call_on(number, "cuMemcpyAsync", destination, source, size_bytes, stream)

    def clear(self, number: int, address: int, size_bytes: int, stream: int) -> None:
        _call_on(number, "cuMemsetD8Async", address, 0, size_bytes, stream)

    def synchronize(self, number: int, stream: int | None = None) -> None:
        if stream is None:
            _call_on(number, "cuCtxSynchronize")
        else:
            _call_on(number, "cuStreamSynchronize", stream)

    def record_event(self, number: int, stream: int) -> Any:
        with _on(number):
            event = _call("cuEventCreate", 0)
            _call("cuEventRecord", event, stream)
        return event

    def elapsed_ms(self, number: int, start: Any, end: Any) -> float:
        with _on(number):
            _call("cuEventSynchronize", end)
            elapsed = _call("cuEventElapsedTime", start, end)
            _call("cuEventDestroy", start)
            _call("cuEventDestroy", end)
        return elapsed
