"""Blackwell's matrix products, copies to tensor memory, and the commits that say when both are done."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, instance, one_of, static_flag
from gluonlite.language._constexpr import constexpr_function, is_sequence, unwrap
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor
from gluonlite.language._tensor import predicate
from gluonlite.language.nvidia.blackwell._tensor_memory import tensor_memory_descriptor, tmem_operand

_FORMATS = {
    dtypes.float16: "f16",
    dtypes.bfloat16: "bf16",
    dtypes.float32: "tf32",
    dtypes.float8e4nv: "e4m3",
    dtypes.float8e5: "e5m2",
    dtypes.int8: "s8",
    dtypes.uint8: "u8",
}
_SCALED_FORMATS = ("e2m1", "e4m3", "e5m2")


def _listed(values: Any, name: str) -> list[Any]:
    if values is not None and not is_sequence(values):
        raise CompilationError(f"`{name}` must be a list", fix=f"write `{name}=[...]`, even for one")
    return [unwrap(value) for value in values or ()]


def _groups_of_ctas(buffers: Any) -> list[int]:
    """Returns, for each buffer of which several CTAs have the same part, the bits in which their ranks differ."""
    types = (buffer_operand(buffer, "each operand").handle.type for buffer in _listed(buffers, "descs"))
    return sorted(set(map(ops.sharing_mask, types)) - {0})


def _multiply(operands: Sequence[Any], formats: Sequence[str], use_acc: Any, pred: Any) -> None:
    a, b, acc, *scales = operands
    checked = a, buffer_operand(b, "operand `b`"), tmem_operand(acc, "the accumulator")
    emit(ops.tcgen05_mma, *checked, *scales, predicate(use_acc), predicate(pred), formats=list(formats))


def _commit_all(a: Any, b: Any, pred: Any, multicast: Any, mbarriers: Any, mbarrier_preds: Any) -> None:
    barriers = _listed(mbarriers, "mbarriers")
    conditions = [True] * len(barriers) if mbarrier_preds is None else _listed(mbarrier_preds, "mbarrier_preds")
    if len(conditions) != len(barriers):
        raise CompilationError(
            f"there are {len(barriers)} mbarriers, but {len(conditions)} mbarrier_preds", fix="give one for each"
        )
    shared = [x for x in (a, b) if isinstance(x, shared_memory_descriptor) and static_flag(multicast, "multicast")]
    for barrier, condition in zip(barriers, conditions):
        own, whole = predicate(condition), predicate(pred)
        tcgen05_commit(barrier, whole if own is None else own if whole is None else own & whole, shared)


def _operand_a(a: Any) -> Any:
    kinds = shared_memory_descriptor | tensor_memory_descriptor
    return instance(a, kinds, "operand `a`", "a shared memory descriptor or a tensor memory descriptor")


@builtin
def tcgen05_mma(
    a: Any,
    b: shared_memory_descriptor,
    acc: tensor_memory_descriptor,
    *,
    use_acc: Any = True,
    pred: Any = True,
    multicast: bool = False,
    mbarriers: Sequence[Any] | None = None,
    mbarrier_preds: Sequence[Any] | None = None,
) -> None:
    """Starts `acc += a @ b`, or `acc = a @ b` if `use_acc` is false. It does nothing if `pred` is false.

    `b` is in shared memory, and `a` is there or in tensor memory. float32 operands are read as tf32. Each of
    `mbarriers` whose entry in `mbarrier_preds` is true gets a `tcgen05_commit`. With `multicast`, those also arrive in
    the CTAs that share an operand with this one.
    """
    elements = _operand_a(a).dtype, buffer_operand(b, "operand `b`").dtype
    for element in elements:
        if element not in _FORMATS:
            raise CompilationError(f"tcgen05_mma cannot multiply {element}", fix=f"use {', '.join(map(str, _FORMATS))}")
    _multiply((a, b, acc, None, None), [_FORMATS[element] for element in elements], use_acc, pred)
    _commit_all(a, b, pred, multicast, mbarriers, mbarrier_preds)


@builtin
def tcgen05_mma_scaled(
    a: Any,
    b: shared_memory_descriptor,
    acc: tensor_memory_descriptor,
    a_scale: tensor_memory_descriptor,
    b_scale: tensor_memory_descriptor,
    a_type: str,
    b_type: str,
    *,
    use_acc: Any = True,
    pred: Any = True,
    multicast: bool = False,
    mbarriers: Sequence[Any] | None = None,
    mbarrier_preds: Sequence[Any] | None = None,
) -> None:
    """Starts a `tcgen05_mma` in which each 32 or 16 numbers along K share a scale.

    The types are "e4m3", "e5m2" or "e2m1", which has two values in a byte. The scales are [M, K / 32] and [N, K / 32]
    powers of two in uint8 (e8m0). If both operands are "e2m1", they may instead be [M, K / 16] and [N, K / 16], in
    float8e4nv. Beside fp8, an "e2m1" operand needs a layout with `fp4_padded`.
    """
    formats = one_of(a_type, _SCALED_FORMATS, "a_type"), one_of(b_type, _SCALED_FORMATS, "b_type")
    scales = tmem_operand(a_scale, "`a_scale`"), tmem_operand(b_scale, "`b_scale`")
    _multiply((_operand_a(a), b, acc, *scales), formats, use_acc, pred)
    _commit_all(a, b, pred, multicast, mbarriers, mbarrier_preds)


@builtin
def tcgen05_copy(src: shared_memory_descriptor, dst: tensor_memory_descriptor) -> None:
    """Starts a copy from shared memory to tensor memory, of the same shape. A later product may use it at once."""
    emit(ops.tcgen05_copy, buffer_operand(src, "the source"), tmem_operand(dst, "the destination"))


@builtin
def tcgen05_commit(barrier: shared_memory_descriptor, pred: Any = True, descs: Sequence[Any] = ()) -> None:
    """If `pred` is true, arrives once when the products and copies that this partition has started are done.

    It arrives in both CTAs of a pair, and in every CTA that holds the same part as this one of a buffer in `descs`.
    """
    barrier = buffer_operand(barrier, "the mbarrier")
    emit(ops.tcgen05_commit, barrier, predicate(pred), groups_of_ctas=_groups_of_ctas(descs))


@constexpr_function
def tcgen05_mma_barrier_count(smems: Sequence[Any], multicast: bool, two_ctas: bool = False) -> int:
    """Returns how many arrivals an mbarrier gets from one commit of each CTA, or pair, with `smems` as its `descs`."""
    # Every CTA gets as many as rank 0 does. Its group has the ranks with no bit outside the mask, and in a pair only
    # the even one commits.
    step, senders = 2 if unwrap(two_ctas) else 1, {0}
    for mask in _groups_of_ctas(unwrap(smems)) if unwrap(multicast) else ():
        senders.update(rank for rank in range(0, mask + 1, step) if not rank & ~mask)
    return len(senders)
