"""Pasting the printed layouts and conversions into a kernel leaves its machine code as it was."""

import inspect

import pytest

from benchmarks import plain_triton_kernels
from tests.auto_layouts.ordinary import LAUNCHES
from tests.auto_layouts.pasting import instructions, module_of, pasted


@pytest.mark.parametrize("target", ["sm_90a", *(pytest.param(x, marks=pytest.mark.long) for x in ("sm_80", "gfx942"))])
@pytest.mark.parametrize("name", LAUNCHES)
def test_pasting_changes_no_instruction(name, target, tmp_path):
    launch = LAUNCHES[name]()
    before = launch.compile(getattr(plain_triton_kernels, name), target)
    source = pasted(inspect.getsource(plain_triton_kernels), str(before.layouts))
    after = launch.compile(getattr(module_of(source, tmp_path / "pasted.py"), name), target)

    assert {entry.chosen_by for entry in before.layouts.tensors} == {"compiler"}
    assert all(entry.is_for_dot for entry in after.layouts.conversions)
    left_open = [entry.name for entry in after.layouts.tensors if entry.chosen_by == "compiler"]
    assert all(left_open.count(name) > 1 for name in left_open)
    assert len(instructions(before)) > 20 and instructions(after) == instructions(before)
