"""The modules of RDNA and gfx1250. Their names import, and are refused when called."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from gluonlite.language._unsupported import for_later_chips
from gluonlite.language.amd.cdna3 import buffer_load, buffer_store

_GFX1250 = """PartitionedSharedLayout get_scaled_upcast_fp4_scale_layout get_wmma_scale_layout load_shared_fp4_repacked
    make_partitioned_dot_layouts scaled_downcast scaled_upcast wmma wmma_scaled"""
_GFX1250_MODULES = {
    "async_copy": "commit_group global_to_shared mbarrier_arrive shared_to_global wait_group",
    "cluster": "arrive wait",
    "mbarrier": "MBarrierLayout arrive init wait",
    "tdm": """async_gather async_load async_load_fused async_scatter async_store async_wait make_tensor_descriptor
        prefetch tensor_descriptor tensor_descriptor_type update_tensor_descriptor""",
}


def _module(path: str, chip: str, names: str, **others: Any) -> Any:
    module = ModuleType(f"{__package__}.{path}", f"Not supported: it needs {chip}.")
    members = for_later_chips(chip, names) | others
    vars(module).update(members, __all__=sorted(members))
    return sys.modules.setdefault(module.__name__, module)


def _gfx1250(name: str) -> Any:
    inner = {part: _module(f"{name}.{part}", "gfx1250", names) for part, names in _GFX1250_MODULES.items()}
    return _module(name, "gfx1250", _GFX1250, buffer_load=buffer_load, buffer_store=buffer_store, **inner)


gfx1250, cdna5 = _gfx1250("gfx1250"), _gfx1250("cdna5")
rdna3, rdna4 = _module("rdna3", "RDNA3", "wmma"), _module("rdna4", "RDNA4", "wmma")
