"""`dot_fma`: a matrix product in which each thread multiplies what it holds."""

from __future__ import annotations

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, ops
from gluonlite.layouts.algebra.linear import THREAD_INPUTS
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.registry import lowers


def _along_depth(op: Op, name: str) -> dict[int, list[int]]:
    """Returns, for each key of the accumulator, the keys of its row of `a` or of its column of `b`."""
    operand, result = op[name], linear_of(op.result.type)
    linear, summed = linear_of(operand.type), result.rank - (1 if name == "a" else 2)

    def at(number: int, depth: int = 0) -> int:
        return linear.flatten(depth if dim == summed else index for dim, index in enumerate(result.unflatten(number)))

    keys = {key: at(key) for key in keys_of(op.result.type)}
    steps = [at(0, depth) for depth in range(operand.type.shape[summed])]
    same_threads = tuple(map(at, result.columns(*THREAD_INPUTS))) == linear.columns(*THREAD_INPUTS)
    if not same_threads or not {*keys.values(), *steps} <= set(keys_of(operand.type)):
        raise CompilationError(
            f"a thread does not hold the part of {operand.describe(f'operand {name}')} that dot_fma needs",
            cause=f"it has {operand.type.layout!r}\nthe accumulator has {op.result.type.layout!r}",
            fix=f"convert it to DotOperandLayout({'ab'.index(name)}, <the accumulator's layout>, k_width=0)",
        )
    return {key: [first | step for step in steps] for key, first in keys.items()}


@lowers(ops.dot_fma)
def _dot_fma(cx: Context, op: Op) -> Registers:
    code, a, b, totals = cx.code, cx[op["a"]], cx[op["b"]], dict(cx[op["accumulator"]])
    rows, columns, floating = _along_depth(op, "a"), _along_depth(op, "b"), op.result.type.element.is_floating()
    for depth in range(op["a"].type.shape[-1]):
        for key, total in totals.items():
            x, y = a[rows[key][depth]], b[columns[key][depth]]
            totals[key] = (
                code.overloaded("llvm.fma", x, y, total) if floating else code.op("add", code.op("mul", x, y), total)
            )
    return totals
