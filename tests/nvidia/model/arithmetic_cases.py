"""A case for each form of each instruction that works within one thread or one warp."""

import itertools

import numpy as np

from tests.nvidia.model.rig import Case, element, item_type

THREADS = 1024
SIGNED, UNSIGNED = ["s16", "s32", "s64"], ["u16", "u32", "u64"]
INTEGERS, WORDS, HALVES = SIGNED + UNSIGNED, ["b32", "b64"], ["f16", "f16x2", "bf16", "bf16x2"]
DIRECTIONS = ["rn", "rz", "rm", "rp"]


def _items(kind):
    return 2 if kind.endswith("x2") else 1


def _size(kind):
    return 4 if kind == "pred" else item_type(kind).itemsize * _items(kind)


def lanewise(statement, kinds, bound=None, **ranges):
    """`statement` computes `d` from `a`, `b`, `c` and `e`, of these `kinds`. `ranges` confine some operands."""
    if " " not in statement:
        statement += " " + ", ".join("dabce"[: len(kinds)])
    ptx = ""
    for name, kind in zip("dabce", kinds):
        size = _size(kind)
        ptx += f".reg .{'pred' if kind == 'pred' else f'b{max(16, 8 * size)}'} {name}; "
        if name != "d":
            load = f"ld.global.b{8 * size} {name}, [l0];"
            ptx += element("l0", f"in_{name}", size)
            ptx += f"ld.global.b32 r0, [l0]; setp.ne.b32 {name}, r0, 0;" if kind == "pred" else load
    store = f"st.global.b{8 * _size(kinds[0])} [l0], d;"
    ptx += f"{statement}; {element('l0', 'out', _size(kinds[0]))}"
    ptx += "selp.b32 r0, 1, 0, d; st.global.b32 [l0], r0;" if kinds[0] == "pred" else store

    def draw(draws, name, kind):
        count, dtype = THREADS * _items(kind), np.dtype(np.uint32) if kind == "pred" else item_type(kind)
        if name in ranges or kind == "pred":
            source = draws.integers if dtype.kind in "iu" else draws.uniform
            return source(*ranges.get(name, (0, 2)), count).astype(dtype)
        return draws.awkward(dtype, count)

    def arguments(draws):
        result, *operands = (draw(draws, name, kind) for name, kind in zip("dabce", kinds))
        return {f"in_{name}": x for name, x in zip("abce", operands)} | {"out": np.zeros_like(result)}

    return Case(statement, ptx, arguments, warps=THREADS // 32, bound=bound)


def same_type(opcodes, kinds, operands, **options):
    for opcode, kind in itertools.product(opcodes.split(), kinds):
        yield lanewise(f"{opcode}.{kind}", [kind] * (operands + 1), **options)


def integer_cases():
    yield from same_type("add sub min max mul.lo mul.hi", INTEGERS, 2)
    yield from same_type("add.sat sub.sat", ["s32"], 2)
    yield from same_type("add min max", ["s16x2", "u16x2"], 2)
    yield from same_type("div rem", ["s32", "u32", "s64", "u64"], 2, b=(1, 1000))
    yield from same_type("mad.lo mad.hi", ["s32", "u32", "u64"], 3)
    yield from same_type("abs neg", SIGNED, 1)
    yield from same_type("and or xor", ["pred", "b16", *WORDS], 2)
    yield from same_type("not", ["pred", "b16", *WORDS], 1)
    yield from same_type("cnot brev", WORDS, 1)
    yield from same_type("prmt shf.l.wrap shf.r.wrap shf.l.clamp shf.r.clamp", ["b32"], 3)
    for narrow, wide in [("s16", "s32"), ("u32", "u64"), ("s32", "s64")]:
        yield lanewise(f"mul.wide.{narrow}", [wide, narrow, narrow])
        yield lanewise(f"mad.wide.{narrow}", [wide, narrow, narrow, wide])
    for opcode in ["shl.b16", "shl.b32", "shl.b64", *(f"shr.{kind}" for kind in INTEGERS)]:
        yield lanewise(opcode, [opcode[-3:], opcode[-3:], "u32"])
    for opcode in ["popc.b32", "popc.b64", "clz.b32", "clz.b64", "bfind.u32", "bfind.s32", "bfind.s64"]:
        yield lanewise(opcode, ["u32", opcode[-3:]])
    for kind in ["u32", "s32", "u64", "s64"]:
        yield lanewise(f"bfe.{kind}", [kind, kind, "u32", "u32"], b=(0, 70), c=(0, 70))
    for kind in WORDS:
        yield lanewise(f"bfi.{kind}", [kind, kind, kind, "u32", "u32"], c=(0, 70), e=(0, 70))
        yield lanewise(f"selp.{kind}", [kind, kind, kind, "pred"])
    for table in (0, 0x1E, 0x96, 0xEA):
        yield lanewise(f"lop3.b32 d, a, b, c, {table}", ["b32"] * 4)
    for kinds in ("u32.u32", "s32.u32", "s32.s32"):
        yield lanewise(f"dp4a.{kinds}", ["b32"] * 4)
    yield lanewise("mov.b32 d, {a, b}", ["b32", "b16", "b16"])
    yield lanewise("mov.b64 {_, d}, a", ["b32", "b64"])
    for name in ("laneid", "lanemask_eq", "lanemask_lt", "lanemask_le", "lanemask_gt", "lanemask_ge", "ntid.x"):
        yield lanewise(f"mov.u32 d, %{name}", ["u32"])


def float_cases():
    yield from same_type("add.rn sub.rn mul.rn min max", ["f32", "f64", *HALVES], 2)
    yield from same_type("min.NaN max.NaN", ["f32", *HALVES], 2)
    yield from same_type("abs neg", ["f32", "f64", *HALVES], 1)
    yield from same_type("fma.rn", ["f32", "f64", *HALVES], 3)
    yield from same_type("fma.rn.relu", HALVES, 3)
    yield from same_type("add.rn.ftz add.rn.sat mul.rn.ftz", ["f32", "f16"], 2)
    yield from same_type("div.rn copysign", ["f32", "f64"], 2)
    yield from same_type("sqrt.rn rcp.rn", ["f32", "f64"], 1)
    for direction in DIRECTIONS[1:]:
        yield from same_type(
            " ".join(f"{name}.{direction}" for name in ("add", "sub", "mul", "div")), ["f32", "f64"], 2
        )
        yield from same_type(f"sqrt.{direction} rcp.{direction}", ["f32", "f64"], 1)
        yield from same_type(f"fma.{direction}", ["f32", "f64"], 3)
    for name in ["eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"]:
        yield lanewise(f"setp.{name}.f32", ["pred", "f32", "f32"])
    for opcode in ["lt.s32", "ge.u16", "hi.u32", "ls.u64", "eq.b64", "lt.f64", "geu.f16", "gt.bf16"]:
        yield lanewise(f"setp.{opcode}", ["pred", *[opcode.split(".")[1]] * 2])
    yield lanewise("setp.lt.xor.s32 p|d, a, b, !c", ["pred", "s32", "s32", "pred"])
    yield lanewise("set.lt.u32.f32", ["u32", "f32", "f32"])
    yield lanewise("set.lt.f32.s32", ["f32", "s32", "s32"])


def approximate_cases():
    """Each bound is the PTX manual's, plus half a unit in the last place for the model's own rounding."""
    ulp = 2.0**-23
    yield from same_type("ex2.approx ex2.approx.ftz", ["f32"], 1, bound=(2.5 * ulp, 0), a=(-120, 120))
    yield from same_type("lg2.approx", ["f32"], 1, bound=(2.5 * ulp, 2 * ulp), a=(1e-3, 50))
    yield from same_type("rcp.approx sqrt.approx rsqrt.approx.ftz", ["f32"], 1, bound=(1.6 * ulp, 0), a=(1e-3, 1e3))
    yield from same_type("sin.approx cos.approx", ["f32"], 1, bound=(ulp / 2, 2**-20.5), a=(-6.28, 6.28))
    yield from same_type("tanh.approx", ["f32"], 1, bound=(2**-11 + ulp / 2, 0), a=(-6, 6))
    yield from same_type("div.full div.approx", ["f32"], 2, bound=(2.5 * ulp, 0), a=(-1e6, 1e6), b=(1e-3, 1e3))
    yield from same_type("ex2.approx", ["f16x2"], 1, bound=(2**-9.9 + 2**-11, 0), a=(-12, 12))
    yield from same_type("ex2.approx.ftz", ["bf16x2"], 1, bound=(2**-7 + 2**-8, 0), a=(-12, 12))
    yield from same_type("tanh.approx", ["f16x2"], 1, bound=(2**-11, 2**-10.987), a=(-6, 6))


def conversion_cases():
    opcodes = ["u8.u32", "s8.s32", "s32.s8", "u32.u8", "s64.s32", "u64.s16", "s16.u64", "sat.u8.s32", "sat.s16.u32"]
    opcodes += ["f32.f16", "f32.bf16", "f64.f32", "f64.f16", "sat.f32.f32", "ftz.f32.f32", "rn.f16.f64", "rn.bf16.f64"]
    opcodes += ["rn.bf16.f16", "rn.f16.bf16", "rna.tf32.f32", "rn.tf32.f32", "rz.tf32.f32", "rna.satfinite.tf32.f32"]
    opcodes += ["rn.relu.f16.f32", "rn.satfinite.f16.f32", "rn.satfinite.bf16.f32", "rzi.s8.f32", "rzi.u16.f16"]
    for direction in DIRECTIONS:
        pairs = ["f16.f32", "bf16.f32", "f32.f64", "f32.s32", "f32.u64", "f64.s64", "f16.s32"]
        opcodes += [f"{direction}.{pair}" for pair in pairs]
        opcodes += [f"{direction}i.{pair}" for pair in ("s32.f32", "u32.f32", "s64.f64", "f32.f32")]
    opcodes += ["rzi.u64.f32", "rzi.s64.f32", "rzi.s32.f64", "rzi.u32.f64"]
    for byte in ("e4m3x2", "e5m2x2"):
        opcodes += [f"rn.f16x2.{byte}", f"rn.satfinite.{byte}.f16x2"]
    for opcode in opcodes:
        yield lanewise(f"cvt.{opcode}", opcode.split(".")[-2:])
    for opcode in ["rn.f16x2", "rz.f16x2", "rn.bf16x2", "rz.relu.bf16x2", "rn.satfinite.e4m3x2", "rn.satfinite.e5m2x2"]:
        yield lanewise(f"cvt.{opcode}.f32", [opcode.split(".")[-1], "f32", "f32"])


def warp_cases():
    for mode, control in itertools.product(("up", "down", "bfly", "idx"), (0, 31, 0x1800, 0x1807, 0x101F)):
        yield lanewise(f"shfl.sync.{mode}.b32 d|p, a, b, {control}, -1; @!p not.b32 d, d", ["b32"] * 3)
    for opcode in ("add.s32", "min.s32", "max.u32", "and.b32", "or.b32", "xor.b32"):
        yield lanewise(f"redux.sync.{opcode} d, a, -1", [opcode[-3:]] * 2)
    halves = "and.b32 r1, tid, 16; shl.b32 r1, 0xFFFF, r1; redux.sync.add.u32 d, a, r1"
    yield lanewise(halves, ["u32"] * 2)
    yield lanewise("vote.sync.ballot.b32 d, a, -1", ["b32", "pred"])
    for mode, sign in (("all", ""), ("any", "!"), ("uni", "")):
        yield lanewise(f"vote.sync.{mode}.pred d, {sign}a, -1", ["pred", "pred"], a=(0, 40))
    yield lanewise("elect.sync _|d, -1", ["pred"])


CASES = [*integer_cases(), *float_cases(), *approximate_cases(), *conversion_cases(), *warp_cases()]
