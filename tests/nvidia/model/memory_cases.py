"""A case for each form of each instruction that touches memory."""

import itertools

import numpy as np

from tests.nvidia.model.rig import Case, Map, element, item_type

THREADS = 128
WORDS = "{r4, r5, r6, r7}"


def _each_chunk(size_bytes, array, body):
    assert size_bytes % (16 * THREADS) == 0
    start = f"{element('l0', array, 16)} mad.lo.u32 r0, tid, 16, smem;"
    return start + "".join(body.replace("AT", str(at)) for at in range(0, size_bytes, 16 * THREADS))


def fill(size_bytes):
    """PTX that copies the argument `image` to shared memory, for any proxy to read."""
    body = f"ld.global.v4.b32 {WORDS}, [l0+AT]; st.shared.v4.b32 [r0+AT], {WORDS};"
    return _each_chunk(size_bytes, "image", body) + "fence.proxy.async.shared::cta; bar.sync 0;"


def dump(size_bytes):
    """PTX that copies shared memory to `out`."""
    body = f"ld.shared.v4.b32 {WORDS}, [r0+AT]; st.global.v4.b32 [l0+AT], {WORDS};"
    return "bar.sync 0;" + _each_chunk(size_bytes, "out", body)


def wait(barrier, parity):
    return f"{{ again: mbarrier.try_wait.parity.shared::cta.b64 p, [{barrier}], {parity}; @!p bra again; }}"


def init(barrier, count):
    return f"@first mbarrier.init.shared::cta.b64 [{barrier}], {count}; fence.mbarrier_init.release.cluster;"


OFFSET = element("l1", "offsets", 4) + "ld.global.u32 r1, [l1]; cvt.u64.u32 l2, r1; add.u32 r1, r1, smem;"
"""Leaves this thread's offset in `l2`, and that place of shared memory in `r1`."""


def scattered(name, ptx, width, size_bytes=2048):
    """A case in which each thread has its own aligned offset into `image`."""

    def arguments(draws):
        offsets = (draws.permutation(size_bytes // width)[:THREADS] * width).astype(np.uint32)
        return {"image": draws.bits(np.uint8, size_bytes), "offsets": offsets, "out": np.zeros(size_bytes, np.uint8)}

    zeros = "".join(f"mov.b32 r{index}, 0;" for index in range(4, 8))
    return Case(name, fill(size_bytes) + OFFSET + zeros + ptx, arguments, shared_bytes=size_bytes + 8)


def load_and_store_cases():
    own = element("l3", "out", 16) + f"st.global.v4.b32 [l3], {WORDS};"
    fresh = element("l3", "image", 16) + f"ld.global.nc.v4.b32 {WORDS}, [l3];"
    forms = [("u8", 1, "r4"), ("s8", 1, "r4"), ("s16", 2, "r4"), ("b32", 4, "r4"), ("v2.b32", 8, "{r4, r5}")]
    for shape, width, registers in [*forms, ("v4.b32", 16, WORDS), ("v4.u16", 8, WORDS)]:
        in_global = "add.u64 l2, l2, {}; setp.gt.u32 p, tid, 9; @p ".format
        loads = in_global("image") + f"ld.global.cg.{shape} {registers}, [l2];"
        yield scattered(f"ld.global.{shape}", loads + own, width)
        yield scattered(f"ld.shared.{shape}", f"ld.shared.{shape} {registers}, [r1];" + own, width)
        stores = in_global("out") + f"st.global.{shape} [l2], {registers};"
        yield scattered(f"st.global.{shape}", fresh + stores, width)
        yield scattered(f"st.shared.{shape}", fresh + f"st.shared.{shape} [r1], {registers};" + dump(2048), width)
    for count, transposed in itertools.product((1, 2, 4), ("", ".trans")):
        form, registers = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16", WORDS[: 4 * count - 1] + "}"
        yield scattered(f"ldmatrix.{form}", f"ldmatrix.{form} {registers}, [r1];" + own, 16)
        yield scattered(f"stmatrix.{form}", fresh + f"stmatrix.{form} [r1], {registers};" + dump(2048), 16)


def cp_async_cases():
    source, barrier = element("l3", "image", 16), "smem+2048"
    groups = "cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1;"
    for cache, width in (("ca", 4), ("ca", 8), ("cg", 16)):
        copy = f"cp.async.{cache}.shared.global [r1], [l3], {width}"
        yield scattered(f"cp.async {width}", f"{source} {copy}; {groups}" + dump(2048), width)
        part = f"rem.u32 r2, tid, 2; mul.lo.u32 r2, r2, {width}; {copy}, r2; cp.async.wait_all;"
        yield scattered(f"cp.async {width} or none", source + part + dump(2048), width)
    part = f"rem.u32 r2, tid, 17; {copy}, r2; cp.async.wait_all;"
    yield scattered("cp.async of some bytes", source + part + dump(2048), 16)
    for name, count, arrive in ((".noinc", THREADS, ""), ("", THREADS, f"mbarrier.arrive.shared.b64 _, [{barrier}];")):
        signal = f"{copy}; cp.async.mbarrier.arrive{name}.shared.b64 [{barrier}]; {arrive}"
        ptx = init(barrier, count) + "bar.sync 0;" + source + signal + wait(barrier, 0) + dump(2048)
        yield scattered(f"cp.async.mbarrier.arrive{name}", ptx, 16)


def atomic(opcode, space, contended=False):
    """`out` holds the targets, then what each thread got back. Contended targets keep only the former."""
    kind, count = opcode.split(".")[-1], 4 if "v4" in opcode else 1
    dtype = item_type(kind)
    size = dtype.itemsize * (2 if kind.endswith("x2") else 1) * count
    bits, old, new = (f"v4.b{size * 2}", "{x0, x1, x2, x3}", WORDS) if count > 1 else (f"b{size * 8}", "x0", "x1")
    ptx = f".reg .b{size * 8 // count} x<4>; {element('l0', 'values', size)} ld.global.{bits} {new}, [l0];"
    ptx += f"{element('l1', 'out', size)} mov.b64 l2, l1;"
    operands = "x2, x1" if "cas" in opcode else new
    ptx += f"ld.global.{bits} x2, [l0+{size * THREADS}];" * ("cas" in opcode)
    if contended:
        ptx += f"rem.u32 r0, tid, 5; mad.wide.u32 l2, r0, {size}, out; red.global.{opcode} [l2], {new};"
    elif space == "global":
        ptx += f"atom.global.{opcode} {old}, [l2], {operands}; st.global.{bits} [l1+{size * THREADS}], {old};"
    else:
        ptx += f"""mad.lo.u32 r0, tid, {size}, smem; ld.global.{bits} x3, [l1]; st.shared.{bits} [r0], x3;
            atom.shared.{opcode} x0, [r0], {operands}; st.global.{bits} [l1+{size * THREADS}], x0;
            ld.shared.{bits} x3, [r0]; st.global.{bits} [l1], x3;"""

    def arguments(draws):
        return {name: draws.awkward(dtype, 2 * THREADS * size // dtype.itemsize) for name in ("values", "out")}

    return Case(f"{'red' if contended else 'atom'}.{space}.{opcode}", ptx, arguments, shared_bytes=size * THREADS)


def atomic_cases():
    either = ["add.u32", "add.u64", "add.f32", "add.f64", "min.s32", "max.u32", "max.s64", "and.b32", "or.b64"]
    either += ["xor.b32", "inc.u32", "dec.u32", "exch.b32", "cas.b32", "cas.b64", "add.noftz.f16", "add.noftz.bf16x2"]
    for opcode, space in itertools.product(either, ("global", "shared")):
        yield atomic(opcode, space)
    for opcode in ("acq_rel.gpu.add.u32", "cas.b16", "add.v4.f32", "max.noftz.v4.f16x2"):
        yield atomic(opcode, "global")
    for opcode in ("add.u32", "min.s32", "xor.b64"):
        yield atomic(opcode, "global", contended=True)


_BOX_BYTES, _BARRIER = 8192, "smem+8192"
_LOAD = "shared::cluster.global.mbarrier::complete_tx::bytes"


def _expect(size_bytes):
    return f"@first mbarrier.arrive.expect_tx.shared::cta.b64 _, [{_BARRIER}], {size_bytes};"


def tma(kind, shape, box, at, swizzle=0, *, start=0, extents=None, fill_nan=False, reduce=""):
    """A load of one box into shared memory, and a store of one from there."""
    dtype, name = item_type(kind), f"{kind} {shape} box {box} at {at} swizzle {swizzle} + {start}" + " nan" * fill_nan
    place, rank = f"[map, {{{', '.join(map(str, at[::-1]))}}}]", f"tensor.{len(shape)}d"

    def arguments(array):
        def draw(draws):
            image = draws.awkward(dtype, _BOX_BYTES // dtype.itemsize)
            data = {"image": image, "out": np.zeros_like(image)} | {
                array: draws.awkward(dtype, np.prod(shape)).reshape(shape)
            }
            return data | {"map": Map(array, box, swizzle, fill_nan, extents)}

        return draw

    if not reduce:
        ptx = init(_BARRIER, 1) + fill(_BOX_BYTES) + _expect(np.prod(box) * dtype.itemsize)
        ptx += f"@first cp.async.bulk.{rank}.{_LOAD} [smem+{start}], {place}, [{_BARRIER}];" + wait(_BARRIER, 0)
        yield Case(f"TMA load {name}", ptx + dump(_BOX_BYTES), arguments("tensor"), shared_bytes=_BOX_BYTES + 8)
    if min(at) >= 0 and not fill_nan:
        store = f"cp{'.reduce' * bool(reduce)}.async.bulk.{rank}.global.shared::cta{reduce}.bulk_group"
        ptx = f"@first {store} {place}, [smem+{start}]; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
        yield Case(f"TMA store{reduce} {name}", fill(_BOX_BYTES) + ptx, arguments("out"), shared_bytes=_BOX_BYTES)


def tma_cases():
    for swizzle, start in itertools.product((32, 64, 128), (0, 384)):
        yield from tma("u16", (40, 160), (24, swizzle // 2), (3, 16), swizzle, start=start)
    yield from tma("u8", (320,), (256,), (96,), extents=(300,))
    yield from tma("u32", (20, 24), (16, 12), (-3, -4))
    yield from tma("u16", (20, 80), (16, 64), (9, 40), 128, extents=(20, 77))
    yield from tma("u64", (5, 6, 8), (4, 3, 4), (2, 1, 6), 32)
    yield from tma("u32", (3, 4, 5, 16), (2, 3, 2, 16), (2, 0, 4, 0), 64)
    yield from tma("u8", (3, 3, 4, 5, 32), (2, 2, 3, 2, 16), (1, 2, 0, 1, 16))
    for kind in ("f16", "bf16", "f32", "f64"):
        yield from tma(kind, (10, 16), (8, 16), (5, 8), fill_nan=True)
    for kind, reduce in itertools.product(("f32", "f16", "bf16", "s32"), (".add", ".max")):
        if (kind, reduce) != ("f32", ".max"):
            yield from tma(kind, (20, 32), (16, 16), (8, 8), reduce=reduce)
    yield from tma("u32", (20, 32), (16, 16), (8, 8), reduce=".xor")
    yield from tma("u32", (20, 32), (16, 16), (8, 8), reduce=".add", extents=(20, 22))


def bulk_cases():
    def arguments(draws):
        return {"image": draws.bits(np.uint32, _BOX_BYTES // 4), "out": draws.bits(np.uint32, _BOX_BYTES // 2)}

    begin, size = init(_BARRIER, 1) + fill(_BOX_BYTES), _BOX_BYTES + 8
    hinted = f"createpolicy.fractional.L2::evict_first.b64 l5, 1.0; @first cp.async.bulk.{_LOAD}.L2::cache_hint"
    load = f"{_expect(528)} {hinted} [smem+48], [image+4000], 528, [{_BARRIER}], l5;" + wait(_BARRIER, 0)
    yield Case("bulk load", begin + load + dump(_BOX_BYTES), arguments, shared_bytes=size)
    for store in (
        "cp.async.bulk.global.shared::cta.bulk_group",
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32",
    ):
        ptx = f"@first {store} [out+32], [smem+48], 528; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        yield Case(store, begin + ptx, arguments, shared_bytes=size)
    meet = "barrier.cluster.arrive; barrier.cluster.wait;"
    rank = f"mov.u32 r8, %cluster_ctarank; mad.wide.u32 out, r8, {_BOX_BYTES}, out;"
    multicast = f""".reg .b16 both; mov.b16 both, 3; mad.lo.u32 r9, r8, 1024, smem; mad.wide.u32 l5, r8, 3008, image;
        {_expect(1024)} @first cp.async.bulk.{_LOAD}.multicast::cluster [r9], [l5+16], 512, [{_BARRIER}], both;"""
    ptx = begin + meet + rank + multicast + wait(_BARRIER, 0) + dump(_BOX_BYTES) + meet
    yield Case("multicast", ptx, arguments, shared_bytes=size, cluster=2)
    remote = f"""xor.b32 r9, r8, 1; mapa.shared::cluster.u32 r9, smem, r9; mad.lo.u32 r10, tid, 4, r9;
        st.shared::cluster.u32 [r10], r8; bar.sync 0;
        @first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [r9+{_BOX_BYTES}];"""
    ptx = (
        begin + meet + rank + remote + wait(_BARRIER, 0).replace("parity", "parity.acquire.cluster") + dump(_BOX_BYTES)
    )
    yield Case("remote store and arrive", ptx + meet, arguments, shared_bytes=size, cluster=2)


def phase_case():
    """Which parities have passed, after each step of a barrier that counts three."""
    steps = ["arrive.shared.b64 _, [smem]", "arrive.shared.b64 _, [smem], 2", "arrive.shared.b64 l5, [smem], 3"]
    steps += ["arrive.expect_tx.shared.b64 _, [smem], 0", "expect_tx.shared.b64 [smem], 16", steps[1]]
    ptx = init("smem", 3)
    for index, step in enumerate(steps):
        ptx += f"@first mbarrier.{step};"
        for parity in (0, 1):
            ptx += f"""mbarrier.test_wait.parity.shared.b64 p, [smem], {parity}; selp.b32 r0, 1, 0, p;
                @first st.global.b32 [out+{8 * index + 4 * parity}], r0;"""
    return Case("mbarrier phases", ptx, lambda _: {"out": np.zeros(2 * len(steps), np.uint32)}, 1, shared_bytes=8)


def device_map_case():
    fields = ["global_address.shared::cta.b1024.b64 [smem], tensor", "rank.shared::cta.b1024.b32 [smem], 1"]
    for field, values in {"box_dim": (32, 8), "global_dim": (40, 12), "element_stride": (1, 1)}.items():
        fields += [f"{field}.shared::cta.b1024.b32 [smem], {axis}, {value}" for axis, value in enumerate(values)]
    fields += ["global_stride.shared::cta.b1024.b64 [smem], 0, 96"]
    for field, value in {"elemtype": 1, "interleave_layout": 0, "swizzle_mode": 2, "fill_mode": 0}.items():
        fields += [f"{field}.shared::cta.b1024.b32 [smem], {value}"]
    ptx = init(_BARRIER, 1) + fill(_BOX_BYTES) + "setp.lt.u32 q, tid, 32; mad.lo.u32 r0, tid, 4, smem;"
    ptx += "@q st.shared.b32 [r0], 0; bar.sync 0;" + "".join(f"@first tensormap.replace.tile.{f};" for f in fields)
    ptx += f"""bar.sync 0;
        @q tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [map], [smem], 128;
        bar.sync 0; fence.proxy.tensormap::generic.acquire.gpu [map], 128; fence.proxy.async; {_expect(512)}
        @first cp.async.bulk.tensor.2d.{_LOAD} [smem], [map, {{16, 7}}], [{_BARRIER}];"""

    def arguments(draws):
        data = {"image": draws.bits(np.uint8, _BOX_BYTES), "tensor": draws.bits(np.uint16, 12, 48)}
        return data | {"map": np.zeros(128, np.uint8), "out": np.zeros(_BOX_BYTES, np.uint8)}

    return Case("tensormap.replace", ptx + wait(_BARRIER, 0) + dump(_BOX_BYTES), arguments, shared_bytes=_BOX_BYTES + 8)


CASES = [*load_and_store_cases(), *cp_async_cases(), *atomic_cases(), phase_case(), *tma_cases(), *bulk_cases()]
CASES.append(device_map_case())
