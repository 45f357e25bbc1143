"""Undefined behaviour and poison are reported as bugs of the compiler's. It emits neither, so this LLVM is handmade."""

import pytest
from llvmlite import ir

import gluonlite as gluon
from tests.simulator.test_divergence import I32, Kernel

I1, I64, F32 = ir.IntType(1), ir.IntType(64), ir.FloatType()
LEAST, GREATEST = -(2**31), 2**31 - 1
UNDEF = ir.Constant(I32, ir.Undefined)


def binary(name, left, *flags, type=I32):
    return lambda kernel, x: getattr(kernel, name)(type(left), kernel.sext(x, type), flags=flags)


def from_float(name):
    return lambda kernel, x: getattr(kernel, name)(kernel.fmul(kernel.sitofp(x, F32), F32(2.0**20)), I32)


def intrinsic(name):
    def call(kernel, x):
        return kernel.call(ir.Function(kernel.module, ir.FunctionType(I32, [I32, I1]), name), [x, I1(1)])

    return call


def inbounds(kernel, x):
    return kernel.gep(kernel.function.args[0], [x], inbounds=True, source_etype=I32)


def no_nans(kernel, x):
    return kernel.fdiv(F32(0), kernel.sitofp(x, F32), flags=["nnan"])


# An instruction on `x`, an `x` that is just allowed, one that is not, and the words for that
INSTRUCTIONS = [
    *((binary(name, 7), 1, 0, "by zero") for name in ("sdiv", "udiv", "srem", "urem")),
    *((binary(name, LEAST), -2, -1, "the least integer by -1") for name in ("sdiv", "srem")),
    *((binary(name, 1), 31, 32, "32 bits or more") for name in ("shl", "lshr", "ashr")),
    (binary("shl", 1, type=I64), 63, -1, "64 bits or more"),
    (from_float("fptosi"), -2048, 2048, "cannot hold"),
    (from_float("fptoui"), 4095, -1, "cannot hold"),
    (binary("add", GREATEST - 1, "nsw"), 1, 2, "`nsw`"),
    (binary("add", 2**63 - 2, "nsw", type=I64), 1, 2, "`nsw`"),
    (binary("sub", 5, "nuw"), 5, 6, "`nuw`"),
    (binary("mul", 2**16, "nsw"), -(2**15), 2**15, "`nsw`"),
    (binary("mul", 2**16, "nuw"), 2**16 - 1, 2**16, "`nuw`"),
    (binary("shl", 1, "nsw"), 30, 31, "`nsw`"),
    (binary("sdiv", -6, "exact"), 3, 4, "`exact`"),
    (binary("ashr", -8, "exact"), 3, 4, "`exact`"),
    (binary("or_", 5, "disjoint"), 2, 4, "`disjoint`"),
    (intrinsic("llvm.abs.i32"), LEAST + 1, LEAST, "least integer"),
    (intrinsic("llvm.ctlz.i32"), 1, 0, "takes zero"),
    (inbounds, 256, 300, "`inbounds`"),
    (no_nans, 1, 0, "`nnan`"),
]


def is_below(kernel, thread):
    return kernel.icmp_signed("<", kernel.thread, I32(thread))


@pytest.mark.parametrize(("instruction", "allowed", "broken", "words"), INSTRUCTIONS)
def test_an_instruction_is_reported_only_if_a_thread_that_runs_it_breaks_its_rule(instruction, allowed, broken, words):
    def run(running):
        kernel = Kernel()
        operand = kernel.select(is_below(kernel, 70), I32(allowed), I32(broken))
        with kernel.if_then(is_below(kernel, running)):
            instruction(kernel, operand)
        kernel.ret_void()
        kernel.run()

    run(70)
    with pytest.raises(gluon.KernelFault, match=f"(?s)compiler-bug.*lane 6 of warp 2.*{words}.*bug in gluonlite"):
        run(71)


@pytest.mark.parametrize("use", ["branch", "address", "stored"])
@pytest.mark.parametrize("way", ["select", "loop"])
def test_undef_is_reported_only_if_it_reaches_a_use(way, use):
    def run(using):
        kernel = Kernel("loop", "done")
        loop, done = kernel.blocks
        partly = kernel.select(is_below(kernel, 70), kernel.thread, kernel.add(UNDEF, I32(1)))
        kernel.branch(loop)
        kernel.position_at_end(loop)
        count, first, second = (kernel.phi_of((I32(0), kernel.entry)) for _ in range(3))
        for phi, value in ((count, kernel.add(count, I32(1))), (first, partly), (second, first)):
            phi.add_incoming(value, loop)
        kernel.cbranch(kernel.icmp_signed("<", count, I32(2)), loop, done)
        kernel.position_at_end(done)
        value = kernel.select(is_below(kernel, using), second if way == "loop" else partly, kernel.thread)
        if use == "branch":
            with kernel.if_then(kernel.icmp_signed("<", value, I32(0))):
                pass
        address, stored = (value if use == own else kernel.thread for own in ("address", "stored"))
        kernel.store(stored, kernel.element(address))
        kernel.ret_void()
        return kernel.run()

    assert run(70)[:128].tolist() == list(range(128))
    with pytest.raises(gluon.KernelFault, match=f"(?s)compiler-bug.*lane 6 of warp 2.*`poison` reaches.*{use}"):
        run(71)
