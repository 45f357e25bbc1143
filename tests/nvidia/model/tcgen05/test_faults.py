"""Each fault of tensor memory, planted in PTX. Most come with the nearest program that the PTX manual allows."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import simulator
from tests.nvidia.model.rig import Case
from tests.nvidia.model.tcgen05 import frame
from tests.nvidia.model.tcgen05.frame import (
    ADDRESSES,
    AFTER,
    BEFORE,
    LOADED,
    MEET,
    STORED,
    allocate,
    commit,
    free,
    instruction_descriptor,
    load,
    shared_descriptor,
    store,
    wait,
)

A, B = shared_descriptor(0, stride=256, mode=6), shared_descriptor(8192, stride=256, mode=6)
SYNC = "bar.sync 0;"
DONE = commit() + wait() + AFTER


def mma(a=A, b=B, m=128, n=16, descriptor=None, **options):
    return frame.mma(a, b, instruction_descriptor(m, n) if descriptor is None else descriptor, **options)


def bare(ptx, group=1, warps=4):
    """Runs `ptx` with 32 columns allocated and the operands written. It must free them itself."""
    fill = "mad.lo.u32 r2, tid, 16, smem;" + "".join(
        f"st.shared.v4.b32 [r2+{at}], {{r9, r9, r9, r9}};" for at in (0, 2048, 8192)
    )
    start = f"setp.lt.u32 q, tid, 128; {fill.replace('st.', '@q st.')} fence.proxy.async; {MEET}"
    text = frame.prologue(warps) + start + allocate(group=group) + SYNC + ADDRESSES + ptx
    arguments = {"out": np.zeros(1, np.uint32)}
    Case("fault", text, lambda _: arguments, warps, frame.SHARED_BYTES + 64, group, target=frame.TARGET).simulate()


def run(ptx, group=1, warps=4):
    bare(ptx + MEET + free(group=group), group, warps)


def check(kind, phrase, action, *arguments, **options):
    with pytest.raises(gluon.KernelFault) as caught:
        action(*arguments, **options)
    assert caught.value.kind == kind and phrase in str(caught.value) and caught.value.fix, str(caught.value)


def only(warp, ptx):
    return "".join(f"@warp{warp} {statement};" for statement in ptx.split(";")[:-1])


_REFILL = "@first st.shared.b32 [smem], r9;"
_BY_ANOTHER = {"guard": "issuer1", "rest": "1"}
_RELEASE, _ACQUIRE = "atom.release.cta.global.add.u32 r4, [out], 1;", "atom.acquire.cta.global.add.u32 r4, [out], 1;"

# name: a right program, a part of it, and the kind and some words of the report without that part
NEEDED = {
    "the wait for a commit": (
        mma() + commit() + wait() + AFTER + load() + LOADED + wait(),
        wait(),
        "race",
        "in flight",
    ),
    "the fence after it": (mma() + DONE + load() + LOADED, AFTER, "missing-fence", "after_thread_sync"),
    "a commit after the last MMA": (
        mma() + DONE + SYNC + mma() + commit(barrier="bar+8") + wait("bar+8") + AFTER + load() + LOADED,
        wait("bar+8"),
        "race",
        "load races with the tcgen05 MMA",
    ),
    "the wait before a shared refill": (
        mma() + commit() + wait() + _REFILL,
        wait(),
        "race",
        "store races with the tcgen05 MMA",
    ),
    "the wait before A is refilled": (
        store("own+16", 8) + STORED + BEFORE + SYNC + AFTER + mma("base+16") + DONE + store("own+16") + STORED,
        wait(),
        "race",
        "store races with the tcgen05 MMA",
    ),
    "the wait for a copy": (frame.copy(A) + DONE + load() + LOADED, wait(), "race", "races with the tcgen05 copy"),
    "the wait before a copy's source is refilled": (frame.copy(A) + DONE + _REFILL, wait(), "race", "tcgen05 copy"),
    "the wait before the release": (mma() + commit() + wait(), wait(), "race", "may be freed while this tcgen05 MMA"),
    "the wait before an invalidation": (
        mma() + commit() + SYNC + wait() + SYNC + "@first mbarrier.inval.shared.b64 [bar];",
        wait(),
        "race",
        "invalidation races with the commit",
    ),
    "a proxy fence": (_REFILL + "fence.proxy.async;" + mma() + DONE, "fence.proxy.async;", "missing-fence", "proxy"),
    "the wait for its own store": (store() + STORED + load() + LOADED + STORED, STORED, "missing-fence", "wait::st"),
    "the wait for its own load": (
        store() + STORED + load() + LOADED + store() + STORED + LOADED,
        LOADED,
        "missing-fence",
        "wait::ld",
    ),
    "a first MMA that does not add": (mma() + mma(rest="1") + DONE, mma(), "uninitialized", "use_acc=False"),
    "a store before a load": (store() + STORED + load() + LOADED, store(), "uninitialized", "nothing has written"),
    "the other half of the lanes": (
        mma(m=64) + mma(m=64, d="base+1048576") + DONE + load() + LOADED,
        mma(m=64, d="base+1048576"),
        "uninitialized",
        "lanes 16-31",
    ),
}
_FROM_REGISTERS = store("own", 16) + STORED + BEFORE + SYNC + AFTER + mma(rest="1") + DONE + STORED
_BETWEEN_WARPS = only(0, store() + STORED) + BEFORE + SYNC + AFTER + only(4, load() + LOADED) + STORED
_PIPELINED = mma() + BEFORE + SYNC + AFTER + mma(**_BY_ANOTHER) + commit(guard="issuer1") + wait()
_BY_ATOMICS = only(0, store() + STORED) + BEFORE + "@issuer0 " + _RELEASE + "@issuer4 " + _ACQUIRE + AFTER
NEEDED["atomics"] = (_BY_ATOMICS + only(4, load() + LOADED), "@issuer4 " + _ACQUIRE, "race", "not ordered")
for _name, _ptx in {"an MMA": _FROM_REGISTERS, "another warp": _BETWEEN_WARPS}.items():
    NEEDED[f"the store's wait before {_name}"] = (
        _ptx,
        only(0, STORED) if "@" in _ptx[0] else STORED,
        "missing-fence",
        "wait::st",
    )
    NEEDED[f"the fence before {_name}"] = (_ptx, BEFORE, "missing-fence", "before_thread_sync")
    NEEDED[f"the barrier before {_name}"] = (_ptx, SYNC, "race", "is not ordered before it")
    NEEDED[f"the fence in {_name}"] = (_ptx, AFTER, "missing-fence", "after_thread_sync")
NEEDED["the barrier between two issuers"] = (_PIPELINED, SYNC, "race", "MMA races with the tcgen05 MMA")
NEEDED["the fence between two issuers"] = (_PIPELINED, AFTER, "missing-fence", "after_thread_sync")


@pytest.mark.parametrize("name", NEEDED)
def test_a_program_is_reported_only_without(name):
    ptx, part, kind, phrase = NEEDED[name]
    warps = 8 if "warp4" in ptx else 4
    run(ptx, warps=warps)
    assert part in ptx
    check(kind, phrase, run, ptx.replace(part, "", 1), warps=warps)


def test_one_warps_mmas_and_copies_run_in_order():
    """A copy replaces an operand, and an MMA of another shape overwrites it, with no wait in between."""
    step = frame.copy(A, to="base+16") + mma("base+16")
    run(step + step + mma(n=32) + DONE + load("own", 32) + LOADED)


def test_warps_may_store_the_same_bits_to_the_same_lanes():
    run("and.b32 v0, tid, 127;" + store() + STORED, warps=8)
    check("race", "store by warp 4", run, store() + STORED, warps=8)


def test_a_commit_may_not_run_a_phase_ahead_of_a_wait():
    check("barrier-misuse", "a phase ahead", run, mma() + commit() + wait() + mma() + commit() + wait(parity=1))


@pytest.mark.parametrize(
    ("ptx", "kind", "phrase"),
    [
        (store("base"), "out-of-bounds", "warp 1 of block 0 touches lanes 0 to 31, and it has lanes 32 to 63"),
        (store("own+1048576"), "out-of-bounds", "touches lanes 16 to 47"),
        ("tcgen05.st.sync.aligned.16x64b.x1.b32 [own+524288], {v0};", "misaligned", "starts at lane 8"),
        (store("own+30", 4), "out-of-bounds", "columns 510 to 513, and block 0 holds columns 480 to 511"),
        ("sub.u32 own, own, base;" + store(), "out-of-bounds", "not allocated"),
        ("add.u32 own, own, tid;" + store(), "invalid-instruction", "different addresses"),
        ("@first " + store(), "barrier-misuse", "only some lanes"),
        (mma(d="base+24"), "out-of-bounds", "not allocated"),
        (mma(d="base+1048576"), "misaligned", "cannot start at lane 16"),
        (mma("base+1048592", m=64), "misaligned", "A starts at lane 16"),
        (mma("base+8"), "race", "overwrites its own A operand"),
        (frame.copy(A, to="base+65536"), "misaligned", "cannot start at lane 1"),
        (allocate(1024), "out-of-bounds", "too many columns"),
        (allocate(48), "invalid-instruction", "48 columns"),
        (SYNC + allocate(64), "invalid-instruction", "larger than the one before"),
        (SYNC + allocate() * 16, "deadlock", "holds 512 of the 512"),
        (allocate().replace("@warp0", ""), "invalid-instruction", "for one warp"),
        (
            "@warp0 tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + allocate(),
            "invalid-instruction",
            "gave up that right",
        ),
        (free(64), "invalid-instruction", "frees tensor memory that is not allocated"),
        (free() + SYNC + store(), "out-of-bounds", "holds none"),
        (SYNC + allocate(), "leak", "exits with these 32 columns"),
        (store(), "race", "may be freed while this tensor-memory store"),
        (commit(2), "invalid-instruction", "mixes tcgen05 instructions"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_misuse(ptx, kind, phrase):
    check(kind, phrase, run, ptx)


_SCALED = "mxf4nvf4.block_scale.block32"
_FP4 = instruction_descriptor(128, 16, 1, 1, 0, 1 << 23)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"descriptor": 0xFFFFFFFF}, "the bits 0xe080004c must be 0"),
        ({"m": 256}, "M is 256, and for one block it must be 64 or 128"),
        ({"n": 0}, "N is 0"),
        ({"n": 264}, "N is 264"),
        ({"descriptor": instruction_descriptor(128, 16, a=2)}, "A cannot have type 2"),
        ({"descriptor": instruction_descriptor(128, 16, d=2)}, "D cannot have type 2"),
        ({"descriptor": instruction_descriptor(128, 16, 1, 1, 0)}, "bf16 operands need an f32 accumulator"),
        ({"descriptor": instruction_descriptor(128, 40, d=2), "kind": "i8"}, "multiple of 16"),
        ({"descriptor": instruction_descriptor(128, 16, d=2, more=1 << 13), "kind": "i8"}, "0x2000 must be 0"),
        ({"descriptor": instruction_descriptor(128, 8, more=1 << 16), "kind": "f8f6f4"}, "multiple of 16"),
        ({"descriptor": instruction_descriptor(128, 16, more=1 << 15), "a": "base+16"}, "cannot be transposed"),
        ({"descriptor": instruction_descriptor(128, 32, 2, 2, more=1 << 16), "kind": "tf32"}, "swizzle mode 6"),
        ({"descriptor": _FP4 | 1 << 16, "kind": _SCALED}, "0x10000 must be 0"),
        ({"descriptor": _FP4 | 1 << 29, "kind": _SCALED}, "multiples of 2"),
        ({"descriptor": _FP4 ^ 1 << 23, "kind": _SCALED}, "only blocks of 16"),
        ({"a": A ^ 1 << 46}, "bits 46-48 hold 0"),
        ({"b": B | 1 << 55}, "reserved bits"),
        ({"b": B | 1 << 61}, "no swizzle mode 7"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_descriptor(options, phrase):
    rest = "[base+16], [base+20], 0" if options.get("kind") == _SCALED else "0"
    check("invalid-instruction", phrase, run, mma(**options, rest=rest))


def test_scales():
    def program(value, then):
        scales = "".join(f"and.b32 v{index}, tid, {value};" for index in range(8)) + store("own+16", 8) + STORED
        product = mma(descriptor=_FP4, kind=_SCALED, rest="[base+16], [base+20], 0")
        run(scales + BEFORE + SYNC + AFTER + product + then + DONE)

    program(31, "")
    check("invalid-instruction", "four copies", program, 63, "")
    check("race", "store races with the tcgen05 MMA", program, 31, store("own+20") + STORED)


PAIR = mma(m=256, group=2) + commit(2) + wait() + AFTER + load() + LOADED
_IN_ODD = "setp.eq.u32 q, rank, 1; and.pred warp1, warp0, q; xor.pred warp2, warp0, warp1;"
"""Makes `warp1` true in the first warp of the odd block, and `warp2` in that of the even one."""


def test_a_pair_multiplies_again_only_after_both_blocks_have_loaded():
    again = BEFORE + MEET + AFTER + PAIR.replace("[bar]", "[bar+8]")
    run(PAIR + again, group=2)
    check("race", "block 1", run, PAIR + again.replace(MEET, SYNC), group=2)


@pytest.mark.parametrize(
    ("ptx", "kind", "phrase"),
    [
        (PAIR + SYNC + free(group=2), "race", "pair is freeing"),
        (PAIR + MEET + _IN_ODD + free(group=2).replace("warp0", "warp2"), "leak", "block 1 of cluster 0 exits"),
        (_IN_ODD + SYNC + free(group=2).replace("warp0", "warp1") + MEET + free(group=2), "deadlock", "to join in"),
        (SYNC + free(group=2) + MEET + mma(m=256, group=2), "out-of-bounds", "holds none"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_misuse_of_a_pair(ptx, kind, phrase):
    check(kind, phrase, bare, ptx, group=2)


@pytest.mark.parametrize("ptx", [allocate(group=2), commit(2).replace("leader", "issuer0")], ids=["alloc", "commit"])
def test_a_block_may_not_leave_its_pair_early(ptx):
    """The even block has nothing more to do, and exits."""
    odd = "setp.eq.u32 q, rank, 1; and.pred warp0, warp0, q; and.pred issuer0, issuer0, q;"
    check("race", "block 0 of the cluster has left its pair", bare, MEET + free(group=2) + odd + ptx, group=2)


def test_a_pair_needs_two_blocks_that_have_started():
    check("race", "may not have started", frame.run, "", group=2, changes=(f"async; {MEET}", "async;"))
    check("invalid-instruction", "the cluster has 1", frame.run, "", changes=("cta_group::1", "cta_group::2"))


@pytest.mark.parametrize("options", [{"seed": 1}, {"seed": 2}, {"checks": False}], ids=str)
def test_the_schedule_does_not_matter(options):
    with simulator.configure(**options):
        run(PAIR, group=2)
        run(_PIPELINED)
