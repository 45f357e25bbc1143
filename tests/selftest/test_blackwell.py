"""The selftest's kernels for Blackwell's own instructions."""

import re

import pytest

import gluonlite as gluon
from gluonlite.nvidia.model import tensor_rows
from gluonlite.nvidia.targets import TARGETS
from gluonlite.selftest.blackwell.cases import SEEDS_PER_CASE, cases_for, kernel_for
from gluonlite.selftest.search import kernel_of
from gluonlite.selftest.shrinking import shrink
from gluonlite.selftest.statements import random_kernel
from gluonlite.selftest.trial import examine, reproduction
from gluonlite.selftest.writer import Recipe
from tests.selftest.test_selftest import run

CASES = cases_for(TARGETS["sm_100a"].features)
INSTRUCTIONS = """ld.sync.aligned.32x32b st.sync.aligned.32x32b ld.sync.aligned.16x64b st.sync.aligned.16x64b
    ld.sync.aligned.16x128b st.sync.aligned.16x128b ld.sync.aligned.16x256b st.sync.aligned.16x256b
    ld.sync.aligned.16x32bx2 st.sync.aligned.16x32bx2 .pack::16b .unpack::16b kind::f16 kind::tf32 kind::f8f6f4 kind::i8
    kind::mxf8f6f4 kind::mxf4. kind::mxf4nvf4 mma.cta_group::2 128x256b 32x128b.warpx4 gather4 scatter4 try_cancel
    multicast::cluster::all f32x2"""


def on_blackwell(kernel):
    return examine(kernel.pruned(), "sm_100a", on_card=False)


def test_only_blackwells_seeds_give_these_kernels():
    for name, target in TARGETS.items():
        is_same = [kernel_of(seed, target) == random_kernel(seed, Recipe(32)) for seed in range(5)]
        assert len(cases_for(target.features)) * SEEDS_PER_CASE <= 200  # as docs/selftest.md says
        assert is_same == [target.arch < 100, True, True, True, target.arch < 100], name


@pytest.mark.parametrize("seed", [0, 4, pytest.param(8, marks=pytest.mark.long), 12])
def test_the_first_seeds_meet_each_family(seed):
    assert on_blackwell(kernel_of(seed, TARGETS["sm_100a"])) is None


@pytest.mark.long
def test_every_case_is_right_and_together_they_use_every_instruction():
    with gluon.record_launches() as launched:
        findings = {case[2:]: on_blackwell(kernel_for(case, seed)) for seed, case in enumerate(CASES)}
    assert not {case: finding for case, finding in findings.items() if finding}
    assert all(kernel.n_spills == 0 for kernel in launched)
    text = "".join(kernel.asm["ptx"] for kernel in launched)
    assert [name for name in INSTRUCTIONS.split() if name not in text] == []


def test_a_difference_becomes_a_program_that_shows_it(monkeypatch, no_gpu):
    kernel, right = next(kernel_for(case, 0) for case in CASES if case.needs == "tma.gather"), tensor_rows.four_rows
    with monkeypatch.context() as broken:
        broken.setattr(tensor_rows, "four_rows", lambda map, at, stores: right(map, (at[0], *at[:0:-1]), stores))
        program = reproduction(*shrink(kernel, on_blackwell(kernel), on_blackwell), "sm_100a")
        assert re.search(r"wrong value(?s:.*)async_gather", program)
        with pytest.raises(AssertionError, match="Items are not equal"):
            run(program)
    run(program)
