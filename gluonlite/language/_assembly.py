"""Inline assembly."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from gluonlite import ir
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import builtin, element_type, emit, instance, static_flag, static_int
from gluonlite.language._constexpr import is_sequence, unwrap
from gluonlite.language._shapes import broadcast_all, chosen_layout
from gluonlite.language._shared import shared_memory_descriptor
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


@builtin
def inline_asm(
    asm: Any, constraints: Any = "", args: Sequence[Any] = (), result_types: Any = (), is_pure: bool = False
) -> Any:
    """Runs assembly once in each thread, on all the registers that the thread has of each argument.

    Each register of the results, and then of the arguments, is one operand, in the order of its tensor's layout.
    Nothing is packed or broadcast, and a view of shared memory is one 32-bit address. The threads that hold an element
    of a result must all give it the same value.

    `result_types` is a dtype or a `distributed_type` for one result, or a list of them for a tuple. `asm` is text, or a
    function of `(outputs, inputs)` that returns text, where each of those has a tuple such as `("$0", "$1")` for each
    value. `constraints` is LLVM's string, or a list with one constraint for each value.
    """
    instance(args, list | tuple, "`args`", "a list of tensors, scalars and views")
    inputs = [x if isinstance(x, shared_memory_descriptor) else to_tensor(x) for x in args]
    wanted = list(result_types) if is_sequence(result_types) else [result_types]
    elements = [element_type(each, "each of `result_types`") for each in wanted]
    types = [
        ir.TensorType(element, tuple(map(int, each.shape)), chosen_layout(getattr(each, "layout", None)))
        if each.is_block()
        else element
        for each, element in zip(wanted, elements)
    ]
    counts = [len(ops.assembly_keys(type)) for type in (*types, *(x.handle.type for x in inputs))]
    if callable(asm):
        numbers = itertools.count()
        operands = tuple(tuple(f"${next(numbers)}" for _ in range(count)) for count in counts)
        asm = unwrap(asm(operands[: len(types)], operands[len(types) :]))
    instance(asm, str, "`asm`", "a string, or a function that returns one")
    attributes = {"text": asm, "constraints": _for_each_register(constraints, counts), "result_types": types}
    handles = emit(ops.thread_asm, inputs, pure=static_flag(is_pure, "is_pure"), **attributes)
    results = _constexpr.tuple(map(tensor, handles, elements))
    return results if is_sequence(result_types) else results[0]


def _for_each_register(constraints: Any, counts: Sequence[int]) -> str:
    """Returns LLVM's string of constraints. `counts` has the number of registers of each result and argument."""
    if not is_sequence(constraints):
        return instance(constraints, str, "`constraints`", "a string, or a list of strings")
    if len(constraints) != len(counts) or not all(isinstance(each, str) for each in constraints):
        raise CompilationError(
            f"the constraints {list(constraints)} do not fit {len(counts)} results and arguments",
            fix="give one string for each result, and then one for each argument",
        )
    return ",".join(each for each, count in zip(constraints, counts) for _ in range(count))
