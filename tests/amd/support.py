"""What the AMD tests share."""

import contextlib
import linecache
import re

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl

ROW = gl.BlockedLayout([4], [64], [4], [0])
TILE = gl.BlockedLayout([1, 8], [8, 8], [4, 1], [1, 0])
FP8 = {
    "gfx942": (ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz),
    "gfx950": (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
}
only_gfx942 = pytest.mark.parametrize("device", ["gfx942"], indirect=True)
only_gfx950 = pytest.mark.parametrize("device", ["gfx950"], indirect=True)


def version(device):
    return {"gfx942": 3, "gfx950": 4}[device.target]


def e2m1(codes, axis):
    """The values in bytes that each hold two along `axis`, low half first."""
    shape = [2 * extent if dim == axis else extent for dim, extent in enumerate(codes.shape)]
    nibbles = np.stack([codes & 15, codes >> 4], axis + 1).reshape(shape)
    return nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float64)


def count(kernel, instruction):
    """How many instructions in the kernel's assembly start with this pattern."""
    return len(re.findall(rf"(?m)^\t{instruction}", kernel.asm["amdgcn"]))


@contextlib.contextmanager
def reported(message, at, kind=gluon.CompilationError):
    """Expects an error that matches `message`, at a line that has the text `at`."""
    with pytest.raises(kind, match=message) as caught:
        yield
    assert at in linecache.getline(caught.value.location.file, caught.value.location.line)
