"""Runs one random kernel in NumPy, in the simulator and on the card, and says what differs."""

from __future__ import annotations

import contextlib
import itertools
import linecache
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import numpy as np

import gluonlite
from gluonlite import simulator
from gluonlite.selftest.kernel import RandomKernel
from gluonlite.selftest.reference import expected_arrays

_MOST_ITERATIONS = 1000
"""No random kernel loops nearly this often, so one that does is stopped early."""
_file_numbers = itertools.count()


@dataclass(frozen=True)
class Finding:
    """Something that went wrong with a kernel."""

    kind: str
    """What sort of failure it is. A smaller kernel shows the same fault only if its kind is the same."""
    details: str
    check: str = ""
    """A statement that fails after the launch, if the launch itself does not."""
    ruins_process: bool = False
    """Whether the process can no longer use the card."""


@contextlib.contextmanager
def imported(source: str) -> Iterator[Any]:
    """Give the function `kernel` that `source` defines. Its text is kept where a notebook keeps that of a cell."""
    file = f"<random kernel {next(_file_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    try:
        names: dict[str, Any] = {"__name__": "random_kernel"}
        exec(compile(source, file, "exec"), names)
        yield names["kernel"]
    finally:
        linecache.cache.pop(file, None)


@np.errstate(all="ignore")
def wrong_positions(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return where two arrays differ in their bits, except that all NaNs are equal."""
    bits = f"u{got.itemsize}"
    return np.flatnonzero((got.view(bits) != expected.view(bits)) & ((got == got) | (expected == expected)))


def examine(kernel: RandomKernel, target: str, on_card: bool) -> Finding | None:
    """Run the kernel everywhere. Without a card it is still compiled as far as assembly text."""
    places: dict[str, Callable[[Any], Any]] = {"the simulator": gluonlite.to_host}
    if on_card:
        places["the card"] = gluonlite.to_device
    before, results = kernel.arrays(), {}
    with imported(kernel.source()) as function, simulator.configure(loop_limit=_MOST_ITERATIONS):
        for place, put in places.items():
            try:
                arrays = {name: put(array) for name, array in before.items()}
                compiled = function[(kernel.programs,)](**arrays, **kernel.scalars, **kernel.options, target=target)
                results[place] = {name: gluonlite.to_host(x) for name, x in arrays.items() if name.startswith("out")}
                if not on_card:
                    compiled.asm["ptx" if "ptx" in compiled.asm else "amdgcn"]
            except Exception as error:
                if isinstance(error, gluonlite.ToolchainError) and "not installed" in error.summary:
                    raise
                kind = f"the launch for {place} raises {type(error).__name__}"
                return Finding(kind, str(error), ruins_process=isinstance(error, gluonlite.DriverError))
    return _first_difference(expected_arrays(kernel), results)


def _first_difference(expected: dict[str, np.ndarray], results: dict[str, dict[str, np.ndarray]]) -> Finding | None:
    for place, outputs in results.items():
        for name, got in outputs.items():
            if (wrong := wrong_positions(got, expected[name])).size:
                first, right = int(wrong[0]), expected[name][wrong[0]].item()
                values = ", ".join(f"{other[name][first].item()!r} from {where}" for where, other in results.items())
                details = f"{wrong.size} of {got.size} elements of {name} are wrong.\n"
                details += f"Element {first} is {right!r} from NumPy, {values}."
                literal = repr(right) if np.isfinite(float(right)) else f"float('{right}')"
                check = f"np.testing.assert_equal(gluon.to_host({name})[{first}].item(), {literal})"
                return Finding(f"{place} gives a wrong value", details, check)
    return None


def reproduction(kernel: RandomKernel, finding: Finding, target: str) -> str:
    """Return a program that fails as the kernel did. It runs in the simulator, and then on the card if there is one."""
    comment = indent(f"Seed {kernel.seed}: {finding.kind}.\n{finding.details}", "# ", lambda line: True)
    source = kernel.source().replace("as gl\n", "as gl\nfrom gluonlite.selftest import edge_values\n", 1)
    keywords = kernel.scalars | kernel.options | {"target": target}
    arguments = [*kernel.array_recipes, *(f"{name}={value!r}" for name, value in keywords.items())]
    steps = [f"{name} = put(edge_values{recipe})" for name, recipe in kernel.array_recipes.items()]
    steps += [f"compiled = kernel[({kernel.programs},)]({', '.join(arguments)})"]
    steps += [finding.check or "compiled.asm['ptx' if 'ptx' in compiled.asm else 'amdgcn']"]
    steps += [] if finding.check else [f"gluon.to_host({name})" for name in list(kernel.array_recipes)[-1:]]
    launches = "for put in (gluon.to_host, gluon.to_device):\n" + indent("\n".join(steps), "    ")
    return f"{comment}\nimport numpy as np\n\n{source}\n\n{launches}\n"
