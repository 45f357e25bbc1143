"""AMD's chips. Limits are from the CDNA3 and CDNA4 ISA guides."""

from gluonlite.core.target import Target

TARGETS = {
    target.name: target
    for target in (
        Target("gfx942", "hip", "gfx942", 64, 64 * 1024, "cdna3", frozenset({"cdna", "xf32"})),
        Target("gfx950", "hip", "gfx950", 64, 160 * 1024, "cdna4", frozenset({"cdna", "cdna4"})),
    )
}

TRIPLE = "amdgcn-amd-amdhsa"
SIMDS = 4
"""In a compute unit, where they share one block's worth of LDS."""
WAVES_PER_SIMD = 8
REGISTERS_PER_SIMD = 512
"""For each lane, vector and accumulation registers together. A wave gets them eight at a time."""
