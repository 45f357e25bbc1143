"""Describes AMD's chips. The limits are from the CDNA3 and CDNA4 ISA guides."""

from gluonlite.core.target import Target

# `cdna` and `cdna4` name the families. Each other feature is named for the instructions that it stands for.
_CDNA = frozenset({"cdna", "buffer_ops", "load_to_lds", "mfma", "sched_barrier", "v_perm"})
_CDNA3 = _CDNA | {"xf32"}
_CDNA4 = _CDNA | {
    "cdna4",
    "buffer_atomic.bf16",
    "cvt_scale",
    "ds_read_tr",
    "load_to_lds.b128",
    "mfma.double_depth",
    "mfma_scaled",
    "minimum3",
    "ocp_fp8",
    "permlane_swap",
}

TARGETS = {
    target.name: target
    for target in (
        Target("gfx942", "hip", "gfx942", 64, 64 * 1024, "cdna3", _CDNA3),
        Target("gfx950", "hip", "gfx950", 64, 160 * 1024, "cdna4", _CDNA4),
    )
}

TRIPLE = "amdgcn-amd-amdhsa"
SIMDS = 4
"""A compute unit has this many SIMDs. They share its LDS, all of which one CTA may take."""
WAVES_PER_SIMD = 8
REGISTERS_PER_SIMD = 512
"""Each lane has this many vector and accumulation registers together. A wave gets them eight at a time."""
