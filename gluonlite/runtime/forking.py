"""Lets a process fork while its other threads compile, as data loaders and process pools do.

The child has only the thread that forked, so a lock that another thread held would stay locked for ever. That includes
the locks inside LLVM and those of modules half imported. A fork therefore waits until no other thread is in one of the
compiler's own stages. Tracing runs the user's Python, which may take any time, so it holds no lock and delays no fork.
"""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_changed = threading.Condition()
_in_stages: list[int] = []
_pausing_collector: list[int] = []


@contextlib.contextmanager
def delayed() -> Iterator[None]:
    """Makes a fork by any other thread wait until the `with` is over."""
    with _changed:
        _in_stages.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _in_stages.remove(threading.get_ident())
            _changed.notify_all()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turns off the garbage collector, but not in a child that is forked meanwhile.

    The compiler makes objects by the hundred thousand, and each batch would have the collector walk the whole heap.
    """
    if not gc.isenabled():
        yield
        return
    _pausing_collector.append(threading.get_ident())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        with contextlib.suppress(ValueError):  # This thread has forked, and is now the child's.
            _pausing_collector.remove(threading.get_ident())


def _before_fork() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_in_stages) <= {threading.get_ident()})


def _in_child() -> None:
    _changed.release()
    if _pausing_collector:
        _pausing_collector.clear()
        gc.enable()


os.register_at_fork(before=_before_fork, after_in_parent=_changed.release, after_in_child=_in_child)
