"""Hints to the caches, as objects that a memory access takes in `cache_policy=`. They never change a result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gluonlite.core.errors import CompilationError
from gluonlite.language._builtin import static, static_int
from gluonlite.language._constexpr import constexpr_type, unwrap


def _modifier(name: Any) -> str:
    """A policy may spell a cache modifier with or without its dot."""
    return "" if unwrap(name) in (None, "none", "") else "." + unwrap(name).removeprefix(".")


@dataclass(frozen=True)
class CachePolicy:
    """Holds a `cache_modifier` and an `eviction_policy` together, for `cache_policy=`."""

    cache_modifier: str = "none"
    eviction_policy: str = "evict_normal"

    @property
    def type(self) -> type:
        """This is the class itself."""
        return type(self)


@dataclass(frozen=True)
class FractionalEvictionPolicy:
    """Gives a `fraction` of accesses the priority `primary` in L2, and the rest the priority `secondary`.

    `primary` is "evict_normal", "evict_first", "evict_last" or "evict_unchanged". `secondary` is "evict_first" or
    "evict_unchanged". The fraction is above 0 and at most 1.
    """

    primary: str
    fraction: float
    secondary: str = "evict_unchanged"

    @property
    def type(self) -> constexpr_type:
        """A policy is a constexpr, so its type is made of its value."""
        return constexpr_type(self)


@dataclass(frozen=True)
class NvidiaCachePolicy:
    """Gives separate hints to NVIDIA's two caches, for `cache_policy=`. AMD uses only `cache_modifier`.

    `l1` is "evict_normal", "evict_first", "evict_last", "evict_unchanged" or "no_allocate", and excludes
    `cache_modifier`. `l2` is one of the first four, or a `FractionalEvictionPolicy`. `l2_prefetch_size` makes a load
    fetch 64, 128 or 256 bytes into L2.
    """

    cache_modifier: str | None = None
    l1: str | None = None
    l2: str | FractionalEvictionPolicy | None = None
    l2_prefetch_size: int | None = None

    @property
    def type(self) -> constexpr_type:
        """A policy is a constexpr, so its type is made of its value."""
        return constexpr_type(self)

    def _attributes(self) -> dict[str, Any]:
        """Returns the hints that are given, as the ops spell them."""
        l2 = static(unwrap(self.l2), "`l2`")
        if isinstance(l2, FractionalEvictionPolicy):
            fraction = float(static(unwrap(l2.fraction), "`fraction`"))
            l2 = f"{unwrap(l2.primary)} {fraction:.9f} {unwrap(l2.secondary)}"
        prefetch_bytes = static_int(unwrap(self.l2_prefetch_size) or 0, "`l2_prefetch_size`")
        hints = {"l1": static(unwrap(self.l1), "`l1`"), "l2": l2 and str(l2), "prefetch_bytes": prefetch_bytes}
        return {name: hint for name, hint in hints.items() if hint}


AnyCachePolicy = CachePolicy | NvidiaCachePolicy


def cache_hints(
    cache_modifier: Any, eviction_policy: Any, cache_policy: AnyCachePolicy | None, access: str, takes: str
) -> dict[str, Any]:
    """Returns the attributes of a memory op that steer the caches.

    They are `cache` and `eviction`, and those of `l1`, `l2` and `prefetch_bytes` that are given. `takes` lists which of
    these three the op has.
    """
    if cache_policy is not None and (cache_modifier or eviction_policy or not isinstance(cache_policy, AnyCachePolicy)):
        raise CompilationError(
            "`cache_policy` must be a gl.CachePolicy, and takes the place of the other two hints",
            fix="pass either it, or `cache_modifier` and `eviction_policy`",
        )
    by_level = cache_policy._attributes() if isinstance(cache_policy, NvidiaCachePolicy) else {}
    if surplus := [name for name in by_level if name not in takes.split()]:
        field = surplus[0].replace("prefetch_bytes", "l2_prefetch_size")
        raise CompilationError(f"{access} cannot take a cache policy with `{field}`", fix=f"leave `{field}` out")
    if cache_policy is not None:
        cache_modifier = _modifier(cache_policy.cache_modifier)
        eviction_policy = unwrap(cache_policy.eviction_policy) if isinstance(cache_policy, CachePolicy) else None
    cache, eviction = static(cache_modifier, "`cache_modifier`"), static(eviction_policy, "`eviction_policy`")
    return {"cache": cache or "", "eviction": "" if eviction in (None, "evict_normal") else eviction} | by_level
