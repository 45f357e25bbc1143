"""In a running process, a kernel follows the Python that it reads."""

import collections
import dataclasses
import decimal
import gc
import os
import signal
import sys
import threading
import time
import types

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import lowering
from tests.runtime.support import load

PROGRAM = """
import argparse, collections, dataclasses, functools, threading, types
import settings

GLOBAL = gl.constexpr(1)
LIST = [1, collections.OrderedDict({"key": 1})]
SET, TABLE, CHAIN = {0}, {"one": 1}, collections.ChainMap({}, {"key": 1})
SPACE, ARGUMENTS, LOCAL = types.SimpleNamespace(item=1), argparse.Namespace(extra=1), threading.local()
DEEP = LOCAL.item = 1

class Base:
    scale = 1
    def method(self): return 1
    def __call__(self): return self.scale
    @property
    def computed(self): return self.scale
    @classmethod
    def of_class(cls): return cls.scale

class Derived(Base):
    pass

@dataclasses.dataclass(slots=True)
class Slotted:
    size: int

class Forwarding:
    def __init__(self, inner): self._inner = inner
    def __getattr__(self, name): return getattr(self._inner, name)

OBJECT, SLOTTED, FORWARDING = Derived(), Slotted(1), Forwarding(types.SimpleNamespace(item=1))

def plain(extra=0): return DEEP + extra
def three(*_): return 3
def late():
    from settings import VALUE
    return VALUE
PARTIAL = functools.partial(plain)

@gluon.jit
def callee(): return 1
@gluon.jit
def other(): return 3

@gluon.aggregate
class Record:
    field: gl.constexpr
    SHARED = 1
    act = callee

def make(closed):
    @gluon.jit
    def kernel(out, NAME: gl.constexpr = "VALUE", GIVEN: gl.constexpr = SPACE):
        gl.store(out, EXPRESSION + 0 * closed)
    return kernel
kernel = make(1)
"""


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Makes a kernel that stores an expression. Gives a function that launches it, and one that runs a statement."""
    settings = types.ModuleType("settings")
    settings.VALUE = 1
    monkeypatch.setitem(sys.modules, "settings", settings)

    def make(expression):
        scope = load(tmp_path / "program.py", PROGRAM.replace("EXPRESSION", expression))

        def launch():
            scope["kernel"][(1,)](out := np.zeros(1, np.int32))
            return out[0]

        return launch, lambda statement: exec(statement, scope)

    return make


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("GLOBAL", "GLOBAL = gl.constexpr(3)"),
        ("GLOBAL", "GLOBAL.value = 3"),
        ("closed", "kernel.fn.__closure__[0].cell_contents = 3"),
        ("abs(1)", "abs = three"),
        ("LIST[0]", "LIST[0] = 3"),
        ("LIST[1]['key']", "LIST[1]['key'] = 3"),
        ("len(SET)", "SET.update([5, 6])"),
        ("TABLE.get('three', 1)", "TABLE['three'] = TABLE.pop('one') + 2"),
        ("CHAIN['key']", "CHAIN['key'] = 3"),
        ("SPACE.item", "SPACE.item = 3"),
        ("GIVEN.item", "SPACE.item = 3"),
        ("ARGUMENTS.extra", "ARGUMENTS.extra = 3"),
        ("LOCAL.item", "LOCAL.item = 3"),
        ("SLOTTED.size", "SLOTTED.size = 3"),
        ("FORWARDING.item", "FORWARDING._inner.item = 3"),
        ("OBJECT.scale", "OBJECT.scale = 3"),
        ("OBJECT.scale", "OBJECT.__dict__ = {'scale': 3}"),
        ("OBJECT.scale", "OBJECT.__class__ = type('Other', (), {'scale': 3})"),
        ("OBJECT.scale", "Derived.scale = 3"),
        ("OBJECT.computed", "Base.scale = 3"),
        ("OBJECT()", "Base.scale = 3"),
        ("OBJECT()", "Base.__call__ = three"),
        ("OBJECT.method()", "Base.method = three"),
        ("Derived.of_class()", "Base.scale = 3"),
        ("getattr(OBJECT, 'absent', 1)", "OBJECT.absent = 3"),
        ("plain()", "DEEP = 3"),
        ("plain()", "plain.__defaults__ = (2,)"),
        ("plain()", "plain.__code__ = three.__code__"),
        ("PARTIAL()", "DEEP = 3"),
        ("callee()", "callee = other"),
        ("Record.SHARED", "Record.SHARED = 3"),
        ("Record.act()", "Record.act = other"),
        ("settings.VALUE", "settings.VALUE = 3"),
        ("getattr(settings, NAME)", "settings.VALUE = 3"),
        ("getattr(settings, 'val'.upper() + 'UE')", "settings.VALUE = 3"),
        ("late()", "settings.VALUE = 3"),
    ],
)
def test_a_change_is_seen_at_the_next_launch(program, traces, expression, change):
    launch, run = program(expression)
    assert launch() == launch() == 1
    run(change)
    assert launch() == launch() == 3
    assert len(traces) == 2


def test_what_the_kernel_does_not_read_may_change_freely(program, traces):
    launch, run = program("OBJECT.scale + DEEP")
    run("OBJECT.steps = 0; DEEP = 1000")
    for _ in range(3):
        run("OBJECT.steps += 1; out = OBJECT.steps; settings.VALUE += 1; DEEP = int('1000')")
        assert launch() == 1001
    assert len(traces) == 1


def test_switching_back_and_forth_traces_each_version_once(program, traces):
    launch, run = program("DEEP")
    for value in (1, 2, 1, 2, 1):
        run(f"DEEP = {value}")
        assert launch() == value
    assert len(traces) == 2


def test_a_change_that_leaves_the_trace_alone_compiles_nothing(program, traces, compiles):
    launch, run = program("len(LIST)")
    assert launch() == 2
    run("LIST[0] = 9")
    assert launch() == 2
    assert (len(traces), len(compiles)) == (2, 1)


@dataclasses.dataclass(frozen=True)
class Frozen:
    item: object
    hidden: int = dataclasses.field(default=0, compare=False)


@dataclasses.dataclass(slots=True)
class Changing:
    item: object


@gluon.jit
def store_text_length(out, VALUE: gl.constexpr):
    gl.store(out, len(repr(VALUE)))


def text_length(value):
    store_text_length[(1,)](out := np.zeros(1, np.int32), value)
    return out[0]


@pytest.mark.parametrize(
    "pair",
    [
        (Frozen(4), Frozen(4.0)),
        (Frozen((1, 0.0)), Frozen((1, -0.0))),
        (Frozen(1), Frozen(1, hidden=100)),
        (Changing(1), Changing(True)),
        ({"key": 1}, {"key": 1.0}),
        ({1: 0}, {True: 0}),
        (frozenset([1]), frozenset([1.0])),
        (collections.OrderedDict(key=1), collections.OrderedDict(key=True)),
        (decimal.Decimal("1"), decimal.Decimal("1.00")),
        (np.float32(0), np.float32(-0.0)),
        (0j, complex(-0.0, 0)),
        (range(0), range(10, 10)),
    ],
    ids=repr,
)
def test_constexprs_that_are_equal_but_not_the_same_get_their_own_kernels(pair):
    assert pair[0] == pair[1]
    assert list(map(text_length, pair)) == [len(repr(value)) for value in pair]


def test_a_constexpr_counts_by_its_contents_at_each_launch(traces):
    first, fresh = Changing("a"), gluon.jit(store_text_length.fn)
    assert fresh.warmup(gl.int32, first) is fresh.warmup(gl.int32, Changing("a"))
    assert len(traces) == 1
    before = text_length(first)
    first.item = "abc"
    assert (text_length(Changing("a")), text_length(first)) == (before, before + 2)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("stage", ["tracing", "lowering"])
def test_a_child_that_is_forked_while_a_thread_compiles_can_compile(monkeypatch, cache_dir, stage):
    inside, forked, prepare = threading.Event(), threading.Event(), lowering.prepare

    def pause_in_tracing():
        if stage == "tracing":
            inside.set()
            assert forked.wait(20), "the fork should not wait for the user's Python"

    def pause_in_lowering(kernel):
        if not inside.is_set():
            inside.set()
            time.sleep(0.1)
        return prepare(kernel)

    @gluon.autotune([gluon.Config({})], key=[])
    @gluon.jit
    def kernel(out, PAUSE: gl.constexpr):
        if PAUSE:
            pause_in_tracing()
        gl.store(out, 7)

    monkeypatch.setattr(lowering, "prepare", pause_in_lowering)
    out = np.zeros(1, np.int32)
    thread = threading.Thread(target=kernel[(1,)], args=(out, True))
    import gluonlite.simulator  # noqa: F401 (so that the other thread is not half way through importing it)

    thread.start()
    assert inside.wait(20)
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            kernel[(1,)](out, False)
            status = int(out[0] != 7 or not gc.isenabled())
        finally:
            os._exit(status)
    forked.set()
    thread.join()
    assert (os.waitpid(child, 0)[1], out[0]) == (0, 7)


def test_new_objects_that_lead_to_the_same_trace_share_a_kernel(compiles):
    @gluon.jit
    def kernel(out, RULE: gl.constexpr):
        gl.store(out, RULE())

    first, second = (kernel[(1,)](np.zeros(1, np.int32), lambda: 7) for _ in range(2))
    assert (first is second, len(compiles)) == (True, 1)
