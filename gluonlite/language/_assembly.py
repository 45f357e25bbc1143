"""Inline assembly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import builtin, element_type, emit, instance, static_flag, static_int
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._shapes import broadcast_all
from gluonlite.language._tensor import tensor, to_tensor


@builtin
def inline_asm_elementwise(
    asm: str, constraints: str, args: Sequence[Any], dtype: Any, is_pure: bool, pack: int
) -> Any:
    """Runs assembly, with LLVM's `constraints`, on `pack` elements of each argument at a time.

    Elements under 32 bits share a register. `dtype` is the result's type, or a tuple of them for a tuple of results.
    A pure statement may be moved, merged or dropped.
    """
    instance(asm, str, "`asm`", "a string")
    instance(constraints, str, "`constraints`", "a string")
    instance(args, list | tuple, "`args`", "a list of tensors")
    if (pack := static_int(pack, "`pack`")) < 1:
        raise CompilationError(f"`pack` cannot be {pack}", fix="use a positive number")
    elements = [element_type(each) for each in (dtype if is_sequence(dtype) else [dtype])]
    inputs, pure = broadcast_all(*map(to_tensor, args)), static_flag(is_pure, "is_pure")
    handles = emit(ops.inline_asm, inputs, text=asm, constraints=constraints, types=elements, pure=pure, pack=pack)
    results = _constexpr.tuple(map(tensor, handles, elements))
    return results if is_sequence(dtype) else results[0]
