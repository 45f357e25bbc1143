"""Where Triton 3.6 gives a wrong result on Hopper, and a detour around each such place.

A detour rewrites one construct as another that means the same. A difference is shown to be Triton's if NumPy, the
simulator and the card agree, and Triton joins them once it takes the detours.
"""

import re

_HELPERS = """
@gluon.jit
def opaque(x, n):
    bits = x.to(gl.uint64 if x.dtype.itemsize == 8 else gl.uint32 if x.dtype.itemsize == 4 else gl.uint16
                if x.dtype.itemsize == 2 else gl.uint8, bitcast=True)
    return (bits ^ (n >> 30).to(bits.dtype)).to(x.dtype, bitcast=True)


@gluon.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@gluon.jit
def scan_by_gathers(scale, shift, index, axis: gl.constexpr, reverse: gl.constexpr):
    for level in gl.static_range(16):
        if (1 << level) < shift.shape[axis]:
            before = index + (1 << level) if reverse else index - (1 << level)
            exists = (before >= 0) & (before < shift.shape[axis])
            before = gl.where(exists, before, 0)
            both = compose(gl.gather(scale, before, axis), gl.gather(shift, before, axis), scale, shift)
            scale, shift = gl.where(exists, both[0], scale), gl.where(exists, both[1], shift)
    return shift


@gluon.jit
def load_first(pointers):
    old = gl.load(pointers)
    gl.thread_barrier()
    return old


@gluon.jit
def first(x, y):
    return x
"""


def _scan(match):
    x, axis = match["x"], int(match["axis"])
    scale, index = f"{x} | 1" if match["affine"] else f"{x} * 0 + 1", ["rows0", "columns0"][axis]
    return f"scan_by_gathers({scale}, {x}, {index} + at0 * 0, {axis}, {match['reverse']})"


DETOURS = {
    "a reduction in a layout whose lane or warp bits are in any order": (
        r"(gl\.(?:max|min|sum|xor_sum))\((v\d+), (\d)\)",
        r"gl.convert_layout(\1(gl.convert_layout(\2, L0), \3), gl.SliceLayout(\3, \2.type.layout))",
    ),
    "a scan in a layout that overhangs the tensor": (
        r"gl\.associative_scan\((?P<affine>\(v\d+ \| 1, )?(?P<x>v\d+)\)?, (?P<axis>\d), \w+, reverse=(?P<reverse>\w+)\)"
        r"(?:\[1\])?",
        _scan,
    ),
    "the old values of an atomic, in threads that hold copies": (
        r"gl\.atomic_\w+\((.*?), v\d+, .*, sem='relaxed'\)",
        r"first(load_first(\1), \g<0>)",
    ),
    "float8e5 to bfloat16": (r"(?<=\.to\(gl\.float8e5\))(?=\)\.to\(gl\.bfloat16\))", ".to(gl.float16).to(gl.float32)"),
    # Two casts become one that rounds once, a negation is lost before a minimum, and the like.
    "its optimisers merge neighbouring statements wrongly": (
        r"(?m)^( +v\d+ = )(\(.*\)\.to\(gl\.\w+\))$",
        r"\1opaque(\2, n)",
    ),
}
"""For each fault, the pattern of its construct and the replacement."""


def detours(source):
    """Each fault that the kernel might meet, with the source once it avoids that one and those before."""
    source += _HELPERS
    for fault, (pattern, replacement) in DETOURS.items():
        source, count = re.subn(pattern, replacement, source)
        if count:
            yield fault, source
