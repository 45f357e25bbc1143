"""Elements chosen at run time: gathers from registers and from shared memory, and scatters.

An index is taken modulo the next power of two of its extent.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gluonlite.ir import Op, TensorType, Value, ops
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.layouts.algebra.linear import THREAD_INPUTS, flatten
from gluonlite.layouts.arguments import rounded
from gluonlite.lowering.cluster_tile import tile_of
from gluonlite.lowering.context import Context, Registers, axis_units, keys_of, linear_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_types import llvm_type
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.shared_tile import SharedTile, writer
from gluonlite.lowering.staging import crosses_ctas, stage, staging_for

_MOST_CANDIDATES = 16
"""A gather within warps shuffles every register that an element may be in. Past this many, scratch is cheaper."""


class _Lookup(NamedTuple):
    """The number, in the source, of the element that a thread wants is the XOR of three parts."""

    keys: dict[int, int]
    threads: tuple[int, ...]
    """Columns, as for `Context.by_thread`."""
    along: tuple[int, ...]
    """There is a column for each bit of the index."""


@functools.lru_cache(maxsize=1024)
def _lookup(shape: tuple[int, ...], indices: TensorType, axis: int) -> _Lookup:
    linear = linear_of(indices)

    def across(number: int) -> int:
        return flatten(shape, (0 if dim == axis else index for dim, index in enumerate(linear.unflatten(number))))

    along = axis_units(LinearLayout.from_columns(rounded(shape)), axis)
    keys = {key: across(key) for key in keys_of(indices)}
    return _Lookup(keys, tuple(map(across, linear.columns(*THREAD_INPUTS))), along)


def indexed_places(cx: Context, tile: SharedTile, view: Value, op: Op) -> Iterator[tuple[int, SharedTile, int]]:
    """Yields each key of the indices, with the tile and the offset in it of the element that they name."""
    lookup = _lookup(view.type.shape, op["indices"].type, op["axis"])
    own, along = tile.by_thread(list(map(tile.offset, lookup.threads))), list(map(tile.offset, lookup.along))
    for key, number in lookup.keys.items():
        yield key, own.moved(cx.code.linear(along, cx[op["indices"]][key]), gf2.reach(along)), tile.offset(number)


def _gathered(cx: Context, tile: SharedTile, op: Op) -> Registers:
    type = llvm_type(op.result.type.element)
    return {key: own.element(offset, type) for key, own, offset in indexed_places(cx, tile, op["source"], op)}


@lowers(ops.shared_gather)
def _shared_gather(cx: Context, op: Op) -> Registers:
    return _gathered(cx, tile_of(cx, op, op["source"]), op)


@lowers(ops.shared_scatter)
def _shared_scatter(cx: Context, op: Op) -> None:
    view, linear = op["destination"], linear_of(op["indices"].type)
    mask = writer(cx, linear)
    for key, own, offset in indexed_places(cx, tile_of(cx, op, view, linear), view, op):
        own.put(offset, cx.code.pack([cx[op["values"]][key]]), mask)


class _InWarp(NamedTuple):
    """This says where in its warp a thread finds an element. The source's lane and key each have three parts."""

    lanes: _Lookup
    keys: _Lookup
    candidates: tuple[int, ...]
    """This is a reduced basis of the part of the key that is only known at run time."""


@functools.lru_cache(maxsize=1024)
def _in_warp(source: TensorType, indices: TensorType, axis: int) -> _InWarp | None:
    linear, lookup = linear_of(source), _lookup(source.shape, indices, axis)
    registers, lanes = linear.columns("register"), linear.columns("lane")
    # A thread wants these, counted from the first element of its own warp's share of the source.
    threads = tuple(map(int.__xor__, lookup.threads, (0,) * len(lanes) + linear.columns("warp", "block")))
    wanted = [*gf2.basis(lookup.keys.values()), *threads, *lookup.along]
    if not gf2.contains(registers + lanes, *wanted):
        return None

    def traced(meanings: Sequence[int]) -> _Lookup:
        """Returns the lookup in other terms, given what each of the source's register and lane bits is in them."""
        keys, by_thread, along = (
            tuple(gf2.apply(meanings, bits) for bits in gf2.preimages(registers + lanes, part))
            for part in (lookup.keys.values(), threads, lookup.along)
        )
        return _Lookup(dict(zip(lookup.keys, keys)), by_thread, along)

    lane, key = traced((0,) * len(registers) + gf2.units(len(lanes))), traced(registers)
    candidates = gf2.basis(key.threads + key.along)
    return _InWarp(lane, key, candidates) if 1 << len(candidates) <= _MOST_CANDIDATES else None


def _reader_across_ctas(op: Op) -> LinearLayout | None:
    """If a CTA may want elements that it does not hold, returns a layout in which each holds all that it may want."""
    source, indices = linear_of(op["source"].type), linear_of(op["indices"].type)
    lookup = _lookup(op["source"].type.shape, op["indices"].type, op["axis"])
    lanes, in_cta = len(indices.columns("lane")), len(indices.columns("lane", "warp"))
    reader = LinearLayout.from_columns(
        source.shape,
        register=gf2.basis([*lookup.keys.values(), *lookup.along]),
        lane=lookup.threads[:lanes],
        warp=lookup.threads[lanes:in_cta],
        block=lookup.threads[in_cta:],
    )
    return reader if crosses_ctas(source, reader) else None


def _scratch(hardware: Hardware, op: Op) -> Scratch | None:
    source = op["source"].type
    in_warp = _in_warp(source, op["indices"].type, op["axis"])
    return None if in_warp else staging_for(linear_of(source), source.element.itemsize, reader=_reader_across_ctas(op))


def _by_shuffles(cx: Context, op: Op, plan: _InWarp) -> Registers:
    code, source, result = cx.code, cx[op["source"]], {}
    own_lanes = gf2.units(cx.target.warp_size.bit_length() - 1)
    stays = not any([*plan.lanes.keys.values(), *plan.lanes.along, *plan.lanes.threads[len(own_lanes) :]])
    stays = stays and plan.lanes.threads[: len(own_lanes)] == own_lanes
    for key, index in cx[op["indices"]].items():
        lane, choice = (code.flip(cx.by_thread(part.threads), code.linear(part.along, index)) for part in plan[:2])
        # Where an extent is not a power of two, an index within it never chooses a key that is missing.
        values = [source.get(plan.keys.keys[key] ^ step, source[0]) for step in gf2.combinations(plan.candidates)]
        if not stays:
            values = code.exchange(values, cx.hardware.shuffle, code.flip(lane, plan.lanes.keys[key]))
        for step in plan.candidates:
            first = code.equal(code.bits(choice, 1 << step.bit_length() - 1), 0)
            values = [code.either(first, *pair) for pair in zip(values[::2], values[1::2])]
        result[key] = values[0]
    return result


@lowers(ops.gather, scratch=_scratch)
def _gather(cx: Context, op: Op) -> Registers:
    source = op["source"]
    if plan := _in_warp(source.type, op["indices"].type, op["axis"]):
        return _by_shuffles(cx, op, plan)
    (tile,) = stage(cx, op, linear_of(source.type), [cx[source]], reader=_reader_across_ctas(op))
    return _gathered(cx, tile, op)
