"""Breaks each piece of synchronisation in correct kernels, one at a time. The simulator must notice.

A mutant edits the PTX of the lowered program: everything that one source line emitted for one op, or one barrier that
the compiler placed. The compiler repeats tcgen05's fences at every wait and access, so a mutant drops all those of one
kind in a partition. One that survives needs an entry in `HARMLESS`, which says why the PTX manual allows it.
"""

import dataclasses
import linecache
import random
import re
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pytest
from llvmlite import ir

import gluonlite as gluon
from gluonlite import simulator
from gluonlite.kernels._attention import checks
from gluonlite.kernels._attention.hopper import forward_launch
from tests.kernels.gemm_runs import GEMM_RUNS
from tests.simulator.blackwell_runs import BLACKWELL_RUNS
from tests.simulator.variants import SAMPLES, variant


def _changed_operand(instruction):
    """Passes an instruction's last operand through `instruction` first."""
    return r"{ .reg .b32 changed; " + instruction + r"; \1changed; \3}"


_PARITY = r"(?s)\A(.*mbarrier\.try_wait\.parity.*\], )(\$\d+);(.*)"
_BYTES, _COUNT = (rf"\A(.*mbarrier\.{name}.*\], )(\$?\d+);()" for name in (r"\S*expect_tx", "init"))
_AWAITED = r"wait_group(\S*) (\d+)"

# name: a pattern, and what replaces it
MUTATIONS = {
    "no wait": (r"(?s).*(mbarrier\.try_wait|wait_group|bar\.sync).*", ""),
    "no arrival": (r"(?s).*(mbarrier\.arrive|bar\.arrive).*", ""),
    "no fence": (r".*fence\.proxy\.async.*", ""),
    "no commit": (r".*tcgen05\.commit.*", ""),
    "two commits": (r"(.*tcgen05\.commit.*)", r"\1 \1"),
    "a commit to one block": (r"(tcgen05\.commit\S*)\.multicast::cluster(.*), \$\d+;", r"\1\2;"),
    "no wait for a load": (r"tcgen05\.wait::ld.*", ""),
    "no wait for a store": (r"tcgen05\.wait::st.*", ""),
    "no release": (r".*tcgen05\.dealloc.*", ""),
    "two arrivals": (r"(?s)(.*(mbarrier|bar)\.arrive.*)", r"\1 \1"),
    "one more pending": (_AWAITED, lambda match: f"wait_group{match[1]} {int(match[2]) + 1}"),
    "relaxed": (r"\A(.*(?:ld|st|atom|red)\S*\.)(acquire|release|acq_rel)", r"\1relaxed"),
    "other phase": (_PARITY, _changed_operand(r"xor.b32 changed, \2, 1")),
    "more bytes": (_BYTES, _changed_operand(r"add.u32 changed, \2, 16")),
    "half the bytes": (_BYTES, _changed_operand(r"shr.u32 changed, \2, 1")),
    "twice the count": (_COUNT, _changed_operand(r"shl.b32 changed, \2, 1")),
}
_AUTHORS_BARRIERS = ("gl.barrier", "gl.named_barrier")

_EXPECT_GUARDS = "every warp passed its last wait on the commit's mbarrier before the barrier in front of `expect`"
_RELEASE = {
    "no fence::after_thread_sync in the end of the kernel": "a release is synchronous, and the manual's has no fence",
    "no barrier for ...allocate_tensor_memory... (2)": "an earlier barrier already follows every access",
}
_ONLY_COMMITS = "only commits pass its work on to other warps, and a commit implies this fence"
_LOADER_AND_ISSUER = {
    "no fence::after_thread_sync in load": "it never touches tensor memory",
    "no fence::before_thread_sync in load": "it never touches tensor memory",
    "no fence::before_thread_sync in multiply": _ONLY_COMMITS,
}
_RING = {
    "no barrier for mbarrier.expect(full...": "the barrier before a commit has come since the last wait on `full`",
    "no barrier for tcgen05_mma(...": _EXPECT_GUARDS,
}

# kernel: its harmless mutants, in which "..." stands for any text, and why each is so
HARMLESS = {
    "gemm": {
        "no wait: ... < ring.drain(iteration)": "the last cluster barrier also holds the CTA for the other's signals."
        " The kernel keeps the wait because that barrier is relaxed, a weaker order that the simulator does not see",
    },
    "tcgen05 in turn": {
        **_RELEASE,
        "no fence::before_thread_sync in in_turn": _ONLY_COMMITS,
        "no barrier for tcgen05_commit(done)": _EXPECT_GUARDS,
        "no barrier for panels.index(index % 2).store(values) < store_tile(c, row, column, total)": "the loop's "
        "barriers also follow the reads of the allocation's address, unless the loop has no steps",
    },
    "tcgen05 pipelined": {**_RELEASE, **_RING, "no fence::before_thread_sync in pipelined": _ONLY_COMMITS},
    "tcgen05 persistent": {**_RELEASE, **_RING},
    "tcgen05 pairs": {**_RELEASE, **_LOADER_AND_ISSUER},
    "tcgen05 attention": {
        **_RELEASE,
        **_LOADER_AND_ISSUER,
        "no wait: ...to_fill(n) < fetch(queries, 0, ...": "the slot has never been used",
        "no wait: ...scores.to_fill(n) < start_scores(query_tile, keys, scores, 0)": "the slot has never been used",
        "no wait: ...scores.to_fill(n) < start_scores(query_tile, keys, scores, n + 1)": "it has waited for the weights"
        " of tile n - 1, which the softmax wrote after reading those scores",
        "no barrier for as_matrix(staged).slice(...dtype))": "the panels are different columns of the buffer",
    },
    "elementwise": {
        "no barrier for stage.store(tile)": "the stage was last read two iterations ago, before the last `bar.sync`",
    },
    "tensor_memory": {"no barrier for blackwell.tcgen05_mma(queries, ...": _EXPECT_GUARDS},
    "tma_copy": {
        "no barrier for buffer.store(buffer.load(layout) * 2)": "each thread overwrites only what it read itself",
    },
}


def _source(location):
    return linecache.getline(location.file, location.line).split("  #")[0].strip()


def mutants_of(program, placed):
    """By name, the new text of some instructions. They are the author's, or else the barriers the compiler `placed`."""
    mutants = defaultdict(dict)
    for call, note in program.notes.items():
        if not (isinstance(call, ir.CallInstr) and isinstance(call.callee, ir.InlineAsm)):
            continue
        lines = [_source(location) for location in note.location.stack()]
        where = " < ".join(line for line in lines if "warp_specialize" not in line) or lines[0]
        if not placed and (fence := re.fullmatch(r"tcgen05\.(fence::\w+);", call.callee.asm)):
            mutants[f"no {fence[1]} in {note.partition or 'the end of the kernel'}"][call] = ""
        compilers = note.op not in _AUTHORS_BARRIERS and re.match(r"bar(rier)?\.sync", call.callee.asm)
        if placed and call.callee.asm.startswith("barrier.cluster"):
            mutants[f"no cluster barrier for {where}"][call] = ""
        if placed and compilers:
            count = sum(name.startswith(f"no barrier for {where}") for name in mutants)
            mutants[f"no barrier for {where}" + f" ({count + 1})" * bool(count)][call] = ""
        for name, (pattern, replacement) in MUTATIONS.items() if not (placed or compilers) else ():
            text, changes = re.subn(pattern, replacement, call.callee.asm, count=1)
            if changes:
                mutants[f"{name}: {where}"][call] = text
    return mutants


@contextmanager
def mutated(program, texts):
    originals = {call: call.callee for call in texts}
    for call, old in originals.items():
        call.operands[0] = ir.InlineAsm(old.function_type, texts[call], old.constraint)
    try:
        yield dataclasses.replace(program)
    finally:
        for call, old in originals.items():
            call.operands[0] = old


def _faults(run, program, texts, models, grid, arguments, *rest):
    """Whether the mutant is reported. The arrays are left as they were."""
    arrays = [getattr(x, "array", None) for x in arguments]
    arrays = [getattr(array, "array", array) for array in arrays if array is not None]
    before = [array.copy() for array in arrays]
    try:
        with mutated(program, texts) as mutant:
            run(mutant, models, grid, arguments, *rest)
    except gluon.KernelFault as fault:
        return fault.kind != "compiler-bug"
    finally:
        for array, old in zip(arrays, before):
            array[...] = old
    return False


def survivors(runs, monkeypatch, placed=False, sample=None):
    """The mutants that none of the `runs` reports, of all or of a seeded `sample` of the first run's.

    Each run launches one kernel.
    """
    killed, names, real = set(), set(), simulator.run

    def try_mutants(program, *launch):
        mutants = mutants_of(program, placed)
        if not sample:
            names.update(mutants)
        elif not names:
            names.update(random.Random(0).sample(list(mutants), sample))
        for name, texts in mutants.items():
            if name in names - killed and _faults(real, program, texts, *launch):
                killed.add(name)
        real(program, *launch)

    monkeypatch.setattr(simulator, "run", try_mutants)
    for run in runs:
        run()
        if sample and killed == names:
            break
    print(f"{len(killed)} of {len(names)} mutants were reported")
    assert killed
    return names - killed


def unexplained(kernel, mutants):
    patterns = [".*".join(map(re.escape, name.split("..."))) for name in HARMLESS.get(kernel, {})]
    return {name for name in mutants if not any(re.fullmatch(pattern, name) for pattern in patterns)}


def _random(*shape):
    return gluon.array_view(np.random.default_rng(0).standard_normal(shape).astype(np.float16))


def _device(multiprocessors):
    return dataclasses.replace(gluon.device_info(_random(1)), multiprocessors=multiprocessors)


def run_attention(keys, **choices):
    """One block makes three tiles."""
    q, out, k = _random(1, 3, 128, 64), _random(1, 3, 128, 64), _random(1, 3, keys, 64)
    work = checks.dense(q, k, k, None, None, checks.Variant(False, 0.1, None, None, None))
    forward_launch.attend(work._replace(device=_device(1)), out, None, forward_launch.ForwardPlan(2, 16, **choices))


LIBRARY = {
    "gemm": GEMM_RUNS,
    "attention": [lambda: run_attention(96), lambda: run_attention(16)],
    **BLACKWELL_RUNS,
}


@pytest.mark.parametrize("name", ["gemm", "attention", "tcgen05 pairs", "tcgen05 attention"])
def test_a_sample_of_the_mutants_of_a_library_kernel_is_reported(name, monkeypatch):
    assert not unexplained(name, survivors(LIBRARY[name], monkeypatch, sample=4))


@pytest.mark.long
@pytest.mark.parametrize("name", LIBRARY)
def test_every_mutant_of_a_library_kernel_is_reported(name, monkeypatch):
    assert not unexplained(name, survivors(LIBRARY[name], monkeypatch))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_barrier_that_the_compiler_placed_is_needed(name, monkeypatch):
    assert not unexplained(name, survivors([variant(name).run], monkeypatch, placed=True))


@pytest.mark.long
@pytest.mark.parametrize("name", BLACKWELL_RUNS)
def test_every_barrier_placed_in_a_blackwell_kernel_is_needed(name, monkeypatch):
    assert not unexplained(name, survivors(BLACKWELL_RUNS[name], monkeypatch, placed=True))
