"""What the host passes to gfx1250 kernels. They are not supported, but programs import this beside the CDNA names."""

from __future__ import annotations

from typing import Any, NoReturn

from gluonlite.core.errors import UnsupportedError

__all__ = ["TensorDescriptor"]


class TensorDescriptor:
    """Not supported: it needs gfx1250."""

    def __new__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        cause = "it needs gfx1250, and that target is not supported"
        raise UnsupportedError("`TensorDescriptor` is not supported", cause=cause, fix="pass the array itself")

    from_tensor = classmethod(__new__)
