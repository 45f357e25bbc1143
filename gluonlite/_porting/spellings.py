"""Names that Triton's tile language has, and that a program written for gluonlite has no use for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite.core.dtypes import base_type, dtype, int8, int32, pointer_type
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import parse_type
from gluonlite.language._builtin import builtin
from gluonlite.language._constexpr import constexpr, constexpr_type, tuple_type
from gluonlite.language._program import barrier
from gluonlite.language._shapes import reshape
from gluonlite.language._tensor import method, tensor

__all__ = ["condition", "debug_barrier", "function_type", "nv_tma_desc_type", "pi32_t", "str_to_ty", "view"]

debug_barrier = barrier
pi32_t = pointer_type(int32)


def condition(arg1: Any, disable_licm: bool = False) -> Any:
    """Returns the test of a `while`, as it is. `disable_licm` is accepted and has no effect."""
    return arg1


@method
@builtin
def view(input: Any, *shape: Any) -> tensor:
    """This is an older name of `reshape`."""
    return reshape(input, *shape)


class function_type(base_type):
    """Holds the types of a function's results and parameters."""

    def __init__(self, ret_types: Sequence[Any], param_types: Sequence[Any]) -> None:
        self.ret_types = ret_types
        self.param_types = param_types

    def __repr__(self) -> str:
        return f"fn ({self.param_types}) -> {self.ret_types}"


class nv_tma_desc_type(pointer_type):
    """This is the type of a pointer to the bytes of a TMA tensor map."""

    def __init__(self, const: bool = True, address_space: int = 0) -> None:
        super().__init__(int8, address_space, const)


def str_to_ty(name: Any, c: Any = None) -> Any:
    """Returns the type that a signature spells as `name`: `fp32`, `*i64`, a tuple of such, or `constexpr` with the
    value `c`.

    >>> str_to_ty("*fp16")
    gl.pointer_type(gl.float16)
    """
    if not isinstance(name, str):
        return tuple_type([str_to_ty(item, c) for item in name], getattr(name, "_fields", None))
    if name == constexpr.__name__:
        return constexpr_type(c)
    named = nv_tma_desc_type() if name == "nvTmaDesc" else parse_type({"B": "bool"}.get(name, name))
    if named is None:
        raise CompilationError(f"there is no type {name!r}", fix="use a name such as 'fp32', 'i64', 'u8' or '*bf16'")
    return named


def warps_per_cta(layout: Any, shape: Sequence[int]) -> list[int]:
    """Returns how many warps a distributed layout lays out along each dimension."""
    if hasattr(layout, "warps_per_cta"):
        return list(layout.warps_per_cta)
    return bases_per_dim(layout.to_linear(shape).bases["warp"], len(shape))


def bases_per_dim(bases: Sequence[Sequence[int]], rank: int, skip_broadcast: bool = True) -> list[int]:
    """Returns, for each dimension, 2 to the number of bases that move along it.

    Unless `skip_broadcast`, a zero basis counts for the dimension of the one before it.

    >>> bases_per_dim([(0, 1), (0, 0), (8, 0)], 2), bases_per_dim([(0, 1), (0, 0), (8, 0)], 2, skip_broadcast=False)
    ([2, 2], [2, 4])
    """
    counts, dim = [1] * rank, 0
    for basis in bases:
        dim = next((index for index, step in enumerate(basis) if step), dim)
        counts[dim] *= 2 if any(basis) or not skip_broadcast else 1
    return counts


def add_dtype_spellings() -> None:
    """Gives dtypes the methods with which Triton programs put them into the names of kernels."""

    def mangle(self: dtype) -> str:
        """Returns the short name, such as `i32` or `Pfp16`."""
        if isinstance(self, pointer_type):
            return f"P{mangle(self.element_ty)}"
        return f"{'i' if self.is_int_signed() else 'u'}{self.int_bitwidth}" if self.is_int() else self.name

    def codegen_name(self: dtype) -> str:
        """Returns the name under which `gl` has the type."""
        return repr(self).removeprefix("gl.")

    def cache_key_part(self: dtype) -> str:
        """This is the type's `name`."""
        return self.name

    members = {"mangle": mangle, "codegen_name": codegen_name, "cache_key_part": property(cache_key_part)}
    for name, member in members.items():
        setattr(dtype, name, member)
