"""Takes a Python call to a running kernel, through specialisation, the cache and a launch. Start at `jit.py`.

What `__all__` lists is here because Gluon programs look for it here. The rest is internal.
"""

from gluonlite.core.errors import OutOfResources
from gluonlite.runtime.autotuner import Autotuner, Config
from gluonlite.runtime.jit import JITFunction

__all__ = ["Autotuner", "Config", "JITFunction", "OutOfResources"]
