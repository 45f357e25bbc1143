"""Correct kernels with one thing changed, and what their errors must say."""

import itertools
import linecache
import sys
import types
from contextlib import contextmanager
from pathlib import Path

import pytest

import gluonlite as gluon

SAMPLES = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("samples").glob("*.py"))}
_numbers = itertools.count()


def load(name, source):
    """A module made from `source`, whose lines errors can show."""
    module = types.ModuleType(f"{name}_{next(_numbers)}")
    module.__file__ = file = f"{module.__name__}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]
    return module


def variant(name, *changes):
    """The sample `name`, after replacing each even-numbered text in `changes` by the one that follows it."""
    source = SAMPLES[name]
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source, f"{name} has no {old!r}"
        source = source.replace(old, new)
    return load(name, source)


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
