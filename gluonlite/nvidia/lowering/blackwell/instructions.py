"""What the rules for `tcgen05` instructions share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gluonlite.ir import Op, Value
from gluonlite.ir.effects import ActsForPair
from gluonlite.lowering.context import Context
from gluonlite.nvidia.lowering.ptx import ptx
from gluonlite.nvidia.lowering.sync import leader


def cta_group(is_paired: bool) -> str:
    return f"cta_group::{1 + is_paired}"


@contextmanager
def fenced(cx: Context) -> Iterator[None]:
    """Orders the instructions inside after earlier barriers, and before later ones."""
    ptx(cx.code, "tcgen05.fence::after_thread_sync")
    yield
    ptx(cx.code, "tcgen05.fence::before_thread_sync")


@contextmanager
def issuing(cx: Context, op: Op, predicate: Value | None = None) -> Iterator[str]:
    """Encloses what one thread does for its partition, or for its pair. It gives the modifier that says which."""
    code, is_paired = cx.code, op.has(ActsForPair)
    is_even = code.equal(code.bits(cx.hardware.cta_rank(), int(is_paired)), 0)
    with code.only_if(code.all_of(is_even, leader(cx, predicate))):
        yield cta_group(is_paired)
