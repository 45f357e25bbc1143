"""Says what a register layout means for one tile: its registers, whether it fits a launch, and how two differ.

A tensor is a value for each *key*. Thread `t` holds element `key ^ start(t)` under that key, where `start(t)` is the
XOR of the lane, warp and block columns that `t` selects.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import THREAD_INPUTS, LinearLayout
from gluonlite.layouts.arguments import Shape, log2
from gluonlite.layouts.named.base import Layout, distributed_bases
from gluonlite.layouts.named.blocked import is_resolved

MAX_REGISTERS = 1 << 16
"""A thread may hold at most this many elements of one tensor."""


def registers(layout: Layout, shape: Sequence[int]) -> tuple[int, ...]:
    """Returns the keys of a tensor's registers, ascending: the elements that thread 0 holds.

    Elements are numbered row-major with each extent rounded up to a power of two. Registers that lie outside the true
    extents are left out.

    >>> from gluonlite.layouts import BlockedLayout
    >>> registers(BlockedLayout([2], [32], [1], [0]), [192])
    (0, 1, 64, 65, 128, 129)
    """
    return _registers(distributed_bases(layout, shape), arguments.extents(shape))


@functools.lru_cache(maxsize=4096)
def _registers(linear: LinearLayout, shape: Shape) -> tuple[int, ...]:
    count = 1 << gf2.rank(linear.columns("register"))
    if count > MAX_REGISTERS:
        raise LayoutError(
            f"a tensor of shape {list(shape)} is too large for registers",
            cause=f"each thread would hold {count} elements, and the limit is {MAX_REGISTERS}",
            fix="work on a smaller tile in a loop, or use more warps",
        )
    keys = gf2.span(linear.columns("register"))
    if linear.shape == shape:
        return keys
    return tuple(key for key in keys if all(i < extent for i, extent in zip(linear.unflatten(key), shape)))


def check_distributed(layout: Layout, shape: Sequence[int], *, warp_size: int, num_warps: int, num_ctas: int) -> None:
    """Raises `LayoutError` unless these threads can hold a tensor of this layout and shape. Placeholders pass."""
    if not is_resolved(layout):
        return
    linear = distributed_bases(layout, shape)
    lanes, warps, blocks = (linear.size(name) for name in THREAD_INPUTS)
    if lanes != warp_size:
        summary = f"the layout has {lanes} lanes in a warp, but the target has {warp_size}"
        fix = f"make `threads_per_warp` multiply to {warp_size}, or use a layout made for this target"
    elif warps != num_warps:
        summary = f"the layout has {warps} warps, but this code runs on {num_warps}"
        fix = f"make `warps_per_cta` multiply to {num_warps}, or run with num_warps={warps}"
    elif blocks != num_ctas:
        summary = f"the layout spans {blocks} blocks, but a cluster has {num_ctas}"
        fix = f"give `cga_layout` {log2(num_ctas)} bases, or launch with num_ctas={blocks}"
    else:
        registers(layout, shape)
        return
    raise LayoutError(summary, cause=f"the layout is {layout}", fix=fix)


def same_distribution(a: Layout, b: Layout, shape: Sequence[int]) -> bool:
    """Returns whether each key means the same element in both layouts, which makes them interchangeable."""
    if a == b or not (is_resolved(a) and is_resolved(b)):
        return a == b
    first, second = a.to_linear(shape), b.to_linear(shape)
    same_threads = all(first.columns(name) == second.columns(name) for name in THREAD_INPUTS)
    return same_threads and gf2.basis(first.columns("register")) == gf2.basis(second.columns("register"))


def describe_difference(
    a: Layout, b: Layout, shape: Sequence[int], names: tuple[str, str] = ("the first", "the second")
) -> str:
    """Describes one way in which two register layouts differ. `names` says what to call them.

    >>> from gluonlite.layouts import BlockedLayout
    >>> describe_difference(BlockedLayout([2], [32], [1], [0]), BlockedLayout([1], [32], [1], [0]), [64])
    'element [1] is in lane 0 for the first but in lane 1 for the second'
    """

    def contrast(subject: str, first: object, second: object) -> str:
        return f"{subject} {first} for {names[0]} but {second} for {names[1]}"

    if same_distribution(a, b, shape):
        return "the layouts hold every element in the same place"
    if not (is_resolved(a) and is_resolved(b)):
        return contrast("the layout is", a, b)
    x, y = a.to_linear(shape), b.to_linear(shape)
    for name in THREAD_INPUTS:
        if x.size(name) != y.size(name):
            return contrast(f"the number of {name}s is", x.size(name), y.size(name))
    elements = gf2.units(x.bits)
    for element, *found in zip(elements, gf2.preimages(x.columns(), elements), gf2.preimages(y.columns(), elements)):
        here, there = x.position(found[0]), y.position(found[1])
        if differing := [name for name in THREAD_INPUTS if here[name] != there[name]]:
            places = ("in " + " of ".join(f"{name} {place[name]}" for name in differing) for place in (here, there))
            return contrast(f"element {list(x.unflatten(element))} is", *places)
    name, bit, *starts = next(
        (name, bit, p, q)
        for name in THREAD_INPUTS
        for bit, (p, q) in enumerate(zip(x.bases[name], y.bases[name]))
        if p != q
    )
    return contrast(f"the first register of {name} {1 << bit} holds element", *starts)
