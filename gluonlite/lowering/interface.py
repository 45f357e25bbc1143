"""What vendor-neutral lowering needs from a back end."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from llvmlite import ir as llvm

from gluonlite.core.dtypes import dtype, int1
from gluonlite.core.errors import UnsupportedError
from gluonlite.core.location import Location
from gluonlite.ir import Kernel, Op, Type, Value, element_of, ops
from gluonlite.ir.checks import blaming
from gluonlite.lowering.llvm_builder import LlvmBuilder, Number, Predicate
from gluonlite.lowering.llvm_types import I8, llvm_type, mangled
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.passes.per_cta import PerCta
from gluonlite.lowering.registry import Rule, Rules, lowers
from gluonlite.lowering.timeline.markers import Markers

if TYPE_CHECKING:
    from gluonlite.core.program import Partition
    from gluonlite.lowering.context import Context

Words = list[llvm.Value]
"""Words are data as `LlvmBuilder.pack` gives it."""


def size_of(words: Words) -> int:
    return sum(word.type.width for word in words) // 8


class Hardware(ABC):
    """A back end makes one of these for each kernel. Shared addresses are i32 values that count from `shared_base`."""

    triple: ClassVar[str]
    calling_convention: ClassVar[str]
    rules: ClassVar[Rules]
    """These rules lower the vendor's own ops. They take precedence over the common ones."""
    matrix_load = False
    matrix_store = False
    """This says whether `load_shared` and `store_shared` take the matrix kinds of `layouts.SharedAccess`."""
    chains_extrema = False
    """This says whether a chain of `min` or `max` takes fewer instructions than a tree."""
    builder: ClassVar[type[LlvmBuilder]] = LlvmBuilder
    """This is the class of `code`."""
    code: LlvmBuilder
    """The builder is set before any instruction is asked for."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.target = kernel.target
        self.total_warps = kernel.options.num_warps
        self.global_scratch_bytes = 0
        self.worker_warps: dict[Op, list[range]] = {}
        """This gives the warps of each worker, for each `warp_specialize`."""
        self.markers = Markers()
        self.per_cta = PerCta()

    # The kernel as a whole

    def rule_for(self, op: Op) -> Rule:
        """Returns the vendor's own rule for an op, or else the common one."""
        rule = self.rules.get(op.declaration) or lowers.get(op.declaration)
        if rule is None:
            raise UnsupportedError(
                f"{op.name} is not supported on {self.target.name}",
                cause="no lowering rule is registered for it, either for all vendors or by this back end",
                location=op.location,
            )
        return rule

    def rewrite_kernel(self) -> None:  # noqa: B027
        """Runs the vendor's own passes over the tile IR, before shared memory is planned."""

    def scratch_of(self, op: Op) -> Scratch | None:
        """Asks an op's rule how much shared memory it needs."""
        if op.declaration in (ops.yield_, ops.condition) or not (measure := self.rule_for(op).scratch):
            return None
        with blaming(op):
            return measure(self, op)

    def parameter(self, type: Type) -> tuple[llvm.Type, list[str]]:
        """Returns the LLVM type and attributes of a parameter."""
        return I8 if type == int1 else llvm_type(element_of(type)), []

    @functools.cached_property
    def used(self) -> frozenset[Value]:
        """Returns the values that some op reads."""
        return frozenset(value for op in self.kernel.body.walk() for value in op.operands)

    @abstractmethod
    def kernel_attributes(self) -> list[str]: ...

    def emit_body(self, cx: Context) -> None:
        cx.run(self.kernel.body)
        self.leave(cx)

    def leave(self, cx: Context) -> None:
        """Ends the kernel in its own warps, which are the last to run."""
        self.code.ret_void()

    # Where a thread is

    @abstractmethod
    def thread_in_cta(self) -> llvm.Value: ...

    @abstractmethod
    def program_id(self, axis: int) -> llvm.Value: ...

    @abstractmethod
    def num_programs(self, axis: int) -> llvm.Value: ...

    def cta_rank(self) -> Number:
        return 0

    @abstractmethod
    def nanoseconds(self) -> llvm.Value:
        """Reads a clock that runs at a fixed rate, as an i64."""

    @abstractmethod
    def uniform(self, value: llvm.Value) -> llvm.Value:
        """Returns an i32 that is the same in every lane, in a form that lets the assembler see so."""

    # Between threads

    @abstractmethod
    def barrier(self, partition: Partition) -> None: ...

    def cluster_barrier(self, cx: Context, relaxed: bool = False) -> None:
        """Waits for the partition's threads in every CTA. A chip with no clusters has just one."""
        self.barrier(cx.partition)

    @abstractmethod
    def warp_barrier(self) -> None:
        """Orders the memory accesses of a warp's lanes."""

    @abstractmethod
    def shuffle(self, word: llvm.Value, lane: Number) -> llvm.Value:
        """Returns the i32 that `lane` has."""

    @abstractmethod
    def shuffle_xor(self, word: llvm.Value, mask: int) -> llvm.Value:
        """Returns the i32 of the lane whose number differs from this one's by `mask`."""

    # Memory. A size is 1, 2, 4, 8 or 16 bytes, and the address is a multiple of it.

    @abstractmethod
    def load_global(self, op: Op, pointer: llvm.Value, otherwise: Words, mask: Predicate) -> Words:
        """Loads as many bytes as `otherwise` holds, which is the result where the mask is false.

        `op` has the cache hints.
        """

    @abstractmethod
    def store_global(self, op: Op, pointer: llvm.Value, words: Words, mask: Predicate) -> None: ...

    def atomic_bytes(self, op: Op) -> int:
        """Returns how much one instruction of this `gl.atomic` can cover. Less than an element counts as one."""
        return 1

    @abstractmethod
    def atomic_global(
        self, op: Op, pointer: llvm.Value, values: Sequence[llvm.Value], expected: llvm.Value | None, mask: Predicate
    ) -> list[llvm.Value]:
        """Returns the old values of consecutive elements, or zeros where masked off.

        `op` has the kind, sem and scope.
        """

    @abstractmethod
    def load_ordered(self, op: Op, pointer: llvm.Value, type: llvm.IntType) -> llvm.Value:
        """Loads atomically from global memory. `op` has the sem and scope."""

    @abstractmethod
    def store_ordered(self, op: Op, pointer: llvm.Value, bits: llvm.Value, mask: Predicate) -> None:
        """Emits an atomic store of an integer to global memory. `op` has the sem and scope."""

    @abstractmethod
    def shared_base(self) -> Number: ...

    def address_in_cta(self, address: Number, rank: Number) -> Number:
        """Returns the same shared address in another CTA of the cluster, for an access of the kind `remote`."""
        return address

    @abstractmethod
    def load_shared(self, address: Number, size_bytes: int, kind: str = "vector") -> Words: ...

    @abstractmethod
    def store_shared(self, address: Number, words: Words, mask: Predicate = None, kind: str = "vector") -> None: ...

    @abstractmethod
    def atomic_shared(self, op: Op, address: Number, value: llvm.Value, mask: Predicate, remote: bool) -> llvm.Value:
        """Emits a relaxed atomic of the kind that `op` has, and returns the old value, or zero where masked off."""

    @abstractmethod
    def increment_shared(self, address: Number, mask: Predicate) -> None:
        """Atomically adds one to an i32."""

    # Arithmetic

    def pairs_floats(self, op: Op) -> bool:
        """Says whether this arithmetic on float32 should go two elements at a time."""
        return False

    @abstractmethod
    def math(self, name: str, arguments: Sequence[llvm.Value]) -> llvm.Value:
        """Computes exp, exp2, log, log2, sin, cos, erf, rsqrt, sqrt, divf or remf, on float or double."""

    @abstractmethod
    def library_function(self, symbol: str, result: llvm.Type, arguments: Sequence[llvm.Value]) -> llvm.Value:
        """Returns the function that NVIDIA's libdevice calls `symbol`."""

    def convert_floats(self, values: Sequence[llvm.Value], old: dtype, new: dtype, rounding: str) -> Words | None:
        """Returns any number of values cast as `ops.cast` says, or None if the chip has no instruction for exactly
        this.
        """
        return None

    def float_to_integer(self, value: llvm.Value, type: llvm.Type, signed: bool) -> llvm.Value:
        """Returns a half, float or double as an i32 or i64: truncated, clamped to the range, and 0 for a NaN."""
        name = f"llvm.fpto{'s' if signed else 'u'}i.sat.{mangled(type)}.{mangled(value.type)}"
        return self.code.function_of(name, type, value)

    @abstractmethod
    def register_type(self, constraint: str, bits: int) -> llvm.Type | None:
        """Returns the type in which a class of inline assembly, such as `r`, takes an operand of this width, if it
        exists.
        """

    def cycles(self) -> llvm.Value:
        """Reads the multiprocessor's cycle counter, as an i32, in order with the kernel's other effects."""
        raise UnsupportedError(f"a timeline is not supported on {self.target.name}")

    # Debugging. The simulator passes over these, and acts on the marker that comes before them.

    @abstractmethod
    def print_line(self, format: str, arguments: Sequence[llvm.Value]) -> None:
        """Calls C's `printf` in each thread that gets here. The arguments are i32, i64 or double."""

    @abstractmethod
    def fail(self, message: str, location: Location) -> None:
        """Stops the launch, because an assertion is false in this thread."""
