"""Runs random kernels under Triton, in a process of its own: a fault there would end the CUDA context of the tests."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from tests.lowering.differential import reference, triton_faults
from tests.lowering.differential.kernels import Kernel, imported


def _faults(seed, folder):
    import torch

    kernel = Kernel(seed)
    source, before, want = reference.run(kernel, seed)

    def differences(text):
        data, out = (torch.from_numpy(x).cuda() for x in (source, before))
        kernel.launch(imported(text, folder), data, out)
        return reference.differences(kernel, out.cpu().numpy(), want)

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

    def start(self, seed, folder):
        self._pool = self._pool or ProcessPoolExecutor(1, self._context)
        self._running = self._pool.submit(_faults, seed, folder)

    def faults(self):
        """For the kernel that was last started: the faults that detours got around, and the differences left."""
        if self._running.exception():
            self.__exit__()
        return self._running.result()
