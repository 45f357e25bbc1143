"""Rubin's names: Blackwell's, and a few more that are refused when called."""

from gluonlite.language._unsupported import for_later_chips
from gluonlite.language.nvidia.blackwell import *  # noqa: F403

globals().update(for_later_chips("Rubin", "add4 sub4 mul4 fma4"))
