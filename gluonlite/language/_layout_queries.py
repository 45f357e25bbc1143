"""Questions about layouts that are asked in terms of the language's types."""

from __future__ import annotations

from gluonlite import layouts
from gluonlite.core.errors import CompilationError
from gluonlite.language._builtin import active_builder, instance
from gluonlite.language._constexpr import constexpr_type, unwrap
from gluonlite.language._types import distributed_type, shared_memory_descriptor_type

# A layout is a constexpr wherever it is used.
layouts.Layout.type = property(constexpr_type)  # type: ignore[attr-defined]


def bank_conflicts(distr_ty: distributed_type, shared_ty: shared_memory_descriptor_type) -> int:
    """Counts the extra passes that the worst phase of a plain load or store between these types takes.

    Inside a kernel the banks are those of its target; outside, those of the chips with the layout's warp size.
    """
    tile = instance(unwrap(distr_ty), distributed_type, "the first argument", "a tensor's type, `x.type`")
    buffer = instance(unwrap(shared_ty), shared_memory_descriptor_type, "the second argument", "a buffer's type")
    if (tile.shape, tile.element_ty) != (buffer.shape, buffer.element_ty) or buffer.shape != _tile_shape(buffer):
        raise CompilationError(
            "`bank_conflicts` needs a tensor and a whole buffer of one shape and dtype",
            cause=f"they are {tile.name} and {buffer}",
            fix="ask about one stage, before any slicing",
        )
    builder = active_builder.get()
    banks = builder.target.banks if builder else None
    return layouts.bank_conflicts(tile.layout, buffer.layout, unwrap(tile.shape), tile.element_ty.itemsize, banks=banks)


def _tile_shape(buffer: shared_memory_descriptor_type) -> object:
    return buffer.alloc_shape[-len(buffer.shape) :]
