"""Control flow that differs between threads, in LLVM built by hand."""

import numpy as np
import pytest
from llvmlite import ir

import gluonlite as gluon
from gluonlite import simulator
from gluonlite.core.program import Partition, Program
from gluonlite.core.target import Options
from gluonlite.nvidia.model import INSTRUCTIONS
from gluonlite.nvidia.targets import TARGETS

I32 = ir.IntType(32)
THREADS = np.arange(128)


class Kernel(ir.IRBuilder):
    """A function of one array of 256 int32s, whose blocks are made in the order of `names`."""

    def __init__(self, *names):
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [ir.PointerType(addrspace=1)]), "kernel")
        super().__init__(function.append_basic_block())
        self.entry, self.blocks = self.block, [function.append_basic_block(name) for name in names]
        self.thread = self.call(
            ir.Function(function.module, ir.FunctionType(I32, []), "llvm.nvvm.read.ptx.sreg.tid.x"), []
        )

    def element(self, index):
        return self.gep(self.function.args[0], [index], source_etype=I32)

    def phi_of(self, *incoming):
        phi = self.phi(I32)
        for value, block in incoming:
            phi.add_incoming(value, block)
        return phi

    def run(self):
        partitions, out = (Partition("kernel", range(4)),), np.zeros(256, np.int32)
        program = Program(self.function, TARGETS["sm_90a"], Options(), 4, 0, (), partitions, {})
        simulator.run(program, INSTRUCTIONS, (1, 1, 1), [simulator.HostArray(out, "out")])
        return out


def test_each_thread_leaves_a_loop_with_its_own_values():
    kernel = Kernel("loop", "done")
    loop, done = kernel.blocks
    kernel.branch(loop)
    kernel.position_at_end(loop)
    count, a, b = (kernel.phi_of((I32(start), kernel.entry)) for start in (0, 0, 1))
    total = kernel.add(a, b)
    for phi, value in ((count, kernel.add(count, I32(1))), (a, b), (b, total)):
        phi.add_incoming(value, loop)
    kernel.cbranch(kernel.icmp_signed("<", count, kernel.urem(kernel.thread, I32(7))), loop, done)
    kernel.position_at_end(done)
    kernel.store(kernel.add(kernel.mul(total, I32(100)), a), kernel.element(kernel.thread))
    kernel.ret_void()
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21])
    np.testing.assert_array_equal(kernel.run()[:128], fibonacci[THREADS % 7 + 2] * 100 + fibonacci[THREADS % 7])


def test_threads_meet_again_after_nested_branches_and_some_return_early():
    kernel = Kernel("second", "third", "one", "two", "leave", "join")
    second, third, one, two, leave, join = kernel.blocks
    choice = kernel.urem(kernel.thread, I32(4))
    for case, (block, otherwise) in enumerate([(one, second), (two, third), (leave, join)], 1):
        kernel.cbranch(kernel.icmp_signed("==", choice, I32(case)), block, otherwise)
        kernel.position_at_end(otherwise)
    for block in (one, two):
        kernel.position_at_end(block)
        kernel.branch(join)
    kernel.position_at_end(leave)
    kernel.ret_void()
    kernel.position_at_end(join)
    value = kernel.phi_of((I32(5), third), (kernel.thread, one), (I32(-2), two))
    kernel.store(value, kernel.element(kernel.thread))
    kernel.ret_void()
    np.testing.assert_array_equal(kernel.run()[:128], np.choose(THREADS % 4, [5, THREADS, -2, 0]))


def test_a_warp_may_spin_on_another_of_its_partition():
    kernel = Kernel("spin", "seen", "signal", "done")
    spin, seen, signal, done = kernel.blocks
    flag = kernel.element(I32(200))
    kernel.cbranch(kernel.icmp_unsigned("<", kernel.thread, I32(32)), spin, signal)
    kernel.position_at_end(spin)
    kernel.cbranch(kernel.icmp_signed("==", kernel.atomic_rmw("or", flag, I32(0), "acquire"), I32(96)), seen, spin)
    kernel.position_at_end(seen)
    kernel.store(
        kernel.load(kernel.element(kernel.add(kernel.thread, I32(96))), typ=I32), kernel.element(kernel.thread)
    )
    kernel.branch(done)
    kernel.position_at_end(signal)
    kernel.store(kernel.thread, kernel.element(kernel.thread))
    kernel.atomic_rmw("add", flag, I32(1), "release")
    kernel.branch(done)
    kernel.position_at_end(done)
    kernel.ret_void()
    np.testing.assert_array_equal(kernel.run()[:128], np.where(THREADS < 32, THREADS + 96, THREADS))


def test_an_unknown_way_to_end_a_block_is_named():
    kernel = Kernel()
    kernel.unreachable()
    with pytest.raises(gluon.UnsupportedError, match="`unreachable`"):
        kernel.run()


def test_an_unknown_function_is_named():
    kernel = Kernel()
    kernel.call(ir.Function(kernel.module, ir.FunctionType(I32, []), "llvm.nvvm.unheard.of"), [])
    kernel.ret_void()
    with pytest.raises(gluon.UnsupportedError, match=r"llvm\.nvvm\.unheard\.of"):
        kernel.run()
