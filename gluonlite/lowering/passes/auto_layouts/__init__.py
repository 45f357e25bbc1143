"""Gives a layout to every tensor that the author left open, and then gives every `dot` its instruction.

`choosing.py` states the rule, and is the place to start reading. It works on the ties of `ties.py`, and asks
`accesses.py` what suits global memory. `rewriting.py` and `products.py` carry its choices out, and `notes.py` keeps the
account that `compiled.layouts` shows.
"""

from __future__ import annotations

from gluonlite.ir import Kernel
from gluonlite.layouts import LayoutReport
from gluonlite.lowering.passes.auto_layouts.accesses import analyse_addresses
from gluonlite.lowering.passes.auto_layouts.choosing import choose_layouts
from gluonlite.lowering.passes.auto_layouts.notes import Notes
from gluonlite.lowering.passes.auto_layouts.products import chained_products, expand_products
from gluonlite.lowering.passes.auto_layouts.rewriting import connect_uses
from gluonlite.lowering.passes.auto_layouts.ties import Ties, is_open


def resolve_auto_layouts(kernel: Kernel) -> LayoutReport:
    """Leaves `kernel` with no open layout and no `dot`, and returns what was decided."""
    notes = Notes(kernel)
    if any(is_open(result) for op in kernel.body.walk() for result in op.results):
        facts = analyse_addresses(kernel, notes)
        chained = chained_products(kernel)
        ties = Ties(kernel)
        choose_layouts(ties, facts, chained, notes)
        connect_uses(ties, notes)
    notes.list_tensors()
    expand_products(kernel, notes)
    return notes.report()
