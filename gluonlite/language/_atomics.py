"""Atomics on global memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.dtypes import pointer_type
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._arithmetic import where
from gluonlite.language._builtin import builtin, emit, named, static
from gluonlite.language._memory import aligned, aligned_for_write, check_addresses, in_bytes, pointee
from gluonlite.language._shapes import full_like
from gluonlite.language._tensor import apply, convert, integer, literal, method, reinterpret_bits, tensor


def ordering(sem: Any, scope: Any, default: str = "acq_rel") -> dict[str, str]:
    """Returns the `sem` and `scope` attributes of an atomic, with their defaults."""
    return {"sem": static(sem, "`sem`") or default, "scope": static(scope, "`scope`") or "gpu"}


def kind_for(kind: str, element: dtypes.dtype) -> str:
    """Returns the `kind` attribute of an atomic. The IR's integers have no sign, so an extremum's name carries it."""
    return f"u{kind}" if kind in ("max", "min") and element.is_int_unsigned() else kind


def _float_extremum(kind: str, pointer: tensor, value: tensor, mask: tensor | None, order: dict[str, str]) -> tensor:
    """Floats without a sign bit order as signed integers do, and those with one in reverse as unsigned integers."""
    integers = {dtypes.float32: dtypes.int32, dtypes.float64: dtypes.int64}
    if value.dtype not in integers:
        raise CompilationError(f"there is no atomic {kind} on {value.dtype}", fix="use float32 or float64")
    bits = reinterpret_bits(value, integers[value.dtype])
    pointer = reinterpret_bits(pointer, pointer_type(bits.dtype))
    negative = bits < 0

    def update(integer_kind: str, chosen: tensor) -> tensor:
        own_mask = chosen if mask is None else chosen & mask
        return apply(ops.atomic, bits.dtype, pointer, bits, own_mask, None, kind=integer_kind, **order)

    old_if_negative = update("umin" if kind == "max" else "umax", negative)
    old_otherwise = update(kind, ~negative)
    return reinterpret_bits(where(negative, old_if_negative, old_otherwise), value.dtype)


def _atomic(kind: str, doc: str) -> Callable[..., tensor]:
    name = f"atomic_{kind}"

    def function(pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None) -> tensor:
        element = pointee(pointer, name, writes=True)
        check_addresses(name, pointer, val, mask)
        pointer, mask, val = aligned_for_write(pointer, mask, convert(val, element))
        if kind in ("max", "min") and element.is_floating():
            return _float_extremum(kind, pointer, val, mask, ordering(sem, scope))
        return apply(
            ops.atomic, element, pointer, val, mask, None, kind=kind_for(kind, element), **ordering(sem, scope)
        )

    doc = f"""Atomically {doc}, where `mask` is true, and returns the old values.

    `sem` is "acq_rel" (the default), "acquire", "release" or "relaxed". `scope` is "gpu" (the default), "cta" or "sys".
    """
    return method(named(function, name, doc))


atomic_add = _atomic("add", "adds `val` to memory")
atomic_max = _atomic("max", "keeps the greater of memory and `val`")
atomic_min = _atomic("min", "keeps the lesser of memory and `val`")
atomic_and = _atomic("and", "ands `val` into memory")
atomic_or = _atomic("or", "ors `val` into memory")
atomic_xor = _atomic("xor", "xors `val` into memory")
atomic_xchg = _atomic("xchg", "writes `val`")


@method
@builtin
def atomic_cas(pointer: Any, cmp: Any, val: Any, sem: str | None = None, scope: str | None = None) -> tensor:
    """Atomically writes `val` where memory has the bits of `cmp`, and returns the old values."""
    element = pointee(pointer, "atomic_cas", writes=True)
    check_addresses("atomic_cas", pointer, cmp, val)
    pointer, mask, cmp, val = aligned_for_write(pointer, None, convert(cmp, element), convert(val, element))
    return apply(ops.atomic, element, pointer, val, mask, cmp, kind="cas", **ordering(sem, scope))


@method
@builtin
def atomic_load(pointer: Any, mask: Any = None, sem: str | None = None, scope: str | None = None) -> tensor:
    """Reads memory that other threads may be writing. Where `mask` is false nothing is read, and the result is zero.

    `sem` is "acquire" (the default) or "relaxed". `scope` is "gpu" (the default), "cta" or "sys".
    """
    element = pointee(pointer, "atomic_load")
    pointer, stored = in_bytes(pointer, element)
    order = ordering(sem, scope, default="acquire")
    return convert(apply(ops.atomic_load, stored, *aligned(pointer, mask), **order), element)


@method
@builtin
def atomic_store(pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None) -> None:
    """Writes `val`, where `mask` is true, to memory that other threads may be reading.

    `sem` is "release" (the default) or "relaxed". `scope` is "gpu" (the default), "cta" or "sys".
    """
    element = pointee(pointer, "atomic_store", writes=True)
    check_addresses("atomic_store", pointer, val, mask)
    pointer, stored = in_bytes(pointer, element)
    pointer, mask, val = aligned_for_write(pointer, mask, convert(convert(val, element), stored))
    emit(ops.atomic_store, pointer, val, mask, **ordering(sem, scope, default="release"))


@method
@builtin
def atomic_poll(
    pointer: Any, expected_value: Any, sem: str | None = None, scope: str | None = None, timeout_ns: Any = None
) -> tensor:
    """Spins until the integers at `pointer` equal `expected_value`, or until `timeout_ns` nanoseconds have passed.

    The result says which of them were seen in time. Each is read at least once. `sem` is "acquire" (the default) or
    "relaxed". `scope` is "gpu" (the default), "cta" or "sys".
    """
    element = pointee(pointer, "atomic_poll")
    check_addresses("atomic_poll", pointer, expected_value)
    pointer, _, expected = aligned(pointer, None, convert(expected_value, element))
    order = ordering(sem, scope, default="acquire")
    if timeout_ns is None:
        emit(ops.atomic_poll, pointer, expected, **order)
        return full_like(expected, True, dtype=dtypes.int1)
    if (literal(timeout_ns) or 0) < 0:
        raise CompilationError(f"`timeout_ns` cannot be {timeout_ns}", fix="pass 0 to look once, or None for no limit")
    timeout = integer(timeout_ns, dtypes.int64, "`timeout_ns`")
    return apply(ops.timed_poll, dtypes.int1, pointer, expected, timeout, **order)
