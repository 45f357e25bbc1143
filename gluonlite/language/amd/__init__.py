"""What AMD's chips add to the language. See docs/amd.md."""

from gluonlite.language._shapes import subtile as slice
from gluonlite.language.amd import cdna3, cdna4, hint, warp_pipeline
from gluonlite.language.amd.warp_pipeline import warp_pipeline_stage
from gluonlite.layouts import AMDMFMALayout, AMDWMMALayout

__all__ = ["AMDMFMALayout", "AMDWMMALayout", "cdna3", "cdna4", "hint", "slice", "warp_pipeline", "warp_pipeline_stage"]
