"""The AMD back end. `gfx1250` and `cdna5` hold names of later chips; the rest is internal."""

from gluonlite.amd import cdna5, gfx1250

__all__ = ["cdna5", "gfx1250"]
