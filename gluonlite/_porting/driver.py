"""`driver.active`, which Gluon programs ask about the current device."""

from __future__ import annotations

from typing import Any

from gluonlite.core.target import Target
from gluonlite.language import target_info
from gluonlite.runtime import devices

__all__ = ["active"]


class ActiveDriver:
    """Answers for the current GPU, or for the simulator if there is none."""

    def get_current_target(self) -> Target:
        """Returns the default target, or while a kernel compiles, that kernel's target."""
        return target_info.current_target()

    def get_current_device(self) -> int:
        """Returns the number of the current GPU, or 0 for the simulator."""
        gpu = devices.current_gpu()
        return gpu.number if gpu else 0

    @property
    def utils(self) -> ActiveDriver:
        """Gluon programs look here for `get_device_properties`."""
        return self

    def get_device_properties(self, number: int) -> dict[str, int]:
        """Returns a device's `multiprocessor_count`, `max_shared_mem`, `warpSize` and, on NVIDIA, `max_num_regs`."""
        gpu = devices.current_gpu()
        device = devices.gpu_at(gpu.place._replace(number=number or 0)).device if gpu else devices.device_info()
        return {
            "multiprocessor_count": device.multiprocessors,
            "max_shared_mem": device.shared_bytes,
            "warpSize": device.target.warp_size,
        } | ({"max_num_regs": 65536} if device.target.backend == "cuda" else {})

    def get_active_torch_device(self) -> Any:
        """Returns the `torch.device` on which to make a kernel's arguments."""
        import torch

        gpu = devices.current_gpu()
        return torch.device("cuda", gpu.number) if gpu else torch.device("cpu")


active = ActiveDriver()
