"""Reads the tcgen05 instructions, with their operands as numbers, out of our LLVM IR or Triton's."""

import functools
import re

import llvmlite.binding as llvm

_SUBSTITUTES = {
    r"(?m)^@\"?(?:global_smem|shared_memory)\"? = .*$": "",
    # Tensor memory starts at 0, and shared memory at 1024.
    r"= load i32, ptr addrspace\(3\) @global_smem.*": "= add i32 0, 0",
    r"= call i32 asm sideeffect \"ld\.shared\.b32.*\n.*": "= add i32 0, 0",
    r"@\"?(?:global_smem|shared_memory)\"?": "inttoptr (i32 1024 to ptr addrspace(3))",
    r"= .*call i32 @\"?llvm\.nvvm\.read\.ptx\.sreg\.cluster\.ctarank.*": "= add i32 0, 0",
    # The only shuffles make a value uniform.
    r"= .*call i32 @llvm\.nvvm\.shfl\.sync\.idx\.i32\(i32 -1, (i32 [^,]+),.*": r"= add \1, 0",
    r"= call i32 asm sideeffect \"shfl\.sync\.idx.*\n\((i32 [^,)]+).*": r"= add \1, 0",
}


@functools.cache
def _machine():
    llvm.initialize_all_targets()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine("sm_100a", "+ptx88")


def _folded(text, thread):
    for pattern, substitute in _SUBSTITUTES.items():
        text = re.sub(pattern, substitute, text)
    text = re.sub(r"= .*call i32 @\"?llvm\.nvvm\.read\.ptx\.sreg\.tid\.x.*", f"= add i32 {thread}, 0", text)
    module = llvm.parse_assembly(text)
    passes = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return str(module)


def instructions(llir, thread=0):
    """Returns [modifiers, numbers...] for each mma, cp, ld and st that a thread of the first CTA issues.

    The numbers are its addresses and descriptors in order, then any predicate or split offset.
    """
    found = []
    pattern = r'asm sideeffect "[^"]*?tcgen05\.((?:mma|cp|ld|st)\.\S+) ([^";]*);[^"]*", "([^"]*)"\((.*)\)'
    for name, text, constraints, arguments in re.findall(pattern, _folded(llir, thread)):
        values = [None] * constraints.count("=") + re.split(r", (?![^(]*\))", arguments)

        def number(operand, values=values):
            register, offset = re.fullmatch(r"\[? *(?:\$(\d+))?(?: \+ )?(\d*) *\]?", operand).groups()
            value = values[int(register)] if register else "0"
            plain = re.findall(r"-?\d+", value.replace("true", "1").replace("false", "0").split(" ", 1)[-1])
            return (int(plain[-2 if "inttoptr" in value else -1]) + int(offset or 0)) % 2**64

        operands = filter(None, (part.strip() for part in re.sub(r"\{.*\}", "", text).split(",")))
        found.append([".".join(sorted(set(name.split(".")) - {"sync", "aligned", "b32"})), *map(number, operands)])
    return found
