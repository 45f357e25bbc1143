"""Hopper's TMA. Blackwell's row gather and scatter are refused when called."""

from gluonlite.language._unsupported import for_later_chips
from gluonlite.language.nvidia.hopper.tma import *  # noqa: F403

globals().update(for_later_chips("Blackwell", "async_gather async_scatter"))
