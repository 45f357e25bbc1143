"""Ampere's `cp.async`: each thread copies 4, 8 or 16 bytes that are consecutive in both memories."""

from __future__ import annotations

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, keys_of
from gluonlite.lowering.rules.global_memory import require_vectors, vector_steps, vectors
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering.ptx import displaced, lowers, prefetch_hint, ptx
from gluonlite.nvidia.lowering.sync import barrier_address


def _steps(cx: Context, op: Op, tile: SharedTile, trusting: bool) -> list[int]:
    """Returns `vector_steps`, as far as the tile too has those elements in order from an aligned offset."""
    pointer, size = op["pointer"], tile.element_bytes
    steps = vector_steps(cx, pointer, op["mask"], size, max(tile.vector_bytes, size), trusting)
    while steps:
        firsts = [key for key in keys_of(pointer.type) if not key & gf2.reach(steps)]
        starts = gf2.reach(map(tile.offset, firsts)) | tile.origin_bits
        if not starts % (1 << len(steps)) and all(tile.offset(step) == 1 << bit for bit, step in enumerate(steps)):
            break
        steps.pop()
    return steps


def _too_narrow(cx: Context, op: Op, size: int, copied: int) -> CompilationError:
    unmasked, masked = (
        size << len(vector_steps(cx, op["pointer"], mask, size, 16, True)) for mask in (None, op["mask"])
    )
    if unmasked < 4:
        cause = f"a thread's pointers are only known to be consecutive and aligned for {unmasked}"
        fix = (
            f"give each thread {4 // size} or more neighbours with `size_per_thread`, and make the base and strides "
            "multiples of that; `multiple_of` and `max_contiguous` state what the compiler cannot see"
        )
    elif masked < 4:
        cause = f"the mask may change after {masked}"
        fix = f"compare with a bound that is a multiple of {4 // size}, and say so with `multiple_of`; or use `load`"
    else:
        cause = f"{op['destination'].type.layout!r} keeps only {copied} of a thread's together"
        fix = f"use a shared layout with the same order as the pointers, and a `vec` of {4 // size} or more"
    return CompilationError("an async copy moves 4, 8 or 16 bytes at a time", cause=cause, fix=fix)


@lowers(ops.async_copy)
def _copy(cx: Context, op: Op) -> None:
    code, pointer, tile = cx.code, op["pointer"], SharedTile.of(cx, op["destination"])
    tile = tile.by_thread(list(map(tile.offset, cx.thread_columns(pointer.type))))
    trusting = tile.element_bytes << len(_steps(cx, op, tile, trusting=False)) < 4
    groups = vectors(keys_of(pointer.type), _steps(cx, op, tile, trusting))
    size = tile.element_bytes * len(groups[0])
    if size < 4:
        raise _too_narrow(cx, op, tile.element_bytes, size)
    if trusting:
        require_vectors(cx, pointer, op["mask"], groups, tile.element_bytes)
    # Only a copy of 16 bytes can bypass L1. The eviction policy is left out: with `.L2::cache_hint`, ptxas 13.0 and
    # 13.5 can give LDGSTS a misaligned pair of uniform registers, which is an illegal instruction.
    name = f"cp.async.{'cg' if size == 16 and op['cache'] != '.ca' else 'ca'}.shared.global{prefetch_hint(op)}"
    # ptxas would turn a predicate into a branch around each copy, so one branch goes around them all.
    with code.only_if(cx.owns(pointer.type, in_each_cta=True)):
        for first, *_ in groups:
            sizes = [size, code.either(cx[op["mask"]][first], code.i32(size), code.i32(0))] if op["mask"] else [size]
            address = displaced(tile.address(tile.offset(first)))
            ptx(code, "{} [{}{}], [{}], {}", name, *address, cx[pointer][first], sizes)


@lowers(ops.async_commit)
def _commit(cx: Context, op: Op) -> None:
    ptx(cx.code, "cp.async.commit_group")


@lowers(ops.async_wait)
def _wait(cx: Context, op: Op) -> None:
    ptx(cx.code, "cp.async.wait_group {}", op["pending"])


@lowers(ops.async_copy_arrive)
def _arrive(cx: Context, op: Op) -> None:
    counts = "" if op["increment_count"] else ".noinc"
    ptx(cx.code, "cp.async.mbarrier.arrive{}.shared.b64 [{}]", counts, barrier_address(cx, op["barrier"]))
