"""These tests run on a card only if it has tensor memory. Anywhere else they run in the simulator, for sm_100a."""

import dataclasses

import pytest

import gluonlite as gluon


@pytest.fixture(autouse=True)
def device(device, monkeypatch, request):
    if "tcgen05" not in gluon.device_info(target=device.target).target.features:
        device = dataclasses.replace(device, is_gpu=False, target="sm_100a")
    if not device.is_gpu:
        request.getfixturevalue("no_gpu")
    monkeypatch.setenv("GLUONLITE_TARGET", device.target)
    return device
