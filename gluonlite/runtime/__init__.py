"""From a Python call to a running kernel: specialisation, the cache, launches and autotuning."""

from gluonlite.runtime import driver

__all__ = ["driver"]
