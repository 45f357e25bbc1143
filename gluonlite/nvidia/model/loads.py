"""Models loads, stores and atomics."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gluonlite.nvidia.model import banks, floating
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import LOAD, STORE, AccessKind, MemoryAccess, Scope, Site
from gluonlite.simulator.memory.checked import Order, Space
from gluonlite.simulator.memory.shared_memory import RANK_SHIFT
from gluonlite.simulator.report import counters, work
from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.values import F32, U8, U16, U32, U64, Numbers

SHARED = r"shared(::cta|::cluster)?"
CACHING = r"ca cg cs lu cv wb wt nc L[12]::\w+"
_ACCESS = f"global {SHARED} v[248] weak volatile relaxed acquire release acq_rel cta cluster gpu sys {CACHING}"
_SCOPES = {"cta": Scope.CTA, "cluster": Scope.CLUSTER, "gpu": Scope.DEVICE, "sys": Scope.DEVICE}

REDUCTIONS: dict[str, Callable[..., Numbers]] = {
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": lambda old, new: np.minimum(old, new) if old.dtype.kind in "iu" else arithmetic.minnum(old, new),
    "max": lambda old, new: np.maximum(old, new) if old.dtype.kind in "iu" else arithmetic.maxnum(old, new),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def _order(op: Instruction) -> Order:
    return Order(acquires="acquire" in op or "acq_rel" in op, releases="release" in op or "acq_rel" in op)


def _strength(op: Instruction, kind: AccessKind) -> tuple[Site, Order | None]:
    if not op.one_of(("volatile", "relaxed", "acquire", "release")):
        return op.code.site(kind), None
    return op.code.site(replace(kind, scope=_SCOPES[op.one_of(_SCOPES, "sys")])), _order(op)


@model("ld", "ldu", modifiers=_ACCESS)
def _load(op: Instruction) -> None:
    (site, order), dtype, names = _strength(op, LOAD), op.types[-1].whole, op.names(0)
    load = checked.load(op.spaces[0], site, dtype, len(names), order)
    op.code.loaded(site, op.effect(load, op.address(1), outputs=names, dtype=dtype))


@model("st", modifiers=_ACCESS)
def _store(op: Instruction) -> None:
    op.effect(checked.store(op.spaces[0], *_strength(op, STORE)), op.address(0), *op.read_all(1, op.types[-1].whole))


@model("atom", "red", modifiers=f"{_ACCESS} noftz {' '.join(REDUCTIONS)}")
def _atomic(op: Instruction) -> None:
    kind, name, returns, space = op.types[-1], op.one_of(REDUCTIONS), op.parts[0] == "atom", op.spaces[0]
    combine, flushes = REDUCTIONS[name], kind.item == F32 and space is Space.GLOBAL

    def change(*packed: np.ndarray) -> np.ndarray:
        items = [x.view(kind.item) for x in packed]
        return (floating.flush(combine(*map(floating.flush, items))) if flushes else combine(*items)).view(kind.whole)

    operands = [op.read_all(1 + returns + index, kind.whole) for index in range(1 + (name == "cas"))]
    site = op.code.site(AccessKind("atomic", writes=True, scope=_SCOPES[op.one_of(_SCOPES, "gpu")]))
    effect = checked.atomic(space, site, _order(op), change, len(operands[0]), returns=returns)
    values = [register for operand in operands for register in operand]
    op.effect(effect, op.address(int(returns)), *values, outputs=op.names(0) if returns else (), dtype=kind.whole)


def _matrix_rows(threads: Threads, site: Site, address: Numbers, count: int) -> tuple[MemoryAccess, np.ndarray]:
    """The first 8 lanes of each warp point at the 16-byte rows of the first matrix, and so on."""
    threads.require_whole_warps("stmatrix" if site.kind.writes else "ldmatrix")
    pointing = threads.lanes < 8 * count
    addresses = checked.addresses_of(threads, address)[pointing]
    if counters.ACTIVE.get():
        conflicts = counters.bank_conflicts(np.arange(len(addresses)) // 8, addresses, 16, banks.BANKS)
        work.charge(threads, site.note, "bank_conflicts", conflicts)
    return threads.access(site).part(pointing), addresses


@model("ldmatrix", modifiers=f"sync aligned m8n8 x[124] trans {SHARED}")
def _load_matrices(op: Instruction) -> None:
    site, count, transposed = op.code.site(LOAD), len(op.names(0)), "trans" in op

    def effect(threads: Threads, address: Numbers) -> np.ndarray:
        rows = checked.read(Space.SHARED, *_matrix_rows(threads, site, address, count), 16)
        matrices = rows.view(U16).reshape(-1, count, 8, 8).transpose((1, 0, 3, 2) if transposed else (1, 0, 2, 3))
        return np.ascontiguousarray(matrices).reshape(count, -1).view(U32)

    op.effect(effect, op.address(1), outputs=op.names(0))


@model("stmatrix", modifiers=f"sync aligned m8n8 x[124] trans {SHARED}")
def _store_matrices(op: Instruction) -> None:
    site, count, transposed = op.code.site(STORE), len(op.names(1)), "trans" in op

    def effect(threads: Threads, address: Numbers, *values: Numbers) -> None:
        access, addresses = _matrix_rows(threads, site, address, count)
        matrices = threads.rows_of(values).view(U16).reshape(count, -1, 8, 8)
        matrices = np.ascontiguousarray(matrices.transpose((1, 0, 3, 2) if transposed else (1, 0, 2, 3)))
        checked.write(Space.SHARED, access, addresses, matrices.view(U8).reshape(-1, 16))

    op.effect(effect, op.address(0), *op.read_all(1, U32))


@model("mapa", modifiers="shared::cluster")
def _map_to_cta(op: Instruction) -> None:
    dtype, low_bits = op.types[-1].item, (1 << RANK_SHIFT) - 1
    op.compute(
        lambda address, rank: address & low_bits | rank << RANK_SHIFT, dtype, op.read(1, dtype), op.read(2, dtype)
    )


@model("createpolicy", modifiers=f"fractional {CACHING}")
def _create_policy(op: Instruction) -> None:
    op.write(op.names(0)[0], op.code.constant(0, U64))
