"""Chooses how `convert_layout` moves a tensor, and says what that costs."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import banks_for
from gluonlite.layouts.algebra.linear import THREAD_INPUTS
from gluonlite.layouts.arguments import Shape
from gluonlite.layouts.named.base import Layout, distributed_bases
from gluonlite.layouts.named.inference import in_whole_bytes
from gluonlite.layouts.plans.access import VECTOR_BYTES, Pattern, SharedAccess
from gluonlite.layouts.plans.holding import Holding
from gluonlite.layouts.plans.registers import describe_difference, registers
from gluonlite.layouts.plans.shuffles import Exchange, ShuffleRoute
from gluonlite.layouts.plans.swizzle import Side, Staging, derive

ConversionKind = Literal["nothing", "registers", "shuffles", "shared", "cluster"]

SCRATCH_BYTES = 16384
"""A conversion takes at most this much shared memory, unless it is told otherwise."""

# Rough prices, in turns of the shared-memory crossbar. They decide only between shuffles and scratch within a warp.
_SELECT_PRICE = 0.25
_ROUND_PRICE = 16


@dataclass(frozen=True)
class ConversionCost:
    """Says what a conversion takes, for each warp, and why. `str` gives it in words."""

    kind: ConversionKind
    reason: str
    selects: int = 0
    shuffles: int = 0
    stores: int = 0
    loads: int = 0
    store_instruction: str = ""
    load_instruction: str = ""
    wavefronts: int = 0
    """The stores and loads take this many passes through shared memory."""
    bank_conflicts: int = 0
    """The worst phase takes this many extra wavefronts."""
    rounds: int = 0
    scratch_bytes: int = 0
    block_barriers: int = 0

    @property
    def brief(self) -> str:
        """This gives the cost in one line."""
        if self.kind == "cluster":
            return f"a cluster barrier, through {self.scratch_bytes} bytes of each CTA's shared memory"
        if self.kind == "shared":
            work = f"{self.stores} stores, {self.loads} loads and {self.block_barriers} barriers"
            return f"{work}, through {self.scratch_bytes} bytes of shared memory"
        return "free" if self.kind == "nothing" else f"{self.shuffles} shuffles and {self.selects} selects"

    def __str__(self) -> str:
        if self.kind == "shared":
            work = (
                f"{self.stores} stores ({self.store_instruction}) and {self.loads} loads ({self.load_instruction}) "
                f"in {self.wavefronts} wavefronts, with {self.bank_conflicts} bank conflicts\n"
                f"scratch: {self.scratch_bytes} bytes; rounds: {self.rounds}; block barriers: {self.block_barriers}"
            )
        else:
            work = self.brief if self.kind == "cluster" else f"{self.shuffles} shuffles and {self.selects} selects"
        return f"method: {self.kind}\nwhy: {self.reason}\neach warp: {work}"


@dataclass(frozen=True)
class Round:
    """One round of a tensor's trip through scratch is the stores, a barrier, and then the load.

    Another barrier separates it from the next round.
    """

    stores: tuple[tuple[int, SharedAccess], ...]
    """Each `(turn, access)` is made by the threads with `apply(Conversion.writer_turns, thread) == turn`."""
    load: SharedAccess
    """Every thread makes it."""


@dataclass(frozen=True)
class Conversion:
    """Lowering follows this plan, according to its `kind`.

    - "nothing": the destination's keys are among the source's.
    - "registers", "shuffles": follow `exchange`. The first has only swaps and kept keys.
    - "shared": follow `rounds`. Scratch is `scratch_bytes` long and aligned to 16, with the element at offset `i` at
      byte `i * element_bytes`. Unless `block_barrier`, each warp has its own part, and warp barriers are enough.
    """

    kind: ConversionKind
    cost: ConversionCost
    exchange: Exchange | None = None
    rounds: tuple[Round, ...] = ()
    writer_turns: tuple[int, ...] = ()
    """Each bit of the thread's number (lanes, then warps) has an entry, which it XORs into the thread's turn.

    All 0 when every thread stores in every round. Threads that hold only copies never get a turn. The lanes of a warp
    share their turn if the stores are matrix instructions.
    """
    scratch_bytes: int = 0
    block_barrier: bool = False


def conversion_cost(
    src: Layout,
    dst: Layout,
    shape: Sequence[int],
    element_bytes: float,
    *,
    banks: str | None = None,
    matrix_load: bool = False,
    matrix_store: bool = False,
    max_scratch_bytes: int = SCRATCH_BYTES,
) -> ConversionCost:
    """Returns the cost of `convert_layout`, as `plan_conversion` plans it. The tile may be of any size.

    >>> from gluonlite.layouts import BlockedLayout
    >>> print(conversion_cost(BlockedLayout([2], [32], [1], [0]), BlockedLayout([1], [32], [1], [0]), [64], 4))
    method: shuffles
    why: every element stays in its warp; element [1] is in lane 0 for the source but in lane 1 for the destination
    each warp: 2 shuffles and 4 selects
    """
    shape, size, src, dst = in_whole_bytes(shape, element_bytes, src, dst)
    source, target = _holdings(src, dst, shape)
    if _crosses_ctas(source, target):
        held = gf2.rank(target.registers + target.lanes + target.warps)
        example = describe_difference(src, dst, shape, ("the source", "the destination"))
        reason = f"elements move between the CTAs of the cluster; {example}"
        return ConversionCost("cluster", reason, rounds=1, scratch_bytes=max(size << held, VECTOR_BYTES))
    return _choose(*_checked(src, dst, shape, size, banks, matrix_load, matrix_store, max_scratch_bytes))[0]


def plan_conversion(
    src: Layout,
    dst: Layout,
    shape: Sequence[int],
    element_bytes: int,
    *,
    banks: str | None = None,
    matrix_load: bool = False,
    matrix_store: bool = False,
    max_scratch_bytes: int = SCRATCH_BYTES,
) -> Conversion:
    """Plans the cheapest way from one register layout to another: nothing, selects, shuffles or shared memory.

    `banks` is as for `bank_report`. `matrix_load` and `matrix_store` allow `ldmatrix` and `stmatrix`.
    Scratch stays within `max_scratch_bytes`, or one element for each thread if that is more.
    """
    return _plan(*_checked(src, dst, shape, element_bytes, banks, matrix_load, matrix_store, max_scratch_bytes))


@dataclass(frozen=True)
class _Means:
    element_bytes: int
    banks: str
    matrix_load: bool
    matrix_store: bool
    scratch_bytes: int


def _checked(
    src: Layout, dst: Layout, shape: Sequence[int], size: int, banks: str | None, load: bool, store: bool, scratch: int
) -> tuple[Layout, Layout, Shape, _Means]:
    src, dst, shape = arguments.plain(src), arguments.plain(dst), arguments.extents(shape)
    size, scratch = arguments.element_size(size), arguments.integer("max_scratch_bytes", scratch, 1)
    banks = banks_for(banks, 1 << len(holdings(src, dst, shape)[0].lanes))
    return src, dst, shape, _Means(size, banks, bool(load), bool(store), 1 << scratch.bit_length() - 1)


def _holdings(src: Layout, dst: Layout, shape: Shape) -> tuple[Holding, Holding]:
    linears = distributed_bases(src, shape), distributed_bases(dst, shape)
    if any(linears[0].size(name) != linears[1].size(name) for name in THREAD_INPUTS):
        raise LayoutError(
            "the layouts are for different numbers of threads",
            cause=describe_difference(src, dst, shape),
            fix="give both the same numbers of lanes, warps and blocks",
        )
    return Holding.of(linears[0], shape), Holding.of(linears[1], shape)


def _crosses_ctas(source: Holding, target: Holding) -> bool:
    needed = (*target.registers, *target.lanes, *target.warps, *_shifts(source.blocks, target.blocks))
    return not gf2.contains(source.registers + source.lanes + source.warps, *needed)


def holdings(src: Layout, dst: Layout, shape: Shape) -> tuple[Holding, Holding]:
    """Returns both ends of a move through one CTA's shared memory, which must be possible."""
    source, target = _holdings(src, dst, shape)
    if _crosses_ctas(source, target):
        raise LayoutError(
            "the elements would move between the blocks of a cluster, which one CTA's shared memory cannot do",
            cause=f"the block bases are {' and '.join(str(x.to_linear(shape).bases['block']) for x in (src, dst))}",
            fix="give both layouts the same `cga_layout`; `conversion_cost` and `convert_layout` do cross CTAs",
        )
    return source, target


def _shifts(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(a ^ b for a, b in zip(first, second))


@dataclass(frozen=True)
class _Trip:
    """Describes a trip through scratch, before its keys are listed."""

    staging: Staging
    copies: tuple[int, ...]
    """Each bit of the thread's number has an entry, which is true if the bit only tells copies apart."""
    private: bool


def _trip(source: Holding, target: Holding, means: _Means, *, private: bool) -> _Trip:
    # Each block has its own scratch, so only the difference between the block columns counts.
    target = dataclasses.replace(target, blocks=_shifts(source.blocks, target.blocks))
    source = dataclasses.replace(source, blocks=(0,) * len(source.blocks))
    if private:  # Likewise for warps, which then get element bits of their own so that no two share an offset.
        top = max((vector.bit_length() for vector in source.registers + source.threads), default=0)
        apart = tuple(unit << top for unit in gf2.units(len(source.warps)))
        target = dataclasses.replace(target, warps=_shifts(apart, _shifts(source.warps, target.warps)))
        source = dataclasses.replace(source, warps=apart)
    threads, lanes = source.lanes + source.warps, len(source.lanes)
    copies = tuple(gf2.contains(source.registers + threads[:bit], column) for bit, column in enumerate(threads))
    writers = tuple(0 if copy else column for copy, column in zip(copies, threads))
    source = dataclasses.replace(source, lanes=writers[:lanes], warps=writers[lanes:])
    limit = max(means.scratch_bytes, means.element_bytes << gf2.rank(target.threads))
    sides = Side(source, True, means.matrix_store), Side(target, False, means.matrix_load)
    return _Trip(derive(*sides, means.element_bytes, means.banks, limit), copies, private)


@functools.lru_cache(maxsize=1024)
def _choose(
    src: Layout, dst: Layout, shape: Shape, means: _Means
) -> tuple[ConversionCost, ShuffleRoute | _Trip | None]:
    source, target = holdings(src, dst, shape)
    shifts = _shifts(source.threads, target.threads)
    if not any(shifts) and gf2.contains(source.registers, *target.registers):
        return ConversionCost("nothing", "every thread already has its elements, in the same order"), None
    example = describe_difference(src, dst, shape, ("the source", "the destination"))
    if not gf2.contains(source.registers + source.lanes, *target.registers, *shifts):
        trip = _trip(source, target, means, private=False)
        return _trip_cost(trip, f"elements move between warps; {example}"), trip
    route = ShuffleRoute(source, target, means.element_bytes)
    if not route.shuffles:
        reason = "every thread has its elements, in an order that depends on the thread"
        return ConversionCost("registers", reason, route.selects), route
    reason = f"every element stays in its warp; {example}"
    price = route.shuffles + _SELECT_PRICE * route.selects
    if price > _ROUND_PRICE:
        trip = _trip(source, target, means, private=True)
        if trip.staging.wavefronts + _ROUND_PRICE * trip.staging.rounds < price:
            reason += f"; but that would take {route.shuffles} shuffles and {route.selects} selects"
            return _trip_cost(trip, reason), trip
    return ConversionCost("shuffles", reason, route.selects, route.shuffles), route


def _trip_cost(trip: _Trip, reason: str) -> ConversionCost:
    staging, size = trip.staging, trip.staging.writer.element_bytes

    def instruction(pattern: Pattern, matrix: str) -> str:
        if pattern.kind == "vector":
            return f"{size << len(pattern.group)}-byte"
        return f"{matrix}.x{pattern.phases}" + ".trans" * (pattern.kind == "matrix_transposed")

    return ConversionCost(
        "shared",
        reason,
        stores=staging.store.instructions * staging.store_passes,
        loads=staging.load.instructions,
        store_instruction=instruction(staging.store, "stmatrix"),
        load_instruction=instruction(staging.load, "ldmatrix"),
        wavefronts=staging.wavefronts,
        bank_conflicts=staging.ways - 1,
        rounds=staging.rounds,
        scratch_bytes=size << len(staging.offsets),
        block_barriers=0 if trip.private else 2 * staging.rounds - 1,
    )


@functools.lru_cache(maxsize=1024)
def _plan(src: Layout, dst: Layout, shape: Shape, means: _Means) -> Conversion:
    src_keys, dst_keys = registers(src, shape), registers(dst, shape)
    cost, way = _choose(src, dst, shape, means)
    if not isinstance(way, _Trip):
        return Conversion(cost.kind, cost, way.listed(dst_keys) if way else None)
    staging = way.staging
    size = 1 << len(staging.offsets)
    store, load = staging.writer.listed(staging.store, src_keys), staging.reader.listed(staging.load, dst_keys)
    turns = [offset // size for offset in store.thread_offsets]
    stores, loads, rounds = _by_round(store, size), _by_round(load, size), []
    for number, access in loads.items():
        rounds.append(Round(tuple((t, stores[t ^ number]) for t in gf2.span(turns) if t ^ number in stores), access))
    # A copy's bit takes the thread to a turn that never comes.
    never = 1 << max(turns, default=0).bit_length()
    turns = [never << bit if copy else turn for bit, (turn, copy) in enumerate(zip(turns, way.copies))]
    cost = dataclasses.replace(cost, rounds=len(rounds), block_barriers=0 if way.private else 2 * len(rounds) - 1)
    return Conversion("shared", cost, None, tuple(rounds), tuple(turns), cost.scratch_bytes, not way.private)


def _by_round(access: SharedAccess, size: int) -> dict[int, SharedAccess]:
    """Splits an access by the part of its offsets that lies beyond `size`."""
    steps: dict[int, list[tuple[int, tuple[int, ...]]]] = {}
    for offset, keys in access.steps:
        steps.setdefault(offset // size, []).append((offset % size, keys))
    threads = tuple(offset % size for offset in access.thread_offsets)
    return {n: dataclasses.replace(access, thread_offsets=threads, steps=tuple(part)) for n, part in steps.items()}
