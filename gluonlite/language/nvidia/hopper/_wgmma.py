"""Warpgroup MMA."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite.core.dtypes import base_type
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import builtin, emit, instance, static, static_int
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor
from gluonlite.language._structure import Leaf, leaves, map_leaves
from gluonlite.language._tensor import predicate, shape_of, tensor, to_tensor
from gluonlite.language.nvidia.ampere import check_precision


@dataclass(frozen=True)
class warpgroup_mma_accumulator_type(base_type):
    """This is the type of an accumulator in flight. `tensor_type` is the type that waiting for it gives."""

    tensor_type: Any

    def __repr__(self) -> str:
        return f"accumulator in flight of {self.tensor_type}"


class warpgroup_mma_accumulator(Leaf, family=tensor):
    """This is the result of an asynchronous `warpgroup_mma`.

    It feeds another, or `warpgroup_mma_wait` makes it a tensor.
    """

    _to_get_a_tensor = "wait for it first: `acc = warpgroup_mma_wait(0, deps=[acc])`"

    @property
    def type(self) -> warpgroup_mma_accumulator_type:
        """This is the accumulator's type."""
        return warpgroup_mma_accumulator_type(tensor(self.handle, self.dtype).type)


@builtin
def warpgroup_mma_init(value: Any) -> warpgroup_mma_accumulator:
    """Returns a tensor as an accumulator, to start a loop of asynchronous MMAs with."""
    x = to_tensor(value)
    return warpgroup_mma_accumulator(x.handle, x.dtype)


@builtin
def warpgroup_mma(
    a: Any,
    b: shared_memory_descriptor,
    acc: Any,
    *,
    use_acc: Any = True,
    precision: str | None = None,
    max_num_imprecise_acc: int | None = None,
    is_async: bool = False,
) -> Any:
    """Computes `acc + a @ b` on the tensor cores, or `a @ b` if `use_acc` is false. float32 operands are read as tf32.

    `b` is in shared memory, and `a` is there or in registers in a `DotOperandLayout`. `acc` is in an
    `NVMMADistributedLayout` of version 3. With `is_async` the result is in flight until `warpgroup_mma_wait`.
    For fp8, `max_num_imprecise_acc` is how much of K may be summed in the hardware's short accumulator; by default all.
    """
    instance(a, tensor | shared_memory_descriptor, "operand `a`", "a tensor or a shared memory descriptor")
    buffer_operand(b, "operand `b`")
    acc = acc if isinstance(acc, warpgroup_mma_accumulator) else to_tensor(acc)
    check_precision(precision, a.dtype, "precision")
    depth = static_int(max_num_imprecise_acc or 0, "`max_num_imprecise_acc`")
    imprecise_depth = depth if a.dtype.is_fp8() and shape_of(a) and depth <= shape_of(a)[-1] else 0
    signed = [not x.dtype.is_int_unsigned() for x in (a, b)]
    handle = emit(ops.wgmma, a, b, acc, predicate(use_acc), signed=signed, imprecise_depth=imprecise_depth)
    result = warpgroup_mma_accumulator(handle, acc.dtype)
    return result if static(is_async, "`is_async`") else warpgroup_mma_wait(0, [result])


@builtin
def warpgroup_mma_wait(num_outstanding: int = 0, deps: Sequence[Any] | None = None) -> Any:
    """Waits until at most `num_outstanding` of this warpgroup's MMAs, the newest, are unfinished.

    Returns `deps`, with each accumulator as a tensor: one value if there is one, else a tuple.
    """
    if deps is None or not is_sequence(deps):
        raise CompilationError(
            "`warpgroup_mma_wait` needs `deps`, a list of the accumulators that it waits for",
            fix="write `acc = warpgroup_mma_wait(0, deps=[acc])`",
        )
    handles = iter(emit(ops.wgmma_wait, leaves(deps), pending=static_int(num_outstanding, "`num_outstanding`")))

    def ready(leaf: Leaf, _: str) -> Leaf:
        return tensor(next(handles), leaf.dtype) if leaf._family is tensor else leaf._with_handle(next(handles))

    results = map_leaves(ready, _constexpr.tuple(deps))
    return results[0] if len(results) == 1 else results
