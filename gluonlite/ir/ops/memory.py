"""Global memory. The pointer, mask and values of an op are all scalars, or all tensors of one shape and layout."""

from __future__ import annotations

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
) -> Type:
    """Masked-off elements are `other`, or else zero."""
    checks.expect_choice(cache, LOAD_CACHING, "the cache_modifier of a load")
    checks.expect_choice(eviction, EVICTION_POLICIES, "eviction_policy")
    return pointee("load", pointer, mask, other)


@declare("gl.store", Global(writes=True), keeps_layout=True)
def store(b: Builder, pointer: Value, value: Value, mask: Value | None, *, cache: str = "", eviction: str = "") -> None:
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
    element = element_of(type)
    kinds = ("cas", *_INTEGER_ATOMICS) if element.is_int() else ("cas", "xchg", "add")
    narrow = kind == "cas" or (kind == "add" and element.is_floating())
    if kind not in kinds or element.primitive_bitwidth < (16 if narrow else 32):
        raise CompilationError(
            f"there is no atomic {kind} on {element}", cause="the hardware lacks it", fix="use a 32-bit or 64-bit type"
        )
    return type


@declare("gl.atomic_poll", Effect(), Global(), keeps_layout=True)
def atomic_poll(b: Builder, pointer: Value, expected: Value, *, sem: str = "acquire", scope: str = "gpu") -> None:
    """Each thread spins until the integers in global memory that it points to have the `expected` values."""
    checks.expect_choice(sem, ("relaxed", "acquire"), "sem")
    checks.expect_choice(scope, SCOPES, "scope")
    pointee("atomic_poll", pointer, None, expected)
    checks.expect_element(expected, (dtypes.int32, dtypes.int64), "what atomic_poll waits for")


@declare(
    "gl.async_copy",
    AsyncAccess("destination", writes=True, queue="copy", async_proxy=False),
    Global(),
    needs="cp.async",
    keeps_layout=True,
)
def async_copy(
    b: Builder, destination: Value, pointer: Value, mask: Value | None, *, cache: str = "", eviction: str = ""
) -> None:
    """Starts copying global memory to shared memory. Masked-off elements become zero."""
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
