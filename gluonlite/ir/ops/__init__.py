"""Every op of the tile IR, a file for each family."""
# ruff: noqa: F403

from gluonlite.ir.ops.assembly import *
from gluonlite.ir.ops.cdna import *
from gluonlite.ir.ops.combine import *
from gluonlite.ir.ops.control import *
from gluonlite.ir.ops.dot import *
from gluonlite.ir.ops.elementwise import *
from gluonlite.ir.ops.launch_control import *
from gluonlite.ir.ops.memory import *
from gluonlite.ir.ops.microscaling import *
from gluonlite.ir.ops.mma import *
from gluonlite.ir.ops.packed import *
from gluonlite.ir.ops.program import *
from gluonlite.ir.ops.shape import *
from gluonlite.ir.ops.shared import *
from gluonlite.ir.ops.shared_atomics import *
from gluonlite.ir.ops.sync import *
from gluonlite.ir.ops.tcgen05 import *
from gluonlite.ir.ops.tensor_memory import *
from gluonlite.ir.ops.tma import *
from gluonlite.ir.ops.tma_rows import *
