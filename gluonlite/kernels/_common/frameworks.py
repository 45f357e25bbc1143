"""Decides whether torch must see a call, or whether the call may go straight to its kernels."""

from __future__ import annotations

import sys
from typing import Any


def needs_torch(*arguments: Any) -> bool:
    """Whether torch is tracing the call, or following any of the `arguments` to differentiate or transform them.

    This runs on every call, and so must take well under a microsecond.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_compiling():
        return True
    tensor_type, records_gradients = torch.Tensor, torch.is_grad_enabled()
    has_tensors = False
    for argument in arguments:
        if argument is not None and isinstance(argument, tensor_type):
            is_subclass = type(argument) is not tensor_type and type(argument) is not torch.nn.Parameter
            if is_subclass or (records_gradients and argument.requires_grad):
                return True
            has_tensors = True
    return has_tensors and (
        torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    )
