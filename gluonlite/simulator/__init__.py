"""Runs a lowered kernel on the CPU and reports what would hang or corrupt a GPU.

A launch on host arrays comes here by itself. `configure` changes how it runs and `profile` counts what it does.

`translate/` turns the kernel's LLVM IR into steps, and `execute/` runs them. The steps touch `memory/`, which asks
`races/` about each access. `report/` has what is shown to the author. The vendors' instructions are in their back ends.
"""

from gluonlite.simulator.arguments import HostArray as HostArray
from gluonlite.simulator.execute.scheduler import run as run
from gluonlite.simulator.report.counters import Counts, Profile, profile
from gluonlite.simulator.settings import configure

__all__ = ["Counts", "Profile", "configure", "profile"]
