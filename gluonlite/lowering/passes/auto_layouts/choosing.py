"""Open tensors get their layouts by this rule. It makes one choice at a time, and never goes back.

*Index arithmetic* is whatever is computed, element by element, from `arange`, scalars, and loads of at most one element
for each thread. It gets no layout here, because it is recomputed in each layout that needs it. The other tensors get
theirs in this order:

1. What is computed from a tensor with a stated layout has the layout that follows from it, and is never converted.
2. Each `dot` takes the layout that `layouts.product_layouts` gives, and those layouts spread.
3. The stated layouts spread.
4. The largest load, store, broadcast or reduction that is still open takes `layouts.coalesced_layout`, which spreads;
   and so on. Among equals, the access with the widest vectors goes first. Then the same is done for whatever is left.

A layout *spreads* to the open tensors that it is computed from or used with, and on from them. It stops at a larger
tensor, and at an op that cannot work in it. Unless it is stated, it also stops at a load or store that would use only
part of each sector. Where two layouts meet, a conversion goes between them.

In a transpose, then, the load takes its coalesced layout by step 4. That spreads as far as the store, which refuses it
and takes its own. The tile is converted between the two, and the row and column numbers are computed in both.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from gluonlite import layouts
from gluonlite.core.errors import Error
from gluonlite.ir import Op, Value, checks, ops
from gluonlite.layouts import DistributedLayout
from gluonlite.lowering.passes.alignment import Facts
from gluonlite.lowering.passes.auto_layouts.accesses import Addresses, addresses_of
from gluonlite.lowering.passes.auto_layouts.notes import Notes, mention
from gluonlite.lowering.passes.auto_layouts.products import product_for
from gluonlite.lowering.passes.auto_layouts.ties import Tie, Ties, Use, elements_of, in_layout, is_open

_RECOMPUTED = (ops.arange, ops.splat, ops.expand_dims, ops.broadcast, ops.reshape, ops.permute)
_RESIZING = (ops.broadcast, ops.reduce)
"""No layout spreads through these ops to their larger side."""


def choose_layouts(ties: Ties, facts: Mapping[Value, Facts], chained: set[Op], notes: Notes) -> None:
    """Gives a layout to every tie but those of index arithmetic."""
    chooser = _Chooser(ties, facts, notes)
    stated = chooser.follow_the_author()
    chooser.set_aside_index_arithmetic()
    chooser.spread(chooser.start_products(chained))
    chooser.spread(stated, is_stated=True)
    chooser.keep_trivial_conversions_trivial()
    for tie in sorted(ties.all, key=chooser.urgency, reverse=True):
        if not tie.origin and tie not in chooser.recomputed:
            chooser.start(tie)
            chooser.spread([tie])


def _is_product(tie: Tie) -> bool:
    return tie.op.declaration is ops.dot and bool(tie.results)


class _Chooser:
    def __init__(self, ties: Ties, facts: Mapping[Value, Facts], notes: Notes) -> None:
        self.ties, self.notes, self.kernel = ties, notes, ties.kernel
        self.addresses = {tie: found for tie in ties.all if (found := addresses_of(tie, facts))}
        self.recomputed: set[Tie] = set()

    def settle(self, tie: Tie, value: Value, layout: DistributedLayout, origin: str) -> None:
        """Gives `value` this layout, and the rest of its tie the layouts that follow. Raises if the op refuses."""
        before, after = self.ties.layouts_from(tie, value, layout)
        for use in tie.uses:
            use.type = in_layout(use.type, before)
        for result in filter(is_open, tie.results):
            result.type = in_layout(result.type, after)
        tie.origin = origin

    def attempt(self, tie: Tie, value: Value, layout: DistributedLayout, origin: str) -> bool:
        try:
            self.settle(tie, value, layout, origin)
        except Error:
            return False
        return True

    def offers(self, tie: Tie) -> Iterator[tuple[Tie, Value, DistributedLayout]]:
        """Yields each open neighbour that `tie` may spread to, with the value at which they meet and its layout."""
        meetings = [(use, result) for result in tie.results for use in self.ties.uses_of[result]]
        for theirs, ours in meetings + [(use.source, use) for use in tie.uses]:
            other = self.ties.of[theirs]
            grows = other.op.declaration in _RESIZING and elements_of(theirs) < other.size
            if not (other.origin or grows or other in self.recomputed):
                yield other, theirs, ours.type.layout

    def follow_the_author(self) -> list[Tie]:
        """Takes step 1, and returns the ties that it settled."""
        ties, given = self.ties, list[Tie]()
        for tie in ties.all:
            known = [value for value in tie.operands + tie.results if not isinstance(value, Use) and not is_open(value)]
            if known and not tie.origin:
                origin = f"the stated layout in {mention(tie.op)}"
                with checks.blaming(tie.op):
                    self.settle(tie, known[0], known[0].type.layout, origin)
                given.append(tie)
                # `set_auto_layout` states the layout of its operand, for every use of that.
                for use in tie.uses if tie.op.declaration is ops.set_auto_layout else ():
                    source = ties.of[use.source]
                    if not source.origin and self.attempt(source, use.source, use.type.layout, origin):
                        given.append(source)
        for tie in ties.downstream(given):
            tie.is_stated = True
        self._spread_among_stated(given)
        # What is left lies behind a broadcast, which waited in case its result's users had a layout for it.
        while waiting := [tie for tie in ties.all if tie.is_stated and not tie.origin]:
            for tie in waiting:
                ready = [use for use in tie.uses if ties.of[use.source].origin]
                if ready and not tie.origin:
                    with checks.blaming(tie.op):
                        self.settle(tie, ready[0], ready[0].source.type.layout, ties.of[ready[0].source].origin)
                    self._spread_among_stated([tie])
        return [tie for tie in ties.all if tie.is_stated]

    def _spread_among_stated(self, starts: Iterable[Tie]) -> None:
        queue = deque(starts)
        while queue:
            tie = queue.popleft()
            for other, value, layout in self.offers(tie):
                if other.is_stated and self.attempt(other, value, layout, tie.origin):
                    queue.append(other)

    def set_aside_index_arithmetic(self) -> None:
        for tie in self.ties.all:
            op = tie.op
            is_pure = op.declaration.keeps_layout and not (op.effects or op.regions) and len(op.results) == 1
            threads = tie.num_warps * self.kernel.target.warp_size
            is_small_load = op.declaration is ops.load and not op["volatile"] and tie.size <= threads
            is_cheap = (is_pure or is_small_load or op.declaration in _RECOMPUTED) and not tie.is_stated
            if is_cheap and all(self.ties.of[use.source] in self.recomputed for use in tie.uses):
                self.recomputed.add(tie)

    def start_products(self, chained: set[Op]) -> list[Tie]:
        products = [tie for tie in self.ties.all if _is_product(tie) and not tie.origin]
        for tie in products:
            with checks.blaming(tie.op):
                product, _ = product_for(self.kernel, tie.op, tie.num_warps, tie.op in chained)
                self.settle(tie, tie.op.result, product.accumulator, mention(tie.op))
        return products

    def spread(self, starts: Iterable[Tie], is_stated: bool = False) -> None:
        queue = deque(starts)
        while queue:
            tie = queue.popleft()
            for other, value, layout in self.offers(tie):
                is_welcome = is_stated or other not in self.addresses or self.addresses[other].suit(layout)
                if is_welcome and self.attempt(other, value, layout, tie.origin):
                    queue.append(other)

    def keep_trivial_conversions_trivial(self) -> None:
        """Finishes step 3: a conversion with `assert_trivial` states the layout that its open operand needs."""
        for tie in self.ties.all:
            op = tie.op
            is_asserted = op.declaration is ops.convert_layout and op["assert_trivial"] and not is_open(op.result)
            if is_asserted and not tie.origin:
                self.start(tie)
                self.spread([tie], is_stated=True)

    def urgency(self, tie: Tie) -> tuple[int, ...]:
        """Orders step 4. Of two accesses with equal vectors, the one with larger elements suits both."""
        if addresses := self.addresses.get(tie):
            return True, tie.size, addresses.vector_bytes, addresses.element_bytes
        return tie.op.declaration in _RESIZING, tie.size

    def start(self, tie: Tie) -> None:
        """Chooses a layout for a tie that none has reached."""
        op, origin = tie.op, mention(tie.op)
        if op.declaration is ops.convert_layout:  # Staying as it is costs nothing.
            for known in (value for value in (op["x"], op.result) if not is_open(value)):
                if self.attempt(tie, (tie.operands + tie.results)[0], known.type.layout, origin):
                    return
        larger, *smaller = sorted(tie.operands[:1] + tie.results[:1], key=elements_of, reverse=True)
        with checks.blaming(op):
            try:
                self._start_at(tie, larger, origin)
            except Error:
                if not smaller:
                    raise
                self._start_at(tie, smaller[0], origin)

    def _start_at(self, tie: Tie, value: Value, origin: str) -> None:
        addresses = self.addresses.get(tie) or Addresses.row_major(value.type)
        layout, why = layouts.coalesced_layout.explained(
            value.type.shape,
            addresses.element_bytes,
            tie.num_warps,
            order=addresses.order,
            vector_bytes=addresses.vector_bytes,
            cga_layout=self._over_cluster(addresses),
            target=self.kernel.target,
        )
        self.settle(tie, value, layout, origin)
        kind = "is coalesced" if tie in self.addresses else "has no layout to follow, so it is row-major"
        self.notes.explain(tie.op, f"{kind}: {why}")

    def _over_cluster(self, addresses: Addresses) -> list[list[int]]:
        """The CTAs of a cluster split the slowest dimension. Beside a product, each holds the whole tile."""
        doublings = self.kernel.options.num_ctas.bit_length() - 1
        splits = doublings and not any(op.declaration is ops.dot for op in self.kernel.body.walk())
        slowest = [int(splits and dim == addresses.order[-1]) for dim in range(len(addresses.order))]
        return [[step << bit for step in slowest] for bit in range(doublings)]
