"""Models Blackwell's tensor memory and the `tcgen05` instructions that use it.

Start with `ordering.py`, which says which instruction follows which, and `memory.py`, which checks each access by that.
"""

from gluonlite.nvidia.model.tcgen05 import (  # noqa: F401 (importing a module registers its models)
    allocation,
    commit,
    copy,
    fragments,
    product,
)
