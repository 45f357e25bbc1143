"""All the cases, and what an H200 gave for the exact ones.

`python -m tests.nvidia.model.card FOLDER` runs them on the card. It writes `card.json`, to go beside this file, and
`card.npz`, which has each output's bytes in the order of `CASES`.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.nvidia.model import arithmetic_cases, memory_cases, mma_cases
from tests.nvidia.model.rig import Case, digest

CASES = [*arithmetic_cases.CASES, *mma_cases.CASES, *memory_cases.CASES]
RECORD = Path(__file__).with_name("card.json")


def assemble_all():
    with ThreadPoolExecutor() as pool:
        list(pool.map(Case.cubin, CASES))


def record(folder):
    assemble_all()
    outputs = {}
    try:
        for case in CASES:
            outputs[case.name] = case.run_on_card()
    finally:
        digests = {case.name: digest(outputs[case.name]) for case in CASES[: len(outputs)] if case.bound is None}
        (folder / RECORD.name).write_text(json.dumps(digests, indent=0) + "\n")
        np.savez_compressed(folder / "card.npz", *(output.view(np.uint8) for output in outputs.values()))


if __name__ == "__main__":
    record(Path(sys.argv[1]))
