"""`gluonlite selftest`."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Annotated

import typer

import gluonlite
from gluonlite.core.errors import Error

_MOST_PROCESSES = 16
"""Each process takes some hundreds of MiB of the card's memory, so the default stops here."""


def selftest(
    kernels: Annotated[int, typer.Option(min=1, help="How many kernels to run.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the first kernel. The others follow it.")] = 0,
    processes: Annotated[int | None, typer.Option(min=1, help="The default is one for each core, up to 16.")] = None,
    stop_after: Annotated[int, typer.Option(min=1, help="Stop at this many differences.")] = 10,
    target: Annotated[str | None, typer.Option(help="What to compile for. The default is the card's own.")] = None,
    card: Annotated[bool, typer.Option(help="With --no-card, compare only the simulator with NumPy.")] = True,
) -> None:
    """Run random kernels on the card and in the simulator, and print each difference as a small program."""
    from tqdm import tqdm

    from gluonlite.selftest.search import search

    device = gluonlite.device_info(target=target)
    if card and not (device.is_gpu and device.target.name in device.chips):
        raise Error(
            f"there is no card here that runs {target or 'a supported target'}, so there is nothing to test",
            fix="`gluonlite info` says what is missing; `--no-card` checks only the compiler and the simulator",
        )
    places = f"on {device.name}, in the simulator and in NumPy" if card else "in the simulator and in NumPy, on no card"
    print(f"# Running {kernels} kernels for {device.target.name} {places}.", flush=True)
    processes = processes or min(os.cpu_count() or 1, _MOST_PROCESSES)
    start, done, differences = time.monotonic(), 0, 0
    with contextlib.closing(search(range(seed, seed + kernels), device.target.name, card, processes)) as programs:
        for program in tqdm(programs, total=kernels, unit=" kernels", disable=None, leave=False):
            done += 1
            if program:
                differences += 1
                tqdm.write(f"\n# %% Difference {differences}\n{program}")
            if differences == stop_after:
                break
    print(f"# {differences} of {done} kernels differed, in {time.monotonic() - start:.0f} s.")
    raise typer.Exit(1 if differences else 0)
