"""Names of Gluon that programs may import and annotate with, but not call.

A file that serves several chips imports the names of all of them, so each must exist whatever the target is.
"""

from __future__ import annotations

from typing import Any, NoReturn

from gluonlite._porting.modules import create, exports
from gluonlite.core.errors import UnsupportedError
from gluonlite.language.amd import cdna3
from gluonlite.language.nvidia import blackwell

_RUBIN = "add4 sub4 mul4 fma4"

_GFX1250 = """PartitionedSharedLayout get_scaled_upcast_fp4_scale_layout get_wmma_scale_layout load_shared_fp4_repacked
    make_partitioned_dot_layouts scaled_downcast scaled_upcast wmma wmma_scaled"""
_GFX1250_MODULES = {
    "async_copy": "commit_group global_to_shared mbarrier_arrive shared_to_global wait_group",
    "cluster": "arrive wait",
    "mbarrier": "MBarrierLayout arrive init wait",
    "tdm": """async_gather async_load async_load_fused async_scatter async_store async_wait make_tensor_descriptor
        prefetch tensor_descriptor tensor_descriptor_type update_tensor_descriptor""",
}


def _stand_in(name: str, needs: str, fix: str) -> Any:
    """Makes something that is refused when called. It is a class, so that it serves in annotations and `isinstance`."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"`{name}` is not supported", cause=f"it needs {needs}", fix=fix)

    return type(name, (), {"__new__": refuse, "__doc__": f"This is not supported: it needs {needs}."})


def _stand_ins(chip: str, names: str) -> dict[str, Any]:
    """Makes a stand-in for each of the names, between spaces, of a chip that is not among the targets."""
    needs = f"{chip}, and that target is not supported"
    return {name: _stand_in(name, needs, "use the instructions of a supported target") for name in names.split()}


def _add_chip(path: str, chip: str, members: dict[str, Any]) -> Any:
    """Makes a module for a chip that is not among the targets."""
    return create(path, f"These names are {chip}'s. Only those that a supported chip also has can be called.", members)


def install() -> None:
    """Makes the names importable."""
    _install_nvidia()
    _install_amd()


def _install_nvidia() -> None:
    _add_chip("language.nvidia.rubin", "Rubin", exports(blackwell) | _stand_ins("Rubin", _RUBIN))


def _install_amd() -> None:
    for chip in ("RDNA3", "RDNA4"):
        _add_chip(f"language.amd.{chip.lower()}", chip, _stand_ins(chip, "wmma"))
    buffers = {"buffer_load": cdna3.buffer_load, "buffer_store": cdna3.buffer_store}
    on_the_host = _stand_ins("gfx1250", "TensorDescriptor")
    on_the_host["TensorDescriptor"].from_tensor = on_the_host["TensorDescriptor"]
    for chip in ("gfx1250", "cdna5"):  # The second is the newer name of the first.
        _add_chip(f"amd.{chip}", "gfx1250", on_the_host)
        _add_chip(f"language.amd.{chip}", "gfx1250", buffers | _stand_ins("gfx1250", _GFX1250))
        for name, names in _GFX1250_MODULES.items():
            _add_chip(f"language.amd.{chip}.{name}", "gfx1250", _stand_ins("gfx1250", names))
