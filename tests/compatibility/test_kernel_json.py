"""A host that was written against KERNEL.json as commit 29c9ccc wrote it finds all the same entries in today's."""

import json
import sys
from pathlib import Path

import pytest

from gluonlite.cli.compile import compile_kernel

FOLDER = Path(__file__).parent / "kernel_json"
SCALARS = ["out=*fp32:16", "count=i32", "wide=u64", "scale=fp32", "half=fp16", "flag=i1", "BLOCK=128", "num_warps=2"]
STORED = {
    "sm_90a": ["tiles=tensordesc<bf16[64,64]>", "launch_pdl=True"],
    "gfx942": ["tiles=None"],
}
"""For each target, these are the other arguments of the `gluonlite compile` that wrote its file."""


@pytest.mark.parametrize("target", STORED)
def test_every_stored_entry_is_written_as_before(tmp_path, monkeypatch, target):
    stored = json.loads((FOLDER / f"{target}.json").read_text())
    monkeypatch.setattr(sys, "path", list(sys.path))
    stages = ["cubin" if target == "sm_90a" else "mlir"]
    compile_kernel(f"{FOLDER}/kernels.py:every_sort", SCALARS + STORED[target], target, stages, tmp_path)
    written = json.loads((tmp_path / "every_sort.json").read_text())
    assert stored["format"] == 1
    # The figures belong to the binary beside the file, and may change with the compiler. Their names may not.
    assert stored.pop("resources").keys() <= written["resources"].keys()
    assert stored == {name: written[name] for name in stored}
