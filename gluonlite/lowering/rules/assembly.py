"""The author's inline assembly. LLVM ends the process on an operand it cannot place, so all are checked here."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from llvmlite import ir as llvm

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, SharedType, Value, element_of, ops
from gluonlite.lowering.context import Context, Registers, packs_of
from gluonlite.lowering.interface import Words
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import llvm_type, stored_bits
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.shared_tile import SharedTile

_IMMEDIATE = ("n", "i")


def _widths(values: Sequence[Value], pack: int) -> list[list[int]]:
    """Returns, for each value, the bits of each register that `pack` of its elements fill."""
    widths = []
    for value in values:
        bits = stored_bits(llvm_type(element_of(value.type)))
        together = max(min(32 // bits, pack), 1)
        if pack % together or together == 3:
            raise CompilationError(
                f"{pack} elements of {element_of(value.type)} do not fill whole registers",
                fix="make `pack` a power of two",
            )
        widths.append([bits * together] * (pack // together))
    return widths


def _constraints(op: Op, outputs: int, inputs: int) -> tuple[list[str], list[str], list[str]]:
    """Returns the constraints of the results, those of the arguments, and the clobbers."""
    given = [item for item in "".join(op["constraints"].split()).split(",") if item]
    patterns = (r"=&?\w", r"[A-Za-z]|\d+", r"~\{\w+\}")
    results, arguments, clobbers = ([item for item in given if re.fullmatch(pattern, item)] for pattern in patterns)
    tied = [int(item) for item in arguments if item.isdigit()]
    fits = given == results + arguments + clobbers and (len(results), len(arguments)) == (outputs, inputs)
    if not fits or len(set(tied)) < len(tied) or max(tied, default=-1) >= outputs:
        packing = f"with pack={op['pack']} " if "pack" in op.attributes else ""
        raise CompilationError(
            f"the constraints {op['constraints']!r} do not fit this assembly's operands",
            cause=f"{packing}the results take {outputs} registers and the arguments {inputs}",
            fix="give a class such as `=r` for each register of the results, then one such as `r`, or the number of a "
            "result to share with, for each register of the arguments",
        )
    return results, arguments, clobbers


def _text(op: Op, operands: int) -> str:
    """Returns the text, in which each `$` names an operand, is `${:uid}`, or stands for itself."""

    def checked(match: re.Match[str]) -> str:
        number = match[1] or match[2]
        if match[0] in ("$", "$$", "${:uid}"):
            return match[0] if match[0] != "$" else "$$"
        if number is None or int(number) >= operands:
            raise CompilationError(
                f"the assembly has no operand `{match[0]}`",
                cause=f"the constraints list {operands}",
                fix=f"name them `$0` to `${operands - 1}`, and write `$$` for a dollar sign",
            )
        return f"${int(number)}" if match[1] else f"${{{int(number)}}}"

    return re.sub(r"\$(?:([0-9]+)|\{([0-9]+)\}|\{[^}]*\}?|\$|)", checked, op["text"].replace("\0", ""))


def _register(cx: Context, constraint: str, bits: int) -> llvm.Type:
    type = cx.hardware.register_type(constraint.lstrip("=&"), bits)
    if type is None or stored_bits(type) < bits:
        raise CompilationError(
            f"the constraint `{constraint}` cannot hold an operand of {bits} bits",
            cause=f"{cx.target.name} has no such class of register" if type is None else "its registers are narrower",
            fix="use the class that matches the operand's width; elements under 32 bits share a register",
        )
    return type


def _resized(code: LlvmBuilder, value: llvm.Value, type: llvm.Type) -> llvm.Value:
    """Returns the low bits of `value`, or all of them after zeros."""
    if value.type == type:
        return value
    bits, integer = code.as_integer(value), llvm.IntType(stored_bits(type))
    return code.from_integer(code.op("trunc" if integer.width < bits.type.width else "zext", bits, integer), type)


def _argument(cx: Context, constraint: str, value: llvm.Value) -> llvm.Value:
    if constraint not in _IMMEDIATE:
        return _resized(cx.code, value, _register(cx, constraint, stored_bits(value.type)))
    if not (isinstance(value, llvm.Constant) and isinstance(value.type, llvm.IntType)):
        raise CompilationError(
            f"the constraint `{constraint}` needs an integer that is known at compile time",
            fix="pass a constexpr, or use a register class such as `r`",
        )
    return value


def _statement(cx: Context, op: Op, result_bits: Sequence[int], input_count: int) -> Callable[[Words], Words]:
    """Checks the op's text and constraints, and returns a function that emits it for some input registers."""
    outputs, inputs, clobbers = _constraints(op, len(result_bits), input_count)
    types = [_register(cx, item, bits) for item, bits in zip(outputs, result_bits)]
    text, constraints = _text(op, len(outputs + inputs)), ",".join(outputs + inputs + clobbers)

    def run(words: Words) -> Words:
        arguments = [
            _resized(cx.code, word, types[int(item)]) if item.isdigit() else _argument(cx, item, word)
            for item, word in zip(inputs, words)
        ]
        return cx.code.assembly(text, constraints, arguments, types, pure=op["pure"])

    return run


@lowers(ops.thread_asm)
def _thread_asm(cx: Context, op: Op) -> list[Registers]:
    words = []
    for operand in op.operands:
        if isinstance(operand.type, SharedType):
            words.append(cx.code.i32(SharedTile.of(cx, operand).address()))
        else:
            words += [cx[operand][key] for key in ops.assembly_keys(operand.type)]
    results: list[Registers] = [{} for _ in op.results]
    outputs = [
        (registers, key, llvm_type(element_of(result.type)))
        for registers, result in zip(results, op.results)
        for key in ops.assembly_keys(result.type)
    ]
    run = _statement(cx, op, [stored_bits(type) for *_, type in outputs], len(words))
    for (registers, key, type), word in zip(outputs, run(words)):
        registers.setdefault(key, _resized(cx.code, word, type))
    return results


@lowers(ops.inline_asm)
def _inline_asm(cx: Context, op: Op) -> list[Registers]:
    code, pack = cx.code, op["pack"]
    made, taken = _widths(op.results, pack), _widths(op.operands, pack)
    run = _statement(cx, op, [bits for own in made for bits in own], sum(map(len, taken)))
    results: list[Registers] = [{} for _ in op.results]
    for keys in packs_of([*op.operands, *op.results][0].type, pack) if op.operands or op.results else [[0]]:
        words = []
        for operand, widths in zip(op.operands, taken):
            values = [cx[operand][key] for key in keys]
            words += values if len(widths) == pack else code.pack(values)
        returned = iter(run(words))
        for registers, result, widths in zip(results, op.results, made):
            type = llvm_type(element_of(result.type))
            if len(widths) == pack:
                values = [_resized(code, next(returned), type) for _ in widths]
            else:
                values = code.unpack([_resized(code, next(returned), llvm.IntType(bits)) for bits in widths], type)
            registers.update(reversed(list(zip(keys, values))))
    return results
