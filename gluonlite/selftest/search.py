"""Examines many seeds at once, each in a child process that may crash, hang or lose the card without ending the run."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import queue
import signal
import threading
import warnings
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import gluonlite
from gluonlite.core.target import Target
from gluonlite.selftest.blackwell.cases import SEEDS_PER_CASE, cases_for, kernel_for
from gluonlite.selftest.kernel import RandomKernel
from gluonlite.selftest.shrinking import shrink
from gluonlite.selftest.statements import random_kernel
from gluonlite.selftest.trial import Finding, examine, reproduction
from gluonlite.selftest.writer import Recipe

_PATIENCE_S = 60
_FAREWELL_S = 5
"""How long a process has to end by itself, which lets it release its semaphores."""
_KERNELS_PER_PROCESS = 2000
"""A loaded kernel stays on the card until its process ends, so a process is replaced after this many."""


def _serve(connection: Connection, target: str, on_card: bool) -> None:
    """Answer each kernel, until None comes, with its finding or with the error that keeps it from being examined."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its children.
    os.environ["GLUONLITE_CACHE_MIB"] = "0"  # Random kernels would push the user's own out of the disk cache.
    warnings.simplefilter("ignore", gluonlite.PerformanceWarning)
    for count, kernel in enumerate(iter(connection.recv, None)):
        try:
            connection.send(examine(kernel, target, on_card))
        except gluonlite.Error as error:
            connection.send(error)
        if count == 0:
            gc.freeze()  # The first kernel imports the compiler, which the collector need not walk again.


class _Examiner:
    """Examines kernels in a child process, which it starts again when it must."""

    def __init__(self, target: str, on_card: bool) -> None:
        self._arguments = target, on_card
        self._kernels_left = 0
        self._process: multiprocessing.process.BaseProcess | None = None

    def __call__(self, kernel: RandomKernel) -> Finding | None:
        if not self._kernels_left:
            self._start()
        self._kernels_left -= 1
        try:
            self._connection.send(kernel)
            if self._connection.poll(_PATIENCE_S):
                answer = self._connection.recv()
            else:
                answer = Finding("the launch hangs", f"It had not ended after {_PATIENCE_S} s.", ruins_process=True)
        except (EOFError, ConnectionError):
            answer = Finding("the process dies", "Whatever it printed is above.", ruins_process=True)
        if isinstance(answer, gluonlite.Error):
            raise answer
        if answer and answer.ruins_process:
            self.close()
        return answer

    def _start(self) -> None:
        self.close()
        context = multiprocessing.get_context("spawn")  # A forked process cannot use the card.
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, *self._arguments), daemon=True)
        self._process.start()
        other_end.close()
        self._kernels_left = _KERNELS_PER_PROCESS

    def close(self) -> None:
        if self._process:
            with contextlib.suppress(ConnectionError):
                self._connection.send(None)
            self._process.join(_FAREWELL_S)
            self._process.kill()
            self._process.join()
            self._connection.close()
        self._process, self._kernels_left = None, 0


class _Stopped(Exception):
    """The caller wants no more results."""


def kernel_of(seed: int, target: Target) -> RandomKernel:
    """Return the kernel of a seed. On Blackwell, some seeds go through the cases for its own instructions in turn."""
    turn, others = divmod(seed, SEEDS_PER_CASE)
    if not others and (cases := cases_for(target.features)):
        return kernel_for(cases[turn % len(cases)], seed)
    return random_kernel(seed, Recipe(lanes=target.warp_size))


def search(seeds: range, target: str, on_card: bool, processes: int) -> Generator[str | None, None, None]:
    """Yield, as each seed is done, a small program that shows its fault, or None if it has none."""
    chip = gluonlite.device_info(target=target).target
    remaining, stop = iter(seeds), threading.Event()
    results: queue.SimpleQueue[str | Exception | None] = queue.SimpleQueue()

    def work() -> None:
        examiner = _Examiner(target, on_card)

        def examine_unless_stopped(kernel: RandomKernel) -> Finding | None:
            if stop.is_set():
                raise _Stopped
            return examiner(kernel)

        try:
            for seed in remaining:
                kernel = kernel_of(seed, chip)
                if finding := examine_unless_stopped(kernel.pruned()):
                    results.put(reproduction(*shrink(kernel, finding, examine_unless_stopped), target))
                else:
                    results.put(None)
        except Exception as error:
            results.put(error)
        finally:
            examiner.close()

    with ThreadPoolExecutor(processes) as threads:
        try:
            for _ in range(processes):
                threads.submit(work)
            for _ in seeds:
                if isinstance(result := results.get(), Exception):
                    raise result
                yield result
        finally:
            stop.set()
