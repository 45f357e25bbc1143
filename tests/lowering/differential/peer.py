"""Runs random kernels under Triton, in a process of its own: a fault there would end the CUDA context of the tests."""

import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from gluonlite.selftest.kernel import PROGRAMS
from gluonlite.selftest.reference import expected_arrays
from tests.lowering.differential import triton_faults


def _imported(source, folder):
    """Triton reads a kernel's source from its file."""
    path = folder / f"kernel{len(list(folder.glob('*.py')))}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


def _faults(kernel, folder):
    import torch

    expected = expected_arrays(kernel)

    def differences(text):
        """How many elements of each array are wrong. All NaNs are equal, and so are both zeros."""
        arrays = {
            name: torch.from_numpy(x.view(np.uint8)).cuda().view(getattr(torch, x.dtype.name))
            for name, x in kernel.arrays().items()
        }
        _imported(text, folder)[(PROGRAMS,)](**arrays, **kernel.scalars, **kernel.options)
        counts = {}
        for name, want in expected.items():
            got = arrays[name].view(torch.uint8).cpu().numpy().view(want.dtype)
            with np.errstate(all="ignore"):
                counts[name] = np.count_nonzero((got != want) & ((got == got) | (want == want)))
        return {name: count for name, count in counts.items() if count}

    text, faults = kernel.source("triton.experimental.gluon"), []
    left = differences(text)
    for fault, detoured in triton_faults.detours(text):
        if left and (now := differences(detoured)) != left:
            faults, left = [*faults, fault], now
    return faults, left


class Peer:
    def __enter__(self):
        # The server imports these once, so that a new process after a fault is quick.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["torch", "triton.experimental.gluon"])
        self._pool = None
        return self

    def __exit__(self, *_):
        if self._pool:
            self._pool.shutdown()
        self._pool = None

    def start(self, kernel, folder):
        self._pool = self._pool or ProcessPoolExecutor(1, self._context)
        self._running = self._pool.submit(_faults, kernel, folder)

    def faults(self):
        """For the kernel that was last started: the faults that detours got around, and the differences left."""
        if self._running.exception():
            self.__exit__()
        return self._running.result()
