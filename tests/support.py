"""What tests of every part share."""

import linecache
import math
from contextlib import contextmanager

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl


def offsets(shape, layout):
    """The row-major number of each element."""
    total = 0
    for axis, extent in enumerate(shape):
        others = [dim for dim in range(len(shape)) if dim != axis]
        line = layout
        for dim in reversed(others):
            line = line and gl.SliceLayout(dim, line)
        total = total + gl.expand_dims(gl.arange(0, extent, line), others) * math.prod(shape[axis + 1 :])
    return total


def integers(*shape, dtype=np.float16, seed=0):
    """Their products and sums are exact in float32, so only the last rounding remains."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


def needs(device, feature):
    """Skips the test unless the target has the feature. A misspelt one would skip it everywhere, so that fails."""
    targets = (target for backend in gluon.backends.backends.values() for target in backend.compiler.targets.values())
    assert any(feature in target.features for target in targets), f"no target has the feature {feature!r}"
    if feature not in gluon.device_info(target=device.target).target.features:
        pytest.skip(f"{device.target} lacks {feature}")


@contextmanager
def reported(kind, line, *phrases):
    """Expects an error with a fix, at a line that contains `line`, and with each of the `phrases` in its text.

    `kind` is a kind of `KernelFault`, or a class.
    """
    with pytest.raises(gluon.KernelFault if isinstance(kind, str) else kind) as caught:
        yield caught
    error, text = caught.value, str(caught.value)
    assert not isinstance(kind, str) or error.kind == kind, text
    assert line in linecache.getline(error.location.file, error.location.line), text
    assert text.startswith(f"{error.location.file}:{error.location.line}:") and error.fix, text
    for phrase in phrases:
        assert phrase in text, text
