"""Global memory. The pointer, mask and values of an op are all scalars, or all tensors of one shape and layout."""

from __future__ import annotations

import re

from gluonlite.core import dtypes
from gluonlite.core.dtypes import pointer_type
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Acquires, AsyncAccess, Commits, Effect, Global, Releases, Retires
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.shared import check_transfer
from gluonlite.ir.types import TensorType, Type, element_of, with_element

LOAD_CACHING, STORE_CACHING = ("", ".ca", ".cg", ".cs", ".cv"), ("", ".wb", ".cg", ".cs", ".wt")
SCOPES = ("cta", "gpu", "sys")
EVICTION_POLICIES = ("", "evict_normal", "evict_first", "evict_last")
_INTEGER_ATOMICS = ("add", "and", "or", "xor", "max", "min", "umax", "umin", "xchg")


def pointee(what: str, pointer: Value, mask: Value | None = None, *values: Value | None) -> Type:
    """Returns the type of what `pointer` points to, after checking the other operands against it."""
    element = element_of(pointer.type)
    if not isinstance(element, pointer_type):
        raise CompilationError(
            f"{what} needs a pointer", cause=f"it was given {pointer.type}", fix="add offsets to a pointer argument"
        )
    checks.expect_element(mask, [dtypes.int1], "the mask")
    for value in values:
        checks.expect_element(value, [element.element_ty], f"the value of this {what}")
    return with_element(checks.common_type(what, pointer, mask, *values), element.element_ty)


def check_l2_policy(policy: str) -> None:
    """A policy for L2 is a priority, or "PRIORITY FRACTION OTHER": that fraction of accesses has the first priority."""
    priority, *rest = policy.split(" ")
    checks.expect_choice(priority, (*EVICTION_POLICIES, "evict_unchanged"), "eviction_policy")
    if rest:
        checks.expect_choice(" ".join(rest[1:]), ("evict_first", "evict_unchanged"), "the secondary eviction policy")
        if not (priority and re.fullmatch(r"\d+\.\d+", rest[0]) and 0 < float(rest[0]) <= 1):
            raise CompilationError(
                f"an eviction policy cannot have the fraction {rest[0]}", fix="use one above 0, and at most 1"
            )


def _check_levels(cache: str, l1: str, l2: str, prefetch_bytes: int = 0) -> None:
    checks.expect_choice(l1, (*EVICTION_POLICIES, "evict_unchanged", "no_allocate"), "the policy for L1")
    checks.expect_choice(prefetch_bytes, (0, 64, 128, 256), "l2_prefetch_size")
    check_l2_policy(l2)
    if cache and l1:
        raise CompilationError("an access takes a cache_modifier or a policy for L1, not both", fix="leave one out")


@declare("gl.load", effects=lambda op: (Global(writes=op["volatile"]),), keeps_layout=True)
def load(
    b: Builder,
    pointer: Value,
    mask: Value | None,
    other: Value | None,
    *,
    cache: str = "",
    eviction: str = "",
    volatile: bool = False,
    l1: str = "",
    l2: str = "",
    prefetch_bytes: int = 0,
) -> Type:
    """Masked-off elements are `other`, or else zero. `eviction` stands for both `l1` and `l2`."""
    _check_levels(cache, l1, l2, prefetch_bytes)
    checks.expect_choice(cache, LOAD_CACHING, "the cache_modifier of a load")
    checks.expect_choice(eviction, EVICTION_POLICIES, "eviction_policy")
    return pointee("load", pointer, mask, other)


@declare("gl.store", Global(writes=True), keeps_layout=True)
def store(
    b: Builder,
    pointer: Value,
    value: Value,
    mask: Value | None,
    *,
    cache: str = "",
    eviction: str = "",
    l1: str = "",
    l2: str = "",
) -> None:
    _check_levels(cache, l1, l2)
    checks.expect_choice(cache, STORE_CACHING, "the cache_modifier of a store")
    checks.expect_choice(eviction, EVICTION_POLICIES, "eviction_policy")
    pointee("store", pointer, mask, value)


def _atomic_effects(op: Op) -> tuple[Effect, ...]:
    orders: dict[str, list[Effect]] = {
        "release": [Releases()],
        "acquire": [Acquires()],
        "acq_rel": [Releases(), Acquires()],
    }
    by_leader = not isinstance(op["pointer"].type, TensorType)
    return Global(writes=True), *orders.get(op["sem"], []) * by_leader


def check_atomic(kind: str, element: dtypes.dtype) -> None:
    """Refuses a kind of atomic that the hardware lacks for this element type."""
    kinds = ("cas", *_INTEGER_ATOMICS) if element.is_int() else ("cas", "xchg", "add")
    narrow = kind == "cas" or (kind == "add" and element.is_floating())
    if kind not in kinds or element.primitive_bitwidth < (16 if narrow else 32):
        fix = "use a 32-bit or 64-bit type" if kind in kinds else "use an integer type"
        raise CompilationError(f"there is no atomic {kind} on {element}", cause="the hardware lacks it", fix=fix)


@declare("gl.atomic", effects=_atomic_effects, keeps_layout=True)
def atomic(
    b: Builder,
    pointer: Value,
    value: Value,
    mask: Value | None,
    expected: Value | None,
    *,
    kind: str,
    sem: str = "acq_rel",
    scope: str = "gpu",
) -> Type:
    """Returns the old values. `kind` is add, and, or, xor, max, min, umax, umin, xchg, or cas with `expected`.

    Floats have add, xchg and cas; build their max and min from the integer forms.
    """
    checks.expect_choice(sem, ("relaxed", "acquire", "release", "acq_rel"), "sem")
    checks.expect_choice(scope, SCOPES, "scope")
    type = pointee("an atomic", pointer, mask, value, expected)
    check_atomic(kind, element_of(type))
    return type


@declare("gl.atomic_load", effects=_atomic_effects, keeps_layout=True)
def atomic_load(b: Builder, pointer: Value, mask: Value | None, *, sem: str = "acquire", scope: str = "gpu") -> Type:
    """Reads each element in one piece, and only once, so that all its holders agree. Masked-off elements are zero."""
    checks.expect_choice(sem, ("relaxed", "acquire"), "the sem of a load")
    checks.expect_choice(scope, SCOPES, "scope")
    return pointee("atomic_load", pointer, mask)


@declare("gl.atomic_store", effects=_atomic_effects, keeps_layout=True)
def atomic_store(
    b: Builder, pointer: Value, value: Value, mask: Value | None, *, sem: str = "release", scope: str = "gpu"
) -> None:
    """Writes each element in one piece."""
    checks.expect_choice(sem, ("relaxed", "release"), "the sem of a store")
    checks.expect_choice(scope, SCOPES, "scope")
    pointee("atomic_store", pointer, mask, value)


def _check_poll(pointer: Value, expected: Value, sem: str, scope: str) -> Type:
    checks.expect_choice(sem, ("relaxed", "acquire"), "sem")
    checks.expect_choice(scope, SCOPES, "scope")
    checks.expect_element(expected, (dtypes.int16, dtypes.int32, dtypes.int64), "what atomic_poll waits for")
    return pointee("atomic_poll", pointer, None, expected)


@declare("gl.timed_poll", effects=_atomic_effects, keeps_layout=True)
def timed_poll(
    b: Builder, pointer: Value, expected: Value, timeout_ns: Value, *, sem: str = "acquire", scope: str = "gpu"
) -> Type:
    """Does what `atomic_poll` does, but gives up after `timeout_ns`. Says which elements were seen in time."""
    checks.expect_scalar(timeout_ns, dtypes.int64, "the timeout")
    return with_element(_check_poll(pointer, expected, sem, scope), dtypes.int1)


@declare("gl.atomic_poll", Effect(), Global(), keeps_layout=True)
def atomic_poll(b: Builder, pointer: Value, expected: Value, *, sem: str = "acquire", scope: str = "gpu") -> None:
    """Each thread spins until the integers in global memory that it points to have the `expected` values."""
    _check_poll(pointer, expected, sem, scope)


@declare(
    "gl.async_copy",
    AsyncAccess("destination", writes=True, queue="copy", async_proxy=False),
    Global(),
    needs="cp.async",
    keeps_layout=True,
)
def async_copy(
    b: Builder,
    destination: Value,
    pointer: Value,
    mask: Value | None,
    *,
    cache: str = "",
    eviction: str = "",
    l2: str = "",
    prefetch_bytes: int = 0,
) -> None:
    """Starts copying global memory to shared memory. Masked-off elements become zero."""
    _check_levels(cache, "", l2, prefetch_bytes)
    checks.expect_choice(cache, ("", ".ca", ".cg"), "the cache_modifier of an async copy")
    checks.expect_choice(eviction, EVICTION_POLICIES, "eviction_policy")
    checks.expect(pointer, TensorType, "the source of an async copy")
    check_transfer(b, destination, pointee("an async copy", pointer, mask))


@declare("gl.async_commit", Commits("copy"))
def async_commit(b: Builder) -> None:
    """Closes a group of async copies."""


def check_pending(pending: int) -> None:
    if not 0 <= pending <= 63:
        raise CompilationError(f"a wait cannot leave {pending} groups pending", fix="use a number from 0 to 63")


@declare("gl.async_wait", Retires("copy", "pending"))
def async_wait(b: Builder, *, pending: int) -> None:
    check_pending(pending)
