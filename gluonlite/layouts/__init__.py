"""Layouts: build, compare, query and draw them, with no GPU and no compiler. See docs/layouts.md."""

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import gf2 as gf2
from gluonlite.layouts.access import SharedAccess, plan_shared_access
from gluonlite.layouts.addresses import Placement, placement
from gluonlite.layouts.base import DistributedLayout, Layout, SharedLayout
from gluonlite.layouts.conflicts import BankReport, Collision, bank_conflicts, bank_report, best_shared_layout
from gluonlite.layouts.conversion import Conversion, ConversionCost, Round, conversion_cost, plan_conversion
from gluonlite.layouts.distributed import (
    AutoLayout,
    BlockedLayout,
    CoalescedLayout,
    DistributedLinearLayout,
    SliceLayout,
    is_resolved,
)
from gluonlite.layouts.distribution import check_distributed, describe_difference, registers, same_distribution
from gluonlite.layouts.inference import (
    broadcast_layout,
    expand_dims_layout,
    join_layout,
    permute_layout,
    reduce_layout,
    reshape_layout,
    scan_layout,
    split_layout,
    to_linear_layout,
)
from gluonlite.layouts.linear import LinearLayout
from gluonlite.layouts.mma import AMDMFMALayout, DotOperandLayout, NVMMADistributedLayout
from gluonlite.layouts.parsing import parse_layout
from gluonlite.layouts.queries import GlobalAccess, Holder, global_access, holders, replication
from gluonlite.layouts.shared import (
    MBarrierLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
)
from gluonlite.layouts.shuffles import Exchange, Shuffle, Swap
from gluonlite.layouts.views import View, view

__all__ = [
    "AMDMFMALayout",
    "AutoLayout",
    "BankReport",
    "BlockedLayout",
    "CoalescedLayout",
    "Collision",
    "Conversion",
    "ConversionCost",
    "DistributedLayout",
    "DistributedLinearLayout",
    "DotOperandLayout",
    "Exchange",
    "GlobalAccess",
    "Holder",
    "Layout",
    "LayoutError",
    "LinearLayout",
    "MBarrierLayout",
    "NVMMADistributedLayout",
    "NVMMASharedLayout",
    "PaddedSharedLayout",
    "Placement",
    "Round",
    "SharedAccess",
    "SharedLayout",
    "SharedLinearLayout",
    "Shuffle",
    "SliceLayout",
    "Swap",
    "SwizzledSharedLayout",
    "View",
    "bank_conflicts",
    "bank_report",
    "best_shared_layout",
    "broadcast_layout",
    "check_distributed",
    "conversion_cost",
    "describe_difference",
    "expand_dims_layout",
    "global_access",
    "holders",
    "is_resolved",
    "join_layout",
    "parse_layout",
    "permute_layout",
    "placement",
    "plan_conversion",
    "plan_shared_access",
    "reduce_layout",
    "registers",
    "replication",
    "reshape_layout",
    "same_distribution",
    "scan_layout",
    "split_layout",
    "to_linear_layout",
    "view",
]
