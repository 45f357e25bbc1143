"""Counter-based random numbers: Philox (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011)."""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import float32, int32, int64, uint32, uint64
from gluonlite.language import math
from gluonlite.language._arithmetic import maximum, where
from gluonlite.language._builtin import jit
from gluonlite.language._constexpr import constexpr
from gluonlite.language._debug import static_assert
from gluonlite.language._loops import static_range
from gluonlite.language._tensor import cast, tensor, to_tensor

# word size: the two multipliers, then the two increments of the key
_CONSTANTS = {
    32: (0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85),
    64: (0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B),
}


@jit
def philox_impl(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any, n_rounds: int = 10) -> Any:
    """Returns four random words from four words of counter and two of key, all uint32 or all uint64."""
    static_assert(c0.dtype in (uint32, uint64), f"Philox needs uint32 or uint64, not {c0.dtype}")
    constants: constexpr = _CONSTANTS[c0.dtype.int_bitwidth]
    m0, m1, step0, step1 = [cast(number, c0.dtype) for number in constants]
    for _ in static_range(n_rounds):
        c0, c1, c2, c3 = math.umulhi(m1, c2) ^ c1 ^ k0, m1 * c2, math.umulhi(m0, c0) ^ c3 ^ k1, m0 * c0
        k0, k1 = k0 + step0, k1 + step1
    return c0, c1, c2, c3


@jit
def philox(seed: Any, c0: Any, c1: Any, c2: Any, c3: Any, n_rounds: int = 10) -> Any:
    """Returns four random words from an integer seed and four 32-bit, or four 64-bit, counters."""
    static_assert(to_tensor(seed).dtype.is_int(), "the seed must be an integer")
    key = cast(seed, uint64)
    word: constexpr = uint64 if c0.dtype.primitive_bitwidth == 64 else uint32
    c0, c1, c2, c3 = [cast(counter, word, bitcast=True) for counter in (c0, c1, c2, c3)]
    return philox_impl(c0, c1, c2, c3, cast(key, word), cast(key >> 32 if word == uint32 else 0, word), n_rounds)


@jit
def randint4x(seed: Any, offset: Any, n_rounds: int = 10) -> Any:
    """Returns four tensors of random uint32, fixed by the seed and each element's `offset`."""
    low = cast(offset, uint32)
    zero = low * 0
    high = cast(offset >> 32, uint32) if offset.dtype.primitive_bitwidth > 32 else zero
    return philox(seed, low, high, zero, zero, n_rounds)


@jit
def randint(seed: Any, offset: Any, n_rounds: int = 10) -> tensor:
    """Returns random uint32, fixed by the seed and each element's `offset`."""
    return randint4x(seed, offset, n_rounds)[0]


@jit
def uint_to_uniform_float(x: Any) -> tensor:
    """Turns random 32-bit or 64-bit integers into float32 that are uniform on [0, 1)."""
    bits: constexpr = x.dtype.primitive_bitwidth
    signed = cast(x, int64 if bits == 64 else int32, bitcast=True)
    # The scale falls short of 2**-(bits - 1), by as many units in the last place as Triton's, so that 1 never comes.
    scale: constexpr = (1 - bits // 32 * 2.0**-24) / 2.0 ** (bits - 1)
    return cast(where(signed < 0, ~signed, signed), float32) * scale


@jit
def rand4x(seed: Any, offsets: Any, n_rounds: int = 10) -> Any:
    """Returns four tensors of float32 that are uniform on [0, 1)."""
    return [uint_to_uniform_float(word) for word in randint4x(seed, offsets, n_rounds)]


@jit
def rand(seed: Any, offset: Any, n_rounds: int = 10) -> tensor:
    """Returns float32 that are uniform on [0, 1), fixed by the seed and each element's `offset`."""
    return uint_to_uniform_float(randint(seed, offset, n_rounds))


@jit
def pair_uniform_to_normal(u1: Any, u2: Any) -> Any:
    """Returns two standard normal values from two uniform ones, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(maximum(1.0e-7, u1)))
    angle = 6.283185307179586 * u2
    return radius * math.cos(angle), radius * math.sin(angle)


@jit
def randn4x(seed: Any, offset: Any, n_rounds: int = 10) -> Any:
    """Returns four tensors of standard normal float32."""
    uniform = rand4x(seed, offset, n_rounds)
    return pair_uniform_to_normal(*uniform[:2]) + pair_uniform_to_normal(*uniform[2:])


@jit
def randn(seed: Any, offset: Any, n_rounds: int = 10) -> tensor:
    """Returns standard normal float32, fixed by the seed and each element's `offset`."""
    return pair_uniform_to_normal(*rand4x(seed, offset, n_rounds)[:2])[0]
