"""Builds, compares, queries, chooses and draws layouts, with no GPU and no compiler. See docs/layouts.md."""

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import _moved as _moved
from gluonlite.layouts.algebra import gf2 as gf2
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.algebra.placement import Placement
from gluonlite.layouts.choices.coalescing import coalesced_layout
from gluonlite.layouts.choices.packing import Packing, packing_for
from gluonlite.layouts.choices.products import ProductLayouts, product_layouts
from gluonlite.layouts.choices.shared_memory import best_shared_layout
from gluonlite.layouts.choices.tcgen05 import Tcgen05Layouts, tcgen05_layouts
from gluonlite.layouts.choices.tensor_memory import tensor_memory_registers
from gluonlite.layouts.drawing import View
from gluonlite.layouts.inspect.conflicts import BankReport, Collision, bank_conflicts, bank_report, conflict_view
from gluonlite.layouts.inspect.queries import GlobalAccess, Holder, global_access, holders, replication
from gluonlite.layouts.inspect.report import AddedConversion, LayoutReport, NamedTensor, Remark
from gluonlite.layouts.named.base import DistributedLayout, Layout, SharedLayout, placement, view
from gluonlite.layouts.named.blocked import (
    AutoLayout,
    BlockedLayout,
    CoalescedLayout,
    DistributedLinearLayout,
    SliceLayout,
    is_resolved,
)
from gluonlite.layouts.named.inference import (
    bitcast_layout,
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
from gluonlite.layouts.named.mma import AMDMFMALayout, AMDWMMALayout, DotOperandLayout, NVMMADistributedLayout
from gluonlite.layouts.named.parsing import parse_layout
from gluonlite.layouts.named.shared import (
    MBarrierLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
)
from gluonlite.layouts.named.tensor_memory import CellLayout, TensorMemoryLayout, TensorMemoryScalesLayout
from gluonlite.layouts.plans.access import SharedAccess, plan_shared_access
from gluonlite.layouts.plans.conversion import Conversion, ConversionCost, Round, conversion_cost, plan_conversion
from gluonlite.layouts.plans.registers import check_distributed, describe_difference, registers, same_distribution
from gluonlite.layouts.plans.shuffles import Exchange, Shuffle, Swap

__all__ = [
    "AMDMFMALayout",
    "AMDWMMALayout",
    "AddedConversion",
    "AutoLayout",
    "BankReport",
    "BlockedLayout",
    "CellLayout",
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
    "LayoutReport",
    "LinearLayout",
    "MBarrierLayout",
    "NVMMADistributedLayout",
    "NVMMASharedLayout",
    "NamedTensor",
    "Packing",
    "PaddedSharedLayout",
    "Placement",
    "ProductLayouts",
    "Remark",
    "Round",
    "SharedAccess",
    "SharedLayout",
    "SharedLinearLayout",
    "Shuffle",
    "SliceLayout",
    "Swap",
    "SwizzledSharedLayout",
    "Tcgen05Layouts",
    "TensorMemoryLayout",
    "TensorMemoryScalesLayout",
    "View",
    "bank_conflicts",
    "bank_report",
    "best_shared_layout",
    "bitcast_layout",
    "broadcast_layout",
    "check_distributed",
    "coalesced_layout",
    "conflict_view",
    "conversion_cost",
    "describe_difference",
    "expand_dims_layout",
    "global_access",
    "holders",
    "is_resolved",
    "join_layout",
    "packing_for",
    "parse_layout",
    "permute_layout",
    "placement",
    "plan_conversion",
    "plan_shared_access",
    "product_layouts",
    "reduce_layout",
    "registers",
    "replication",
    "reshape_layout",
    "same_distribution",
    "scan_layout",
    "split_layout",
    "tcgen05_layouts",
    "tensor_memory_registers",
    "to_linear_layout",
    "view",
]
