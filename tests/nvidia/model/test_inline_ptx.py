"""What the models make of PTX that the compiler does not emit, but that authors may write inline."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from tests.nvidia.model.memory_cases import init, wait
from tests.nvidia.model.mma_cases import wgmma
from tests.nvidia.model.rig import Case, element
from tests.support import reported

LINE = gl.BlockedLayout([4], [32], [4], [0])
WARP = "shr.u32 r15, tid, 5; setp.eq.u32 q, r15, 0;"
"""Makes `q` true in the first warp."""


@gluon.jit
def apply(x, text: gl.constexpr, pack: gl.constexpr):
    offsets = gl.arange(0, 512, LINE)
    values = gl.load(x + offsets)
    gl.store(x + offsets, gl.inline_asm_elementwise(text, "=r,r", [values], values.dtype, is_pure=True, pack=pack))


def run_inline(text, dtype=np.int32):
    x = np.arange(512).astype(dtype)
    apply[(1,)](x, text, 4 // x.itemsize, target="sm_90a")
    return x


def run(ptx, warps=2, cluster=1, blocks=1):
    arguments = {"out": np.zeros(32 * warps, np.uint32)}
    return Case("test", ptx, lambda _: arguments, warps, shared_bytes=1024, cluster=cluster).simulate(blocks=blocks)


def test_declarations_comments_and_literals():
    text = """
        {
        .reg .b8 byte<4>;  // four of them
        .reg .f32 a, b;
        mov.b32 {byte0, byte1, byte2, byte3}, $1;
        cvt.rn.f32.u8 a, byte0; /* the low byte; nothing else */
        fma.rn.f32 b, a, 0f40000000, 1.5;
        cvt.rzi.s32.f32 $0, b;
        add.s32 $0, $0, -0x10;
        add.s32 ${0}, $0, 010;
        }"""
    np.testing.assert_array_equal(run_inline(text), np.arange(512) % 256 * 2 + 1 - 16 + 8)


def test_constant_expressions():
    text = "lop3.b32 $0, $1, (1 << 4) - 1, 0x40U | 0b100000000, (0xf0 & 0xcc) | 0xaa;"
    np.testing.assert_array_equal(run_inline(text), np.arange(512) & 15 | 0x140)


def test_packed_operands():
    np.testing.assert_array_equal(run_inline("add.f16x2 $0, $1, $1;", np.float16), np.arange(512) * 2)


def test_forward_branches():
    text = """{ .reg .pred small; setp.lt.s32 small, $1, 100; @small bra keep; neg.s32 $0, $1; bra done;
        keep: mov.b32 $0, $1; done: }"""
    np.testing.assert_array_equal(run_inline(text), np.arange(512) * np.where(np.arange(512) < 100, 1, -1))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("vabsdiff4.u32.u32.u32 $0, $1, $1, $1;", "vabsdiff4.u32.u32.u32"),
        ("add.cc.u32 $0, $1, $1;", "add.cc.u32"),
        ("add.u32 $0, $1;", "add.u32"),
        ("sin.approx.f32 $0, $1, $1;", "sin.approx.f32"),
        ("mov.u32 $0, %pm0;", "%pm0"),
        ("mov.u32 $0, nothing;", "nothing"),
        ("{ .reg .pred p; mov.b32 $0, $1; top: shr.u32 $0, $0, 1; setp.ne.u32 p, $0, 0; @p bra top; }", "loop"),
        ("?!", "?!"),
        ("add.u32 $0, $1, (1 +;", "(1+"),
    ],
)
def test_what_has_no_model_is_named_at_its_line(text, named):
    with reported(gluon.UnsupportedError, "inline_asm_elementwise", named):
        run_inline(text)


@pytest.mark.parametrize(
    ("text", "reference"),
    [("ex2", np.exp2), ("lg2", np.log2), ("rcp", np.reciprocal), ("sqrt", np.sqrt), ("sin", np.sin), ("tanh", np.tanh)],
)
def test_an_approximation_gives_the_rounded_exact_value(text, reference):
    with np.errstate(all="ignore"):
        expected = reference(np.arange(512.0)).astype(np.float32)
    np.testing.assert_array_equal(run_inline(f"{text}.approx.f32 $0, $1;", np.float32), expected)


def test_warps_of_one_partition_may_wait_for_each_other():
    ptx = init("smem", 32) + "bar.sync 0;" + WARP
    ptx += f"@!q bra skip; {wait('smem', 0)} ld.shared.u32 r0, [smem+8]; skip:"
    ptx += "@!q st.shared.u32 [smem+8], 7; @!q mbarrier.arrive.shared.b64 _, [smem];"
    out = run(ptx + element("l0", "out", 4) + "st.global.u32 [l0], r0;")
    np.testing.assert_array_equal(out, [7] * 32 + [0] * 32)


def test_a_fence_makes_relaxed_atomics_release_and_acquire():
    def ptx(fence):
        return f"""mov.u32 r0, %ctaid.x; setp.eq.and.u32 p, r0, 0, first; setp.ne.and.u32 q, r0, 0, first;
            @p st.global.u32 [out+4], 5; {fence} @first atom.relaxed.gpu.global.add.u32 r1, [out], 1; {fence}
            @q ld.global.u32 r2, [out+4]; @q st.global.u32 [out+8], r2;"""

    assert run(ptx("fence.acq_rel.gpu;"), blocks=2)[:3].tolist() == [2, 5, 5]
    with reported("race", "", "`out[1]`"):
        run(ptx(""), blocks=2)


ARRIVE = "@first mbarrier.arrive.shared.b64 _, [smem];"
READY = init("smem", 1) + "bar.sync 0;" + WARP
STARTED = "barrier.cluster.arrive; barrier.cluster.wait;"
REMOTE = "mov.u32 r0, %cluster_ctarank; setp.eq.and.u32 p, r0, 0, first; mapa.shared::cluster.u32 r1, smem, {};"


@pytest.mark.parametrize(
    ("ptx", "kind", "phrase"),
    [
        (READY + ARRIVE + wait("smem", 0) + ARRIVE, "barrier-misuse", "a phase ahead"),
        (READY + ARRIVE + ARRIVE + ARRIVE + wait("smem", 0), "barrier-misuse", "two phases early"),
        (READY + "@first mbarrier.arrive.shared.b64 _, [smem], 2;", "barrier-misuse", "more arrivals"),
        (READY + ARRIVE + "setp.eq.u32 first, tid, 32;" + ARRIVE, "barrier-misuse", "wrong phase"),
        (init("smem", 0), "barrier-misuse", "0 arrivals"),
        (init("smem", 1) + wait("smem", 1), "race", "mbarrier init"),
        (READY + "@first st.shared.u32 [smem+4], 0;" + ARRIVE, "uninitialized", "overwritten"),
        (
            "@first mbarrier.init.shared.b64 [smem], 1;"
            "@first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem+16], [out], 16, [smem];",
            "missing-fence",
            "initialised",
        ),
        ("@first bar.sync 0;", "barrier-misuse", "some lanes"),
        ("bar.sync 16;", "barrier-misuse", "no barrier 16"),
        ("bar.sync 1, 48;", "barrier-misuse", "48 threads"),
        (WARP + "@q bar.arrive 1, 64; @!q bar.sync 1, 96;", "barrier-misuse", "two different counts"),
        (WARP + "@q bar.sync 1, 32; @!q bar.sync 1, 32;", "barrier-misuse", "too early"),
        ("bar.sync 1, 96;", "deadlock", "2 of its 3 warps"),
        ("ld.shared.u32 r0, [smem+2];", "misaligned", "4 bytes"),
        ("ld.shared.u32 r0, [smem+1024];", "out-of-bounds", "shared memory"),
        (REMOTE.format(2) + "@p st.shared::cluster.u32 [r1], 0;", "out-of-bounds", "block 2 of 2"),
        (REMOTE.format(0) + "setp.eq.and.u32 p, r0, 1, first; @p st.shared::cluster.u32 [r1], 0;", "race", "exit"),
        (STARTED + REMOTE.format(1) + "@p st.shared::cluster.u32 [r1], 0;", "race", "exit"),
        (REMOTE.format(1) + "@p st.shared::cluster.u32 [r1], 0;", "race", "not have started"),
        ("trap;", "assertion", "trap"),
    ],
    ids=lambda value: value if len(value) < 24 else "",
)
def test_misuse_is_reported(ptx, kind, phrase):
    with reported(kind, "", phrase):
        run(ptx, cluster=2 if "mapa" in ptx else 1)


def test_a_barrier_does_not_wait_for_warps_that_have_exited():
    assert run(WARP + "@!q bra end; bar.sync 0; @first st.global.u32 [out], 1; end:")[0] == 1


def test_an_mma_needs_its_fence():
    case = wgmma(8, "f32", "f16", "f16")
    broken = Case(
        "test", case.ptx.replace("wgmma.fence.sync.aligned;", ""), case.arguments, shared_bytes=case.shared_bytes
    )
    with reported("missing-fence", "", "wgmma.fence"):
        broken.simulate()
    with simulator.configure(checks=False):
        assert broken.simulate().any()
