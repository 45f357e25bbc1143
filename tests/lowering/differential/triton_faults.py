"""Where Triton 3.6 gives a wrong result on an H200, while NumPy, the simulator and gluonlite on the card agree.

A difference is Triton's if it is in a tensor that such a statement makes, or that is computed from one.
"""

import math
import re

# Miscompilations that depend on the code around them: {seed: (variable, what happens)}
_ISOLATED = {
    33: ("v5", "two casts, uint32 to float32 to bfloat16, become one that rounds once"),
    142: ("v11", "a choice between floats made from uint16 gives 0 for 5"),
    360: ("v6", "its ptxas loses a negation before a minimum, as in gluonlite/nvidia/errata.py"),
    382: ("v6", "int8 less 3, as a float, gives -18 for -21"),
}


def _has_copies(kernel, layout):
    """Whether several threads hold one element."""
    name, numbers = re.fullmatch(r"(\w+)(\(.*\))", layout).groups()
    numbers = eval(numbers)
    if name == "DistributedLinearLayout":
        return [0, 0] in numbers[1] + numbers[2]
    levels = numbers[:3] if name == "BlockedLayout" else ([16, 8], numbers[1])
    return any(math.prod(counts) > extent for extent, counts in zip(kernel.shape, zip(*levels)))


def _fault(kernel, tensor, text):
    layout = kernel.layouts[tensor.layout]
    if re.search(r"gl\.(max|min|sum|xor_sum)\(", text) and "Linear" in layout:
        return "a reduction in a layout whose lane or warp bits are in any order"
    if (source := re.search(r"gl\.gather\((\w+)", text)) and "Linear" in kernel.layouts[kernel.made[source[1]].layout]:
        return "a gather from a layout whose lane or warp bits are in any order"
    if "associative_scan" in text and _has_copies(kernel, layout):
        return "a scan in a layout that overhangs the tensor"
    if "gl.atomic_" in text and _has_copies(kernel, layout):
        return "the old values of an atomic, in threads that hold copies"
    if "(gl.float8e5)).to(gl.bfloat16)" in text:
        return "float8e5 to bfloat16"
    source = re.match(r"\(gl\.where\(\((\w+) > -?\d+\) &", text)
    if source and tensor.dtype[-2:] in ("32", "64") and kernel.cast_from.get(source[1]) == "bfloat16":
        return "bfloat16 to an integer of 32 bits or more"
    return None


def excuses(kernel, seed):
    """For each output, the fault that may reach it, or None."""
    reached = dict([_ISOLATED[seed]] if seed in _ISOLATED else [])

    def inherited(text):
        return next((reached[name] for name in re.findall(r"\bv\d+", text) if name in reached), None)

    assignments = re.findall(r"(?m)^ +(v\d+) = (.*)", "\n".join(kernel.lines))
    for name, text in assignments:
        if name in kernel.made and (fault := _fault(kernel, kernel.made[name], text) or inherited(text)):
            reached.setdefault(name, fault)
    return [inherited(output.reads) for output in kernel.outputs]
