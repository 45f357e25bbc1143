"""Finds which GPUs there are, and where a launch will run."""

from __future__ import annotations

import dataclasses
import functools
import os
import sys
from typing import Any, NamedTuple

from gluonlite import backends
from gluonlite.core import arrays
from gluonlite.core.arrays import HOST, ArrayView, Place
from gluonlite.core.backend import Device, Driver
from gluonlite.core.errors import Error, LaunchError
from gluonlite.core.target import Target

# Few enough that a small problem takes a persistent kernel round its loop more than once.
_SIMULATED_MULTIPROCESSORS = 4


class Gpu(NamedTuple):
    """Pairs one device with the driver that runs it."""

    driver: Driver
    number: int
    device: Device

    @property
    def place(self) -> Place:
        return Place(self.driver.device_kind, self.number)

    def current_stream(self) -> int:
        """Gives torch's current stream here if torch has started using GPUs, else the default stream."""
        torch = sys.modules.get("torch")
        return arrays.torch_stream(self.number)() if torch and torch.cuda.is_initialized() else 0


@functools.cache
def _devices_or_reason(driver: Driver) -> tuple[Device, ...] | Error:
    try:
        return driver.devices()
    except Error as error:
        return error


def _driver_for(place: Place) -> Driver:
    for backend in backends.backends.values():
        if backend.driver.device_kind == place.kind:
            return backend.driver
    raise LaunchError(f"no back end runs kernels on {place}", fix="move the array to the host or a supported GPU")


@functools.cache
def gpu_at(place: Place) -> Gpu:
    """Gives the GPU that holds an array. Raises an error that says what is missing if we cannot drive it."""
    driver = _driver_for(place)
    devices = _devices_or_reason(driver)
    if isinstance(devices, Error):
        raise type(devices)(devices.summary, cause=devices.cause, fix=devices.fix)
    return Gpu(driver, place.number, devices[place.number])


def current_gpu() -> Gpu | None:
    """Gives this thread's GPU. If no target runs on that one, it gives the first that has a target, or else None."""
    others = []
    for backend in backends.backends.values():
        driver, found = backend.driver, _devices_or_reason(backend.driver)
        if isinstance(found, Error):
            continue
        if found[number := driver.current_device()].chips:
            return gpu_at(Place(driver.device_kind, number))
        others += [Place(driver.device_kind, number) for number, device in enumerate(found) if device.chips]
    return gpu_at(others[0]) if others else None


def place_of(array: ArrayView) -> Place:
    """Says where an array is. It asks the driver if the array's framework does not tell."""
    if array.device.number >= 0:
        return array.device
    driver = _driver_for(array.device)
    return Place(array.device.kind, driver.device_of(array.address) if array.address else driver.current_device())


def gpu_for(place: Place | None, target: str | Target | None) -> Gpu | None:
    """Gives the GPU that runs a launch on arrays at `place`, or None for the simulator.

    With no arrays, that is the current GPU, unless it cannot run the target that was asked for.
    """
    if place is not None:
        return None if place == HOST else gpu_at(place)
    gpu = current_gpu()
    return gpu if gpu and (target is None or backends.find_target(target)[1].name in gpu.device.chips) else None


def default_target_name() -> str:
    """Gives the target for when there is no GPU to decide it."""
    return os.environ.get("GLUONLITE_TARGET") or "sm_90a"


def choose_target(gpu: Gpu | None, target: str | Target | None) -> tuple[backends.Backend, Target]:
    """Gives the target that was asked for, else the GPU's, else the default."""
    return backends.find_target(target or (gpu.device.target if gpu else default_target_name()))


def device_info(array: Any = None, target: str | Target | None = None) -> Device:
    """Describes where a kernel would run, given one of its arrays and its `target` option.

    The result has `name`, `is_gpu`, `multiprocessors`, `shared_bytes` and `target`. With no array it describes the
    current GPU, or the simulator if there is none.
    """
    place = None
    if array is not None:
        place = arrays.place_of_tensor(array) if arrays.is_tensor(array) else place_of(arrays.view(array))
    gpu = gpu_for(place, target)
    if gpu and target is None:
        return gpu.device
    chosen = choose_target(gpu, target)[1]
    if gpu:
        return dataclasses.replace(gpu.device, target=chosen)
    return Device("simulator", chosen, _SIMULATED_MULTIPROCESSORS, chosen.shared_bytes, is_gpu=False)
