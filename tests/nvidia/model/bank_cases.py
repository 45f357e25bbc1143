"""One-warp kernels with a single shared access each.

`python -m tests.nvidia.model.bank_cases` counts their conflicts with Nsight Compute, and prints `banks.json`.
"""

import csv
import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.nvidia.model.memory_cases import OFFSET, WORDS
from tests.nvidia.model.rig import Case, element

_SIZE = 32768
_LANES = np.arange(32)
_FORMS = {"b8": (1, "r4"), "b16": (2, "r4"), "b32": (4, "r4"), "v2.b32": (8, "{r4, r5}"), "v4.b32": (16, WORDS)}

# Which element each lane touches
PATTERNS = {
    "consecutive": lambda draws: _LANES,
    "stride 2": lambda draws: _LANES * 2,
    "stride 32": lambda draws: _LANES * 32,
    "stride 33": lambda draws: _LANES * 33,
    "one address": lambda draws: _LANES * 0,
    "neighbours alike": lambda draws: _LANES // 2 * 2,
    "every other alike": lambda draws: (_LANES & ~2) * 4,
    "halves alike": lambda draws: _LANES % 16 * 4,
    "random": lambda draws: draws.integers(0, 256, 32),
    "random pairs": lambda draws: draws.integers(0, 256, 16).repeat(2),
}


def _case(opcode, width, registers, pattern):
    access = f"{opcode} {registers}, [r1];" if opcode.startswith("ld") else f"{opcode} [r1], {registers};"
    ptx = (
        f"{OFFSET} {element('l0', 'out', 16)} ld.global.v4.b32 {WORDS}, [l0]; {access} st.global.v4.b32 [l0], {WORDS};"
    )

    def arguments(draws):
        return {"offsets": (PATTERNS[pattern](draws) * width).astype(np.uint32), "out": np.zeros(128, np.uint32)}

    return Case(f"{opcode} {pattern}", ptx, arguments, warps=1, shared_bytes=_SIZE)


def cases():
    for name, (form, shape), pattern in itertools.product(("ld", "st"), _FORMS.items(), PATTERNS):
        if form != "b16" or pattern == "random":
            yield _case(f"{name}.volatile.shared.{form}", *shape, pattern)
    for name, pattern in itertools.product(("ld", "st"), ("consecutive", "stride 2", "one address", "random")):
        yield _case(f"{name}matrix.sync.aligned.m8n8.x4.shared.b16", 16, WORDS, pattern)
        yield _case(f"{name}matrix.sync.aligned.m8n8.x2.trans.shared.b16", 16, "{r4, r5}", pattern)


CASES = list(cases())

RECORD = Path(__file__).with_name("banks.json")
_METRIC = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"


def read_counts(report):
    """By case, the conflicts in Nsight Compute's report. Its second row has the units."""
    _, *rows = csv.DictReader(line for line in report.splitlines() if line.startswith('"'))
    return {case.name: int(float(row[_METRIC])) for case, row in zip(CASES, rows, strict=True)}


def measure():
    launch = f"from {__spec__.name} import CASES; [case.run_on_card() for case in CASES]"
    command = ["ncu", "--csv", "--page", "raw", "--metrics", _METRIC, sys.executable, "-c", launch]
    root = Path(__file__).parents[3]
    return read_counts(subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=0))
