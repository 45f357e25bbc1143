"""Correct kernels with one thing changed."""

import itertools
import linecache
import sys
import types
from pathlib import Path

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
