"""`only_where`: masks that apply to every store and atomic in a `with` statement, those of called functions too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gluonlite.core.errors import CompilationError
from gluonlite.language._builtin import builtin, describe
from gluonlite.language._shapes import broadcast_to, in_layout_of
from gluonlite.language._tensor import shape_of, tensor

_open_masks: ContextVar[tuple[tensor, ...]] = ContextVar("open_masks", default=())


@builtin
@contextmanager
def only_where(*masks: Any) -> Iterator[None]:
    """`with only_where(mask):` adds `mask` to each store and atomic on global memory inside the statement.

    It lets a kernel call a function that knows nothing of the edges of a tile. A mask applies to the accesses that it
    broadcasts to. An access with fewer dimensions, or with an extent of 1 where the mask has more, is taken to write
    a reduction, and that mask is left out of it. An access of any other shape is refused.
    """
    for mask in masks:
        if not (isinstance(mask, tensor) and mask.dtype.is_bool()):
            raise CompilationError(f"a mask must be int1, not {describe(mask)}", fix="compare it, as in `mask != 0`")
    token = _open_masks.set(_open_masks.get() + masks)
    try:
        yield
    finally:
        _open_masks.reset(token)


def with_open_masks(places: tensor, mask: tensor | None) -> tensor | None:
    """Returns the mask of a write to `places`, combined with those of the `only_where` statements around it."""
    shape = shape_of(places)
    for outer in _open_masks.get():
        extents = list(zip(shape_of(outer), shape))
        if len(shape) < len(shape_of(outer)) or any(own == 1 < wanted for wanted, own in extents):
            continue
        if shape_of(outer) and (len(shape) > len(extents) or any(wanted not in (1, own) for wanted, own in extents)):
            raise CompilationError(
                f"a write of shape {list(shape)} cannot take the mask of the `only_where` around it",
                cause=f"that mask has shape {list(shape_of(outer))}",
                fix="write in the shape of the whole tile, and mask out the elements that you do not want",
            )
        stretched = in_layout_of(broadcast_to(outer, shape), places) if shape else outer
        mask = stretched if mask is None else mask & stretched
    return mask
