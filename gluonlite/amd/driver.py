"""Drives AMD's cards through the HIP runtime, with ctypes. Names and layouts are those of hip_runtime_api.h."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import struct
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from gluonlite.amd import rocm
from gluonlite.amd.targets import TARGETS
from gluonlite.core import dlpack
from gluonlite.core.backend import Device, Driver, Launcher, Metadata
from gluonlite.core.errors import AFTER_A_FAULT, DriverError, LaunchError

_OLDEST_RUNTIME = (6, 3)
"""Earlier ones cannot load code object version 6."""
_PROPERTIES = struct.Struct("256s40xN84xi768x256s56x")
"""This picks name, sharedMemPerBlock, multiProcessorCount and gcnArchName out of a `hipDeviceProp_tR0600`."""
_DEVICE_ORDINAL, _COPY_DEFAULT = 9, 4
_KERNEL_FAULTS = ("hipErrorIllegalAddress", "hipErrorLaunchFailure", "hipErrorAssert")


def _load_runtime() -> ctypes.CDLL:
    reasons = []
    for candidate in rocm.runtime_candidates():
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            reasons.append(str(error))
    fix = "install ROCm 6.3 or newer, and set ROCM_PATH if it is not in /opt/rocm"
    raise DriverError("there is no HIP runtime", cause=reasons[0], fix=fix)


@functools.cache
def _hip() -> ctypes.CDLL:
    """Return the runtime, with the signatures that ctypes cannot guess."""
    hip, number = _load_runtime(), c_int()
    hip.hipRuntimeGetVersion(byref(number))
    major, minor = divmod(number.value // 100_000, 100)
    if (major, minor) < _OLDEST_RUNTIME:
        raise DriverError(
            "the HIP runtime is too old",
            cause=f"{hip._name} is of ROCm {major}.{minor}, which cannot load code object version 6",
            fix="install ROCm 6.3 or newer",
        )
    hip.hipGetErrorName.restype = hip.hipGetErrorString.restype = c_char_p
    hip.hipModuleLaunchKernel.argtypes = [c_void_p, *[c_uint] * 7, *[c_void_p] * 3]
    return hip


def _failure(action: str, status: int) -> DriverError:
    name, description = (explain(status).decode() for explain in (_hip().hipGetErrorName, _hip().hipGetErrorString))
    _hip().hipGetLastError()  # Unless the error is cleared, torch reports it again as its own.
    return DriverError(f"{action} failed with {name}", cause=description, fix=AFTER_A_FAULT * (name in _KERNEL_FAULTS))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_hip(), name)(*arguments):
        raise _failure(name, status)


def _get(kind: Any, name: str, *arguments: Any) -> Any:
    """Call a function, and return what it writes to its first argument."""
    result = kind()
    _call(name, byref(result), *arguments)
    return result.value


@contextlib.contextmanager
def _on(number: int) -> Iterator[None]:
    """Make a device current, then give the thread back the one it had."""
    before = _get(c_int, "hipGetDevice")
    if before == number:
        yield
        return
    _call("hipSetDevice", number)
    try:
        yield
    finally:
        _hip().hipSetDevice(before)


def _describe(number: int) -> Device:
    properties = ctypes.create_string_buffer(_PROPERTIES.size)
    _call("hipGetDevicePropertiesR0600", properties, number)
    name, shared_bytes, compute_units, chip = _PROPERTIES.unpack(properties.raw)
    name, chip_with_settings = (text.partition(b"\0")[0].decode() for text in (name, chip))
    # The settings are as in `gfx942:sramecc+:xnack-`. Our code objects run with any of them, but on no other chip.
    chip = chip_with_settings.partition(":")[0]
    chips = {chip: chip} if chip in TARGETS else {}
    return Device(name or chip, TARGETS.get(chip, TARGETS["gfx942"]), compute_units, shared_bytes, chips)


def _launcher(number: int, function: int, metadata: Metadata) -> Launcher:
    format, offsets = metadata._record()
    record, launch_kernel, threads = struct.Struct(format), _hip().hipModuleLaunchKernel, metadata.threads
    no_extras: tuple[None, ...] = (None,)
    if metadata.launch_cooperative_grid:  # That function is the same, but for the last parameter.
        launch_kernel, no_extras = _hip().hipModuleLaunchCooperativeKernel, ()
        launch_kernel.argtypes = _hip().hipModuleLaunchKernel.argtypes[:-1]
    memory_type, pointers_type = ctypes.c_uint64 * (record.size // 8 + 1), c_void_p * len(offsets)

    def launch(x: int, y: int, z: int, stream: int, values: list[Any]) -> None:
        if x * threads >> 32:
            raise LaunchError(
                f"HIP cannot launch {x} CTAs of {threads} threads along one axis",
                fix="keep their product below 2**32: use a second axis, or a loop",
            )
        memory = memory_type()
        record.pack_into(memory, 0, *values)
        pointers = pointers_type(*map(ctypes.addressof(memory).__add__, offsets))
        with _on(number):
            status = launch_kernel(function, x, y, z, threads, 1, 1, metadata.shared, stream, pointers, *no_extras)
        if status:
            raise _failure(f"launching {metadata.name}", status)

    return launch


class AmdDriver(Driver):
    """Runs kernels on HIP devices."""

    device_kind = dlpack.ROCM
    launches_cooperatively = True

    def __init__(self) -> None:
        self._images: list[bytes] = []  # HIP may read a code object again long after loading it.

    def devices(self) -> tuple[Device, ...]:
        return tuple(map(_describe, range(_get(c_int, "hipGetDeviceCount"))))

    def current_device(self) -> int:
        return _get(c_int, "hipGetDevice")

    def device_of(self, address: int) -> int:
        return _get(c_int, "hipPointerGetAttribute", _DEVICE_ORDINAL, c_void_p(address))

    def load(self, number: int, image: bytes, metadata: Metadata) -> Launcher:
        self._images.append(image)
        with _on(number):
            module = c_void_p(_get(c_void_p, "hipModuleLoadData", image))
            return _launcher(number, _get(c_void_p, "hipModuleGetFunction", module, metadata.name.encode()), metadata)

    def allocate(self, number: int, size_bytes: int) -> int:
        with _on(number):
            return _get(c_void_p, "hipMalloc", c_size_t(size_bytes)) or 0

    def free(self, number: int, address: int) -> None:
        # hipFree waits for the device. After a fault it frees nothing, and whoever waits next reports that.
        with contextlib.suppress(DriverError), _on(number):
            _call("hipFree", c_void_p(address))

    def copy(self, number: int, destination: int, source: int, size_bytes: int, stream: int) -> None:
        with _on(number):
            ends = c_void_p(destination), c_void_p(source)
            _call("hipMemcpyAsync", *ends, c_size_t(size_bytes), _COPY_DEFAULT, c_void_p(stream))

    def clear(self, number: int, address: int, size_bytes: int, stream: int) -> None:
        with _on(number):
            _call("hipMemsetAsync", c_void_p(address), 0, c_size_t(size_bytes), c_void_p(stream))

    def synchronize(self, number: int, stream: int | None = None) -> None:
        with _on(number):
            if stream is None:
                _call("hipDeviceSynchronize")
            else:
                _call("hipStreamSynchronize", c_void_p(stream))

    def record_event(self, number: int, stream: int) -> Any:
        with _on(number):
            event = c_void_p(_get(c_void_p, "hipEventCreate"))
            _call("hipEventRecord", event, c_void_p(stream))
        return event

    def elapsed_ms(self, number: int, start: Any, end: Any) -> float:
        with _on(number):
            _call("hipEventSynchronize", end)
            elapsed = _get(c_float, "hipEventElapsedTime", start, end)
            _call("hipEventDestroy", start)
            _call("hipEventDestroy", end)
        return elapsed
