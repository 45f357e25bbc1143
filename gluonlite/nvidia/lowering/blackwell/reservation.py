"""Takes a kernel's tensor memory when it starts, and gives it back when it ends.

The hardware hands out a power of two of columns, and a CTA may not later ask for more than it did before. So a kernel
asks once, for all that its allocations need, and the allocator places them within that.
"""

from __future__ import annotations

from dataclasses import replace

from gluonlite import layouts
from gluonlite.core.errors import CompilationError
from gluonlite.core.program import Note, reserved_columns
from gluonlite.ir import Block, Builder, Kernel, Op, SharedType, ops
from gluonlite.ir.effects import ActsForPair
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_builder import Number
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.passes.commits import committed_barriers
from gluonlite.nvidia.lowering.ptx import lowers, ptx


def _is_paired(kernel: Kernel) -> bool:
    products = [op for op in kernel.body.walk() if op.declaration is ops.tcgen05_mma]
    for op in products:
        if op.has(ActsForPair) != products[0].has(ActsForPair):
            raise CompilationError(
                "a kernel cannot have products both with and without two_ctas",
                cause=f"the one at line {products[0].location.line} is of the other kind",
                fix="give every accumulator the same `two_ctas`",
                location=op.location,
            )
    return bool(products) and products[0].has(ActsForPair)


def _unshare_committed_barriers(kernel: Kernel) -> None:
    """Gives each CTA its own copy of an mbarrier that a commit signals, since each must wait for the product.

    Gluon 3.6 writes such mbarriers with a zero basis, which elsewhere means that CTAs share one.
    """
    aliases, count = Aliases(kernel), kernel.options.num_ctas
    shared = {op for op in committed_barriers(kernel, aliases) if ops.sharing_mask(op.result.type)}
    for op in kernel.body.walk() if shared else ():
        for value in (*op.results, *(argument for region in op.regions for argument in region.arguments)):
            type = value.type
            if isinstance(type, SharedType) and aliases.owners(value) & shared:
                if type.layout.rank > 1 or type.placement.size_bytes != 8:
                    raise CompilationError(
                        "a commit needs an mbarrier in each block",
                        fix="allocate it with `mbarrier.allocate_mbarrier()`",
                        location=op.location,
                    )
                shapes = {name: (*getattr(type, name)[:-1], count) for name in ("shape", "alloc_shape")}
                value.type = replace(type, layout=layouts.MBarrierLayout.multicta(count), **shapes)  # type: ignore[arg-type]


def reserve_tensor_memory(kernel: Kernel) -> None:
    """Starts the kernel with a `tmem_reserve`, and ends it with the barrier that `release` needs."""
    if "tcgen05" not in kernel.target.features:
        return
    _unshare_committed_barriers(kernel)
    allocations = [op for op in kernel.body.walk() if op.declaration is ops.tmem_alloc]
    if not allocations:
        return
    is_paired, builder, start = _is_paired(kernel), Builder(kernel), Block()
    builder.location = allocations[0].location
    (ops.cluster_barrier if is_paired else ops.placed_barrier)(builder)
    with builder.inside(start):
        reserved = ops.tmem_reserve(builder, pair=is_paired)
    kernel.body.ops[:0] = start.ops
    for op in kernel.body.walk():
        if op.declaration is ops.tmem_alloc:
            op.inputs["reserved"] = reserved
        elif op.declaration in (ops.tcgen05_copy, ops.tcgen05_commit):
            op.attributes["pair"] = is_paired


def _columns(cx: Context) -> int:
    return reserved_columns(cx.memory.tensor_buffers.values())


@lowers(ops.tmem_reserve, scratch=lambda hardware, op: Scratch(4))
def _reserve(cx: Context, op: Op) -> Number:
    code, slot, group = cx.code, cx.address_of(op), 1 + op["pair"]
    with code.only_if(code.equal(cx.warp, 0)):
        ptx(code, "tcgen05.alloc.cta_group::{}.sync.aligned.shared::cta.b32 [{}], {}", group, slot, _columns(cx))
        ptx(code, "tcgen05.relinquish_alloc_permit.cta_group::{}.sync.aligned", group)
    cx.barrier()
    return cx.hardware.uniform(cx.hardware.load_shared(slot, 4)[0])


def release(cx: Context) -> None:
    """Frees the kernel's tensor memory, if it has any. Every warp that uses it has passed a barrier by now."""
    for op in (op for op in cx.kernel.body.ops if op.declaration is ops.tmem_reserve):
        cx.annotate(Note(op.location, op.name))
        with cx.code.only_if(cx.code.equal(cx.warp, 0)):
            ptx(cx.code, "tcgen05.fence::after_thread_sync")
            operands = 1 + op["pair"], cx.scalar(op.result), _columns(cx)
            ptx(cx.code, "tcgen05.dealloc.cta_group::{}.sync.aligned.b32 {}, {}", *operands)
