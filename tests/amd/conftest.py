"""Every test here that takes `device` runs for both chips, and each kernel that it launches must link."""

import dataclasses
import warnings

import pytest

import gluonlite as gluon


@pytest.fixture(params=["gfx942", "gfx950"])
def device(request, device, monkeypatch):
    if device.is_gpu and device.target != request.param:
        pytest.skip(f"the GPU is no {request.param}")
    monkeypatch.setenv("GLUONLITE_TARGET", request.param)
    with gluon.record_launches() as kernels:
        yield dataclasses.replace(device, target=request.param)
    with warnings.catch_warnings(action="ignore", category=gluon.PerformanceWarning):
        for kernel in dict.fromkeys(kernels):
            try:
                assert kernel.asm["hsaco"].startswith(b"\x7fELF")
            except gluon.ToolchainError as error:
                if "is not installed" not in error.summary:
                    raise
                pytest.skip(error.summary)
