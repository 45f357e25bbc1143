"""The vendor-neutral lowering of each op. Importing this registers them all."""

from gluonlite.lowering.rules import (  # noqa: F401
    assembly,
    atomics,
    casts,
    control,
    convert,
    debug,
    dot,
    elementwise,
    gather,
    global_memory,
    histogram,
    reduce,
    scan,
    shape,
    shared,
    shared_atomics,
)
