"""Where a CTA is in the grid, dependent launch, and debugging."""

from __future__ import annotations

from gluonlite.core import dtypes
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Effect
from gluonlite.ir.graph import Value
from gluonlite.ir.types import Type


@declare("gl.program_id")
def program_id(b: Builder, *, axis: int) -> Type:
    """Counts clusters, as `num_programs` does."""
    checks.expect_axis(axis, 3)
    return dtypes.int32


@declare("gl.num_programs")
def num_programs(b: Builder, *, axis: int) -> Type:
    checks.expect_axis(axis, 3)
    return dtypes.int32


@declare("gl.cta_rank", needs="cluster")
def cta_rank(b: Builder) -> Type:
    """Returns the CTA's number within its cluster. `passes.per_cta` follows what depends on it."""
    return dtypes.int32


@declare("gl.grid_dependency_wait", Effect(), needs="griddepcontrol")
def grid_dependency_wait(b: Builder) -> None:
    """Under `launch_pdl`, waits until the previous kernel of the stream is done and its writes are visible."""


@declare("gl.launch_dependents", Effect(), needs="griddepcontrol")
def launch_dependents(b: Builder) -> None:
    """Lets the next kernel of the stream start early, if it was launched with `launch_pdl`."""


@declare("gl.nanoseconds", Effect())
def nanoseconds(b: Builder) -> Type:
    """Reads the timer that all multiprocessors share."""
    return dtypes.int64


@declare("gl.assume", Effect())
def assume(b: Builder, condition: Value) -> None:
    checks.expect_element(condition, [dtypes.int1], "an assumption")


@declare("gl.assert", Effect())
def assert_(b: Builder, condition: Value, *, message: str) -> None:
    """Every element must be true. The simulator always checks; a GPU does under `debug=True`."""
    checks.expect_element(condition, [dtypes.int1], "an assertion")


@declare("gl.print", Effect())
def print_(
    b: Builder, values: tuple[Value, ...], *, prefix: str, names: tuple[str, ...], signed: tuple[bool, ...], hex: bool
) -> None:
    """Prints scalars and tensors. `names` and `signed` have an entry for each."""


@declare("gl.breakpoint", Effect())
def breakpoint_(b: Builder, values: tuple[Value, ...], *, names: tuple[str, ...], signed: tuple[bool, ...]) -> None:
    """Stops the simulator, with these scalars and tensors on show. A GPU ignores it."""


# The markers of the timeline are taken out before any other pass runs, so they change nothing else.


@declare("gl.scope_start", Effect())
def scope_start(b: Builder, *, name: str) -> None:
    """Starts a named span, which lasts until the matching `scope_end` in the same block."""


@declare("gl.scope_end", Effect())
def scope_end(b: Builder) -> None:
    """Ends the innermost open scope."""


@declare("gl.timeline", Effect())
def record_timeline(b: Builder, logs: Value, clusters: tuple[Value, ...], *, capacity: int) -> None:
    """Makes the kernel time its waits, in the first CTA of the `clusters` with these numbers, into memory at `logs`."""
    for cluster in clusters:
        checks.expect_scalar(cluster, dtypes.int64, "the number of a cluster")
