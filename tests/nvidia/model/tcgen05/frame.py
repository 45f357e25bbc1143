"""A PTX kernel that fills shared and tensor memory, runs some instructions, and returns tensor memory."""

import numpy as np

from gluonlite import backends
from tests.nvidia.model.rig import Case

_, TARGET = backends.find_target("sm_100a")
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
LOADED, STORED = "tcgen05.wait::ld.sync.aligned;", "tcgen05.wait::st.sync.aligned;"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
COLUMNS, SHARED_BYTES = 32, 16384
START = 1024
"""This is the address of shared memory, which descriptors hold."""


def registers(count):
    return "{" + ", ".join(f"v{index}" for index in range(count)) + "}"


def load(address="own", count=1):
    return f"tcgen05.ld.sync.aligned.32x32b.x{count}.b32 {registers(count)}, [{address}];"


def store(address="own", count=1):
    return f"tcgen05.st.sync.aligned.32x32b.x{count}.b32 [{address}], {registers(count)};"


def commit(group=1, barrier="bar", guard="leader"):
    form = f"@{guard} tcgen05.commit.cta_group::{group}.mbarrier::arrive::one.shared::cluster"
    return f"{form}.b64 [{barrier}];" if group == 1 else f"{form}.multicast::cluster.b64 [{barrier}], both;"


def wait(barrier="bar", parity=0):
    return f"{{ again: mbarrier.try_wait.parity.shared.b64 p, [{barrier}], {parity}; @!p bra again; }}"


def allocate(columns=COLUMNS, group=1):
    return f"@warp0 tcgen05.alloc.cta_group::{group}.sync.aligned.shared::cta.b32 [bar+32], {columns};"


def free(columns=COLUMNS, group=1):
    return f"@warp0 tcgen05.dealloc.cta_group::{group}.sync.aligned.b32 base, {columns};"


def prologue(warps=4):
    """Sets `rank`, `bar` (the first of four mbarriers), `warp0` to `warp7`, `issuer0` to `issuer7` and `leader`."""
    text = f""".reg .b32 rank, bar, base, own, warp, v<128>; .reg .b16 both; .reg .pred leader, warp<8>, issuer<8>;
        mov.u32 rank, %cluster_ctarank; add.u32 bar, smem, {SHARED_BYTES}; shr.u32 warp, tid, 5; mov.b16 both, 3;
        or.b32 r0, rank, tid; setp.eq.u32 leader, r0, 0; mov.u32 v0, tid;"""
    text += "".join(f"setp.eq.u32 warp{w}, warp, {w}; setp.eq.u32 issuer{w}, tid, {32 * w};" for w in range(warps))
    return text + "".join(f"@first mbarrier.init.shared.b64 [bar+{8 * index}], 1;" for index in range(4))


ADDRESSES = "ld.shared.b32 base, [bar+32]; and.b32 r0, warp, 3; mad.lo.u32 own, r0, 2097152, base;"
"""Sets `base` to the allocation's address, and `own` to that of the warp's lanes."""


def _each_vector(columns, instruction):
    vectors = ("{" + ", ".join(f"v{at + item}" for item in range(4)) + "}" for at in range(0, columns, 4))
    return "".join(instruction.format(vector=vector, byte=16 * index) for index, vector in enumerate(vectors))


def kernel(ptx, shared=None, tensor=None, group=1, warps=4, columns=COLUMNS, changes=(), **more):
    """Returns the case that runs `ptx` on `shared[cta, byte]` and `tensor[cta, lane, column]`.

    `ptx` must finish what it starts. Each even-numbered text of `changes` is then replaced by the one after it.
    """
    image, words = np.zeros((group, SHARED_BYTES), np.uint8), np.zeros((group, 128, columns), np.uint32)
    if shared is not None:
        image[:, : shared.shape[1]] = shared
    if tensor is not None:
        words[...] = tensor
    text = prologue(warps) + "and.b32 r1, tid, 127; mad.lo.u32 r2, r1, 16, smem; mad.wide.u32 l0, r1, 16, image;"
    text += f"mad.wide.u32 l0, rank, {SHARED_BYTES}, l0;"
    for at in range(0, SHARED_BYTES, 2048):
        text += f"ld.global.v4.b32 {registers(4)}, [l0+{at}]; st.shared.v4.b32 [r2+{at}], {registers(4)};"
    text += (
        f"fence.proxy.async; {MEET} {allocate(columns, group)} bar.sync 0; {ADDRESSES} mad.lo.u32 r1, rank, 128, r1;"
    )
    text += f"mad.wide.u32 l0, r1, {4 * columns}, words; mad.wide.u32 l1, r1, {4 * columns}, out;"
    text += _each_vector(columns, "ld.global.v4.b32 {vector}, [l0+{byte}];")
    text += f"{store('own', columns)} {STORED} {BEFORE} {MEET} {AFTER} {ptx} {BEFORE} {MEET} {AFTER}"
    text += load("own", columns) + LOADED + _each_vector(columns, "st.global.v4.b32 [l1+{byte}], {vector};")
    text += MEET + free(columns, group)
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    arguments = {"image": image, "words": words, "out": np.zeros_like(words), **more}
    return Case("tcgen05", text, lambda _: arguments, warps, SHARED_BYTES + 64, group, target=TARGET)


def run(*arguments, **options):
    return kernel(*arguments, **options).simulate()


def shared_descriptor(offset, leading=16, stride=0, mode=0):
    return START + offset >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | 1 << 46 | mode << 61


def instruction_descriptor(m, n, a=0, b=0, d=1, more=0):
    return d << 4 | a << 7 | b << 10 | n >> 3 << 17 | m >> 4 << 24 | more


def mma(a, b, descriptor, kind="f16", d="base", rest="0", group=1, guard="leader"):
    """`a` is a descriptor, or an address in tensor memory. `rest` has the operands after the descriptor."""
    text = f"mov.b64 l3, {b}; mov.b32 r3, {descriptor};" + (f"mov.b64 l2, {a};" if isinstance(a, int) else "")
    source = "l2" if isinstance(a, int) else f"[{a}]"
    return text + f"@{guard} tcgen05.mma.cta_group::{group}.kind::{kind} [{d}], {source}, l3, r3, {rest};"


def copy(descriptor, shape="128x256b", to="base", group=1, guard="leader"):
    return f"mov.b64 l2, {descriptor}; @{guard} tcgen05.cp.cta_group::{group}.{shape} [{to}], l2;"
