"""What the AMD tests share."""

import contextlib
import linecache
import re

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl

ROW = gl.BlockedLayout([4], [64], [4], [0])
TILE = gl.BlockedLayout([1, 8], [8, 8], [4, 1], [1, 0])
only_gfx950 = pytest.mark.parametrize("device", ["gfx950"], indirect=True)


def version(device):
    return {"gfx942": 3, "gfx950": 4}[device.target]


def integers(shape, dtype, seed=0):
    """Every type holds them, and their products and sums are exact."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def count(kernel, instruction):
    """How many instructions in the kernel's assembly start with this pattern."""
    return len(re.findall(rf"(?m)^\t{instruction}", kernel.asm["amdgcn"]))


@contextlib.contextmanager
def reported(message, at, kind=gluon.CompilationError):
    """Expects an error that matches `message`, at a line that has the text `at`."""
    with pytest.raises(kind, match=message) as caught:
        yield
    assert at in linecache.getline(caught.value.location.file, caught.value.location.line)
