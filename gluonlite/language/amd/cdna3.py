"""gfx942's matrix instructions and buffer accesses. gfx950 has them too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gluonlite.core.dtypes import int8, int32, uint32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._atomics import kind_for, ordering
from gluonlite.language._builtin import builtin, describe, emit, named, one_of, static
from gluonlite.language._memory import aligned, aligned_for_write, pointee
from gluonlite.language._tensor import apply, convert, shape_of, tensor, to_tensor
from gluonlite.language.amd._microscaling import get_scaled_upcast_fp4_scale_layout, scaled_upcast

__all__ = [
    "buffer_atomic_add", "buffer_atomic_and", "buffer_atomic_max", "buffer_atomic_min", "buffer_atomic_or",
    "buffer_atomic_xchg", "buffer_atomic_xor", "buffer_load", "buffer_store", "get_scaled_upcast_fp4_scale_layout",
    "mfma", "scaled_upcast",
]  # fmt: skip


@builtin
def mfma(a: Any, b: Any, acc: Any, cd_regclass: str | None = None) -> tensor:
    """Computes `acc + a @ b` on the matrix cores, by the instruction that the accumulator's `instr_shape` names.

    `acc` is in an `AMDMFMALayout`, and `a` and `b` are in `DotOperandLayout`s of it with one `k_width`. `cd_regclass`
    keeps the accumulator in the accumulation registers ("a") or the vector registers ("v"). By default LLVM chooses.
    """
    one_of(cd_regclass, [None, "a", "v"], "cd_regclass")
    a, b, acc = to_tensor(a), to_tensor(b), to_tensor(acc)
    if a.dtype.is_int_unsigned() or b.dtype.is_int_unsigned():
        raise CompilationError("mfma has no unsigned operands", fix="use gl.int8")
    return apply(ops.mfma, acc.dtype, a, b, acc, register_class=cd_regclass or "")


def _buffer(what: str, ptr: Any, offsets: Any, *, writes: bool = False) -> tuple[tensor, tensor]:
    """Checks the base and the offsets, and returns them. An int1 is stored as a byte."""
    element, offsets = pointee(ptr, what, writes=writes), to_tensor(offsets)
    if shape_of(ptr) or offsets.dtype not in (int32, uint32):
        raise CompilationError(
            f"`{what}` needs one pointer and 32-bit offsets",
            cause=f"it was given {describe(ptr)} and {describe(offsets)}",
            fix="add what all elements share to the pointer, and convert the rest with `.to(gl.int32)`",
        )
    return ptr.to(type(ptr.dtype)(int8)) if element.is_bool() else ptr, offsets


def _source(what: str, ptr: Any, offsets: Any, mask: Any, other: Any) -> list[Any]:
    """Returns the base, offsets, mask and `other` of a load."""
    ptr, offsets = _buffer(what, ptr, offsets)
    offsets, mask, other = aligned(offsets, mask, None if other is None else convert(other, pointee(ptr, what)))
    return [ptr, offsets, mask, None if mask is None else other]


@builtin
def buffer_load(ptr: Any, offsets: Any, mask: Any = None, other: Any = None, cache: str | None = None) -> tensor:
    """Does `gl.load(ptr + offsets, mask, other)` for one pointer and 32-bit offsets, with no branch for the mask.

    The buffer is the 2 GiB from `ptr` on. On a GPU an offset outside it, a negative one too, reads zero, and offsets
    wrap round at 4 GiB. The simulator reports both, unless the element is masked off.
    """
    base, *rest = _source("buffer_load", ptr, offsets, mask, other)
    loaded = apply(ops.buffer_load, base.dtype.element_ty, base, *rest, cache=static(cache, "`cache`") or "")
    return convert(loaded, ptr.dtype.element_ty)


@builtin
def buffer_store(stored_value: Any, ptr: Any, offsets: Any, mask: Any = None, cache: str | None = None) -> None:
    """Does `gl.store(ptr + offsets, stored_value, mask)`, and is to `gl.store` as `buffer_load` is to `gl.load`."""
    ptr, offsets = _buffer("buffer_store", ptr, offsets, writes=True)
    offsets, mask, value = aligned_for_write(offsets, mask, convert(stored_value, ptr.dtype.element_ty))
    emit(ops.buffer_store, ptr, offsets, value, mask, cache=static(cache, "`cache`") or "")


def _atomic(kind: str) -> Callable[..., tensor]:
    name = f"buffer_atomic_{kind}"

    def function(
        ptr: Any, offsets: Any, value: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
    ) -> tensor:
        ptr, offsets = _buffer(name, ptr, offsets, writes=True)
        element = ptr.dtype.element_ty
        offsets, mask, value = aligned_for_write(offsets, mask, convert(value, element))
        form = kind_for(kind, element)
        return apply(ops.buffer_atomic, element, ptr, offsets, value, mask, kind=form, **ordering(sem, scope))

    doc = f"Does `gl.atomic_{kind}(ptr + offsets, value, ...)`, and is to it as `buffer_load` is to `gl.load`."
    return named(function, name, doc)


buffer_atomic_add, buffer_atomic_max, buffer_atomic_min = map(_atomic, ("add", "max", "min"))
buffer_atomic_and, buffer_atomic_or, buffer_atomic_xor, buffer_atomic_xchg = map(_atomic, ("and", "or", "xor", "xchg"))
