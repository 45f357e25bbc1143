"""What AMD's chips add to the language. See docs/amd.md."""

from gluonlite.language._shapes import subtile as slice
from gluonlite.language._unsupported import for_later_chips
from gluonlite.language.amd import cdna3, cdna4, hint, warp_pipeline
from gluonlite.language.amd._later import cdna5, gfx1250, rdna3, rdna4
from gluonlite.language.amd.warp_pipeline import warp_pipeline_stage
from gluonlite.layouts import AMDMFMALayout

AMDWMMALayout = for_later_chips("RDNA or gfx1250", "AMDWMMALayout")["AMDWMMALayout"]

__all__ = [
    "AMDMFMALayout", "AMDWMMALayout", "cdna3", "cdna4", "cdna5", "gfx1250", "hint", "rdna3", "rdna4", "slice",
    "warp_pipeline", "warp_pipeline_stage",
]  # fmt: skip
