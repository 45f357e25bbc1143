"""The vendor-neutral lowering of each op. Importing this registers them all."""

from gluonlite.lowering.rules import casts, control, convert, elementwise, global_memory, reduce, shape, shared

__all__ = ["casts", "control", "convert", "elementwise", "global_memory", "reduce", "shape", "shared"]
