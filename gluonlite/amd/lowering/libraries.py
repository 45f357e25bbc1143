"""Calls into ROCm's device libraries: ocml for `extra.libdevice`, and ockl for printing."""

from __future__ import annotations

import re
from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.core.errors import UnsupportedError
from gluonlite.core.target import Target
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import F32, F64, I1, I8, I32, I64, mangled

_SAME_NAME = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi erf erfc erfcinv erfcx erfinv
    exp exp10 exp2 expm1 fabs fdim floor fma fmod hypot ilogb isinf isnan j0 j1 ldexp lgamma log log10 log1p log2 logb
    nearbyint nextafter pow rcbrt remainder rhypot rint round rsqrt scalbn signbit sin sinh sinpi sqrt tan tanh tgamma
    trunc y0 y1"""
_OCML = {name: name for name in _SAME_NAME.split()} | {
    "cyl_bessel_i0": "i0", "cyl_bessel_i1": "i1", "finite": "isfinite", "isfinited": "isfinite", "isinfd": "isinf",
    "isnand": "isnan", "signbitd": "signbit", "norm3d": "len3", "norm4d": "len4", "rnorm3d": "rlen3",
    "rnorm4d": "rlen4", "normcdf": "ncdf", "normcdfinv": "ncdfinv", "powi": "pown",
}  # fmt: skip
_BIT_COUNTS = {"popc": ("ctpop", 0), "brev": ("bitreverse", 0), "clz": ("ctlz", 1), "abs": ("abs", 1)}
"""These are LLVM's intrinsics for libdevice's integer functions, and how many "is poison" flags each takes."""
_ISA_VERSIONS = {"gfx942": 9402, "gfx950": 9500}
_ARGUMENTS_PER_CALL = 7


def _configure(code: LlvmBuilder, target: Target) -> None:
    """Defines the constants from which the libraries learn the chip and how exact to be."""
    flags = {"daz_opt": 0, "unsafe_math_opt": 0, "finite_only_opt": 0, "correctly_rounded_sqrt32": 1}
    numbers = {"ISA_version": _ISA_VERSIONS[target.name], "ABI_version": 600, "wavefrontsize_log2": 6}
    for type, settings in ((I8, flags | {"wavefrontsize64": 1}), (I32, numbers)):
        for name, value in settings.items():
            if f"__oclc_{name}" not in code.module.globals:
                setting = llvm.GlobalVariable(code.module, type, f"__oclc_{name}", addrspace=4)
                setting.linkage, setting.global_constant, setting.initializer = "linkonce_odr", True, type(value)


def function(
    code: LlvmBuilder, target: Target, symbol: str, result: llvm.Type, arguments: Sequence[llvm.Value]
) -> llvm.Value:
    """Implements `Hardware.library_function`. A `fast_` function is the ordinary one."""
    type, full_name = arguments[0].type, symbol.removeprefix("__nv_")
    name = full_name.removeprefix("fast_").removesuffix("f" * (type == F32))
    if name in _OCML:
        _configure(code, target)
        return code.function_of(f"__ocml_{_OCML[name]}_{mangled(type)}", result, *arguments)
    if name in ("llrint", "llround"):
        rounded = code.overloaded(f"llvm.{name[2:]}", *arguments)
        return code.function_of(f"llvm.fptosi.sat.i64.{mangled(type)}", I64, rounded)
    if "_as_" in name:
        return code.op("bitcast", arguments[0], result)
    if match := re.fullmatch(r"[fd](add|sub|mul|div)(_rn|ide)", name):
        return code.op(f"f{match[1]}", *arguments)
    if match := re.fullmatch(r"[fd]?(sqrt|fma)f?_rn", name):
        return code.overloaded(f"llvm.{match[1]}", *arguments)
    if (stem := name.replace("ll", "")) in _BIT_COUNTS:
        intrinsic, flags = _BIT_COUNTS[stem]
        return code.op("trunc", code.overloaded(f"llvm.{intrinsic}", *arguments, *[I1(0)] * flags), result)
    raise UnsupportedError(
        f"libdevice's `{full_name}` is not supported on {target.name}",
        cause="ROCm's math library has no such function",
        fix="write it with the language's own operations",
    )


def print_line(code: LlvmBuilder, target: Target, format: str, arguments: Sequence[llvm.Value]) -> None:
    """Implements `Hardware.print_line`. The message goes to the host in pieces, and the last one says so."""
    _configure(code, target)
    size = I64(len(format.encode(errors="replace")) + 1)
    message = code.external("__ockl_printf_begin", I64, [I64(0)])
    message = code.external("__ockl_printf_append_string_n", I64, [message, code.string(format), size, I32(0)])
    words = [code.op("bitcast" if x.type == F64 else "zext", x, I64) for x in arguments]
    for first in range(0, max(len(words), 1), _ARGUMENTS_PER_CALL):
        some, is_last = words[first:][:_ARGUMENTS_PER_CALL], first + _ARGUMENTS_PER_CALL >= len(words)
        padding = [I64(0)] * (_ARGUMENTS_PER_CALL - len(some))
        piece = [message, I32(len(some)), *some, *padding, I32(int(is_last))]
        message = code.external("__ockl_printf_append_args", I64, piece)
