import errno
import hashlib
import os
import shutil
import signal
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.runtime import cache
from tests.runtime.support import add, finish, load, python, start, write

pytestmark = pytest.mark.usefixtures("cache_dir")

PROGRAM = """
import argparse, collections, dataclasses, enum, functools, types
import settings

GLOBAL = gl.constexpr(1)
SHADOWED = gl.constexpr(1)
LIST = [1, collections.OrderedDict({"key": 1})]
SPACE = types.SimpleNamespace(item=1)
ARGUMENTS = argparse.Namespace(extra=0)
DEEP = 1

class Mode(enum.Enum):
    ONLY = 1

@dataclasses.dataclass
class Sizes:
    size: int
SIZES = Sizes(1)

@functools.cache
def plain():
    return DEEP * 1 + ARGUMENTS.extra

@gluon.constexpr_function
def folded():
    return plain.__wrapped__() + LIST[0] + LIST[1]["key"] + SPACE.item + SIZES.size + Mode.ONLY.value

@gluon.jit
def callee(default: gl.constexpr = 1):
    return default + 1

@gluon.aggregate
class Record:
    field: gl.constexpr
    SHARED = 1

    @gluon.jit
    def method(self):
        return self.field + Record.SHARED + 1

def make(closed):
    @gluon.jit
    def kernel(out):
        SHADOWED = SHADOWED * 2
        gl.store(out, GLOBAL + SHADOWED + folded() + callee() + Record(0).method() + closed + settings.VALUE)
    return kernel

kernel = make(1)
"""
TOTAL = 15


@pytest.fixture
def settings(monkeypatch):
    module = types.ModuleType("settings")
    module.VALUE = 1
    monkeypatch.setitem(sys.modules, "settings", module)
    return module


def total(kernel):
    """What the kernel stores. Warming up first takes it from the disk if it is there."""
    out = np.zeros(1, np.int32)
    assert kernel.warmup(out) is kernel[(1,)](out)
    return out[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GLOBAL = gl.constexpr(1)", "GLOBAL = gl.constexpr(3)"),
        ("SHADOWED = gl.constexpr(1)", "SHADOWED = gl.constexpr(2)"),
        ('"key": 1', '"key": 3'),
        ("item=1", "item=3"),
        ("extra=0", "extra=2"),
        ("DEEP = 1", "DEEP = 3"),
        ("DEEP * 1", "DEEP * 3"),
        ("ONLY = 1", "ONLY = 3"),
        ("Sizes(1)", "Sizes(3)"),
        ("default + 1", "default + 3"),
        ("gl.constexpr = 1", "gl.constexpr = 3"),
        ("SHARED = 1", "SHARED = 3"),
        ("SHARED + 1", "SHARED + 3"),
        ("make(1)", "make(3)"),
    ],
)
def test_editing_what_a_kernel_reads_recompiles(tmp_path, settings, compiles, old, new):
    assert old in PROGRAM
    sources = [PROGRAM, PROGRAM, PROGRAM.replace(old, new)]
    assert [total(load(tmp_path / "program.py", source)["kernel"]) for source in sources] == [TOTAL, TOTAL, TOTAL + 2]
    assert len(compiles) == 2


LATE = """
import settings

@gluon.constexpr_function
def imports_late():
    from settings import VALUE
    return VALUE

@gluon.constexpr_function
def reads_the_environment():
    import os
    return int(os.environ["A_SETTING"])

@gluon.constexpr_function
def reads_a_file():
    with open(settings.PATH) as file:
        return int(file.read())

@gluon.jit
def kernel(out):
    gl.store(out, EXPRESSION)
"""


@pytest.mark.parametrize(
    "expression",
    ["getattr(settings, 'VAL' + 'UE')", "imports_late()", "settings.LAZY", "reads_the_environment()", "reads_a_file()"],
)
def test_the_key_is_the_trace_however_a_value_is_reached(tmp_path, monkeypatch, settings, compiles, expression):
    settings.PATH, settings.__getattr__ = tmp_path / "value", lambda name: vars(settings)["VALUE"]
    for value in (1, 1, 7):
        settings.VALUE = value
        settings.PATH.write_text(str(value))
        monkeypatch.setenv("A_SETTING", str(value))
        assert total(load(tmp_path / "program.py", LATE.replace("EXPRESSION", expression))["kernel"]) == value
    assert len(compiles) == 2


def test_an_edit_that_leaves_the_trace_alone_compiles_nothing(tmp_path, compiles):
    source = "import threading\nHELD = threading.Lock(), {}\n@gluon.jit\ndef kernel(out):\n  gl.store(out, len(HELD))"
    assert [total(load(tmp_path / "program.py", source.format(item))["kernel"]) for item in (1, 5)] == [2, 2]
    assert len(compiles) == 1


def test_a_remembered_value_is_computed_once_for_each_key():
    values = [gluon.remembered(("tiles", size), lambda: (size, turn)) for turn, size in enumerate([1, 2, 1])]  # noqa: B023
    assert values == [[1, 0], [2, 1], [1, 0]]


def fresh_cubin(**options):
    return (
        gluon.jit(add.fn).warmup(gl.float32, gl.float32, gl.float32, 7, **{"target": "sm_90a"} | options).asm["cubin"]
    )


def test_options_and_versions_are_in_the_key(compiles, monkeypatch):
    changes = [{}, {"target": "sm_80"}, {"num_warps": 2}, {"maxnreg": 64}, {"debug": True}, {"BLOCK": 256}]
    for options in changes * 2:
        fresh_cubin(**options)
    assert len(compiles) == len(changes)
    monkeypatch.setattr("gluonlite.nvidia.compiler.NvidiaCompiler.assembler_version", lambda self: "another ptxas")
    fresh_cubin()
    monkeypatch.setattr("gluonlite.runtime.cache.compiler_version", lambda: "another gluonlite")
    fresh_cubin()
    assert len(compiles) == len(changes) + 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry, other: entry[: len(entry) // 2],
        lambda entry, other: entry[:-1] + bytes([entry[-1] ^ 1]),
        lambda entry, other: b"",
        lambda entry, other: entry.replace(b"cache 1", b"cache 2", 1),
        lambda entry, other: other,
    ],
    ids=["truncated", "one bit", "empty", "later format", "another key's"],
)
def test_a_damaged_cache_costs_one_recompile(compiles, damage):
    expected = fresh_cubin()
    entries = {path: path.read_bytes() for path, _ in cache.files()}
    assert len(entries) == 3
    for (path, entry), other in zip(entries.items(), [*entries.values()][1:] + [*entries.values()]):
        path.write_bytes(damage(entry, other))
    assert fresh_cubin() == fresh_cubin() == expected
    assert len(compiles) == 2


def test_a_cache_that_cannot_be_made_costs_recompiles(cache_dir, compiles):
    cache_dir.write_text("a file is in the way")
    assert fresh_cubin() == fresh_cubin()
    assert len(compiles) == 2


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_nothing(cache_dir, monkeypatch, code):
    write_bytes = Path.write_bytes

    def write_half(path, data):
        if not path.is_relative_to(cache_dir):
            return write_bytes(path, data)
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert fresh_cubin().startswith(b"\x7fELF")
    assert cache.files() == []


def test_the_size_is_bounded_and_used_entries_stay(cache_dir, monkeypatch):
    monkeypatch.setenv("GLUONLITE_CACHE_MIB", "1")
    kept = cache.key_of("kept")
    cache.store(kept, "facts", b"data")
    stranger = cache_dir / kept[0] / "notes.txt"
    stranger.write_bytes(bytes(100_000))
    for number in range(400):
        cache.store(cache.key_of(number), None, bytes(10_000))
        assert cache.load(kept) == ("facts", b"data")
    assert 2**19 < sum(status.st_size for _, status in cache.files()) <= 2**20
    cache.clear()
    assert [path for path in cache_dir.rglob("*") if path.is_file()] == [stranger]


RANK = """
import hashlib, os, pathlib, signal, sys
from tests.runtime.support import add

def die_while_writing(path, data):
    with path.open("wb") as file:
        file.write(data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

if "victim" in sys.argv:
    # It must write, however far the others have got.
    gluon.runtime.cache.load = lambda key: None
    pathlib.Path.write_bytes = die_while_writing
kernel = add.warmup(gl.float32, gl.float32, gl.float32, 7, target="sm_90a")
print(hashlib.sha256(kernel.asm["cubin"]).hexdigest(), kernel.n_regs, kernel.metadata.threads)
if "check" in sys.argv:
    print({"jaxlib", "llvmlite"} & set(sys.modules))
else:
    import numpy as np
    x = np.arange(7, dtype=np.float32)
    assert add[(1,)](x, x, x, 7, target="sm_90a") is kernel
    print(x.sum())
"""


def test_eight_ranks_race_and_one_is_killed_then_a_hit_loads_no_compiler(tmp_path, cache_dir):
    script = write(tmp_path / "rank.py", RANK)
    victim, others = start(script, "victim"), [start(script) for _ in range(7)]
    finish(victim, -signal.SIGKILL)
    (output,) = {finish(process) for process in others}
    assert sorted(path.suffix for path, _ in cache.files()) == [".entry"] * 3 + [".partial"]
    assert python(script, "check") == output.replace("42.0", "set()") != output
    shutil.rmtree(cache_dir)
    kernel = gluon.jit(add.fn).warmup(gl.float32, gl.float32, gl.float32, 7, target="sm_90a")
    assert output.split()[0] == hashlib.sha256(kernel.asm["cubin"]).hexdigest()
