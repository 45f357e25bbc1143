"""Ordinary Triton kernels give the right values with no layouts, and are as wide and as fast as their source allows."""

import re

import pytest

import gluonlite as gluon
from benchmarks import plain_triton_kernels
from tests.auto_layouts.ordinary import LAUNCHES

pytestmark = pytest.mark.filterwarnings("error::gluonlite.PerformanceWarning")
OTHER_TARGETS = [
    "gfx942",
    *(pytest.param(name, marks=pytest.mark.long) for name in ("sm_80", "sm_86", "sm_89", "gfx950")),
]
PRODUCTS = ["matmul", "grouped_matmul", "attention"]


class Host:
    put = get = staticmethod(gluon.to_host)


def compiled(name, target="sm_90a"):
    return LAUNCHES[name]().compile(getattr(plain_triton_kernels, name), target)


@pytest.mark.parametrize("name", LAUNCHES)
def test_values(device, name):
    LAUNCHES[name]().run(getattr(plain_triton_kernels, name), device)


@pytest.mark.parametrize("target", OTHER_TARGETS)
@pytest.mark.parametrize("name", LAUNCHES)
def test_values_on_other_targets(name, target):
    LAUNCHES[name]().run(getattr(plain_triton_kernels, name), Host, target=target)


@pytest.mark.parametrize("name", ["add", "transpose", *PRODUCTS])
def test_every_tile_moves_16_bytes_at_a_time(name):
    accesses = re.findall(r"(?:ld|st)\.global\S*", compiled(name).asm["ptx"])
    narrow = [access for access in accesses if ".v4.b32" not in access]
    assert len(narrow) == (2 if name == "grouped_matmul" else 0)  # It reads where a group starts and ends.


@pytest.mark.parametrize(
    ("target", "instruction"), [("sm_90a", "wgmma.mma"), ("sm_80", "mma.sync"), ("gfx942", "mfma")]
)
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_use_the_tensor_cores_and_convert_only_their_result(name, target, instruction):
    kernel = compiled(name, target)
    assert instruction in kernel.asm["llir"]
    assert {entry.expression for entry in kernel.layouts.conversions if not entry.is_for_dot} <= {"result"}


@pytest.mark.parametrize("name", sorted({*LAUNCHES} - {"transpose", *PRODUCTS}))
def test_the_others_need_no_conversion(name):
    assert compiled(name).layouts.conversions == ()
