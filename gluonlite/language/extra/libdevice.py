"""NVIDIA's libdevice, element by element. The libdevice User's Guide gives each function's meaning and error bound.

A function is chosen by the types of its tensor arguments, which are not converted. A Python number takes the type
that the function needs. As in Triton, a conversion to an unsigned integer returns its bits in the signed type.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._builtin import named
from gluonlite.language._promotion import holds, literal_type
from gluonlite.language._shapes import broadcast_all
from gluonlite.language._tensor import apply, convert, literal, tensor, to_tensor

_TYPES = {
    "f": dtypes.float32, "d": dtypes.float64, "i": dtypes.int32, "l": dtypes.int64,
    "u": dtypes.uint32, "q": dtypes.uint64, "b": dtypes.int1,
}  # fmt: skip

# Each row is the functions' names, then their forms as `arguments>result:symbol`, in the letters above. A symbol lacks
# its `__nv_`, and has `*` for the name. A name that ends in `_r` is four, for the rounding modes rn, rz, ru and rd.
_TABLE = (
    (
        """acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi cyl_bessel_i0 cyl_bessel_i1 erf erfc erfcinv erfcx
        erfinv exp exp10 exp2 expm1 floor j0 j1 lgamma log log10 log1p log2 logb nearbyint normcdf normcdfinv rcbrt rint
        round rsqrt sin sinh sinpi sqrt tan tanh tgamma trunc y0 y1""",
        "f>f:*f d>d:*",
    ),
    ("atan2 copysign fdim fmod hypot nextafter remainder rhypot", "ff>f:*f dd>d:*"),
    ("fma norm3d rnorm3d", "fff>f:*f ddd>d:*"),
    ("norm4d rnorm4d", "ffff>f:*f dddd>d:*"),
    ("pow", "ff>f:powf dd>d:pow fi>f:powif di>d:powi"),
    ("ldexp scalbn", "fi>f:*f di>d:*"),
    ("jn yn", "if>f:*f id>d:*"),
    ("ilogb", "f>i:*f d>i:*"),
    ("llrint llround", "f>l:*f d>l:*"),
    ("isinf isnan", "f>b:*f d>b:*d"),
    ("signbit", "f>i:*f d>i:*d"),
    ("finitef", "f>b:*"),
    ("isfinited", "d>b:*"),
    ("abs", "i>i:abs l>l:llabs f>f:fabsf d>d:fabs"),
    (
        "fast_cosf fast_exp10f fast_expf fast_log10f fast_log2f fast_logf fast_sinf fast_tanf fast_tanhf saturatef",
        "f>f:*",
    ),
    ("fast_dividef", "ff>f:fast_fdividef"),
    ("fast_powf", "ff>f:*"),
    ("add_r sub_r mul_r div_r", "ff>f:f* dd>d:d*"),
    ("rcp_r sqrt_r", "f>f:f* d>d:d*"),
    ("fma_r", "fff>f:fmaf_r ddd>d:*"),
    ("rsqrt_rn", "f>f:f*"),
    ("rcp64h", "d>d:*"),
    ("clz ffs popc", "i>i:* l>i:*ll"),
    ("brev", "i>i:* l>l:*ll"),
    ("byte_perm", "iii>i:*"),
    ("hadd rhadd mul24", "ii>i:* uu>u:u*"),
    ("mulhi", "ii>i:mulhi uu>u:umulhi ll>l:mul64hi qq>q:umul64hi"),
    ("sad", "iiu>i:sad uuu>u:usad"),
    ("float2int_r float_as_int float2uint_r float_as_uint", "f>i:*"),
    ("float2ll_r float2ull_r", "f>l:*"),
    ("double2float_r", "d>f:*"),
    ("double2int_r double2hiint double2loint double2uint_r", "d>i:*"),
    ("double2ll_r double2ull_r double_as_longlong", "d>l:*"),
    ("int2float_r int_as_float", "i>f:*"),
    ("uint2float_r uint_as_float", "u>f:*"),
    ("ll2float_r", "l>f:*"),
    ("ull2float_r", "q>f:*"),
    ("int2double_rn", "i>d:*"),
    ("uint2double_rn", "u>d:*"),
    ("ll2double_r longlong_as_double", "l>d:*"),
    ("ull2double_r", "q>d:*"),
    ("hiloint2double", "ii>d:*"),
)

_Forms = dict[tuple[dtypes.dtype, ...], tuple[str, dtypes.dtype]]


def _functions() -> Iterator[tuple[str, _Forms]]:
    for names, spellings in _TABLE:
        for stem in names.split():
            for mode in "nzud" if stem.endswith("_r") else [""]:
                forms = {}
                for spelling in spellings.split():
                    letters, symbol = spelling.split(":")
                    *arguments, result = (_TYPES[letter] for letter in letters.replace(">", ""))
                    forms[tuple(arguments)] = f"__nv_{symbol.replace('*', stem)}{mode}", result
                yield stem + mode, forms


def _accepts(element: dtypes.dtype, argument: Any) -> bool:
    if isinstance(argument, tensor):
        return argument.dtype == element
    return element.is_floating() or (isinstance(argument, int) and holds(element, argument))


def _spell(types: Any) -> str:
    return f"({', '.join(map(str, types))})"


def _define(name: str, forms: _Forms) -> Callable[..., tensor]:
    count = len(next(iter(forms)))
    signature = inspect.Signature(
        [inspect.Parameter(f"arg{i}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for i in range(count)]
    )

    def function(*args: Any, **kwargs: Any) -> tensor:
        given = [to_tensor(x) if literal(x) is None else literal(x) for x in signature.bind(*args, **kwargs).args]
        own = tuple(x.dtype if isinstance(x, tensor) else literal_type(x) for x in given)
        types = own if own in forms else next((types for types in forms if all(map(_accepts, types, given))), None)
        if types is None:
            raise CompilationError(
                f"libdevice has no `{name}` of {_spell(own)}",
                cause=f"it takes {' or '.join(map(_spell, forms))}",
                fix="convert the arguments with `.to(...)`",
            )
        symbol, result = forms[types]
        returned = dtypes.int32 if result.is_bool() else result
        operands = broadcast_all(*map(convert, given, types))
        return convert(apply(ops.extern, returned, operands, symbol=symbol, element=returned), result)

    doc = " ".join(f"{_spell(types)} gives {kind} by `{symbol}`." for types, (symbol, kind) in forms.items())
    function.__signature__ = signature  # type: ignore[attr-defined]
    return named(function, name, doc)


_FORMS = dict(_functions())
globals().update({name: _define(name, forms) for name, forms in _FORMS.items()})
__all__ = sorted(_FORMS)
