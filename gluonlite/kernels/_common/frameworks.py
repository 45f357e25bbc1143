"""Decides whether torch must see a call, or whether the call may go straight to its kernels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any


@functools.cache
def _parts_of(torch: Any) -> tuple[Any, ...]:
    """Looking these up in torch's modules on every call would cost as much as all the rest of `needs_torch`."""
    core = torch._C
    states = core._len_torch_dispatch_stack, core._are_functorch_transforms_active, core._is_any_autocast_enabled
    return torch.Tensor, torch.nn.Parameter, torch.is_grad_enabled, torch.autograd.forward_ad, *states


def needs_torch(arguments: Sequence[Any], follows_autocast: bool = False) -> bool:
    """Says whether torch is tracing the call, or following any of the `arguments` to differentiate or transform them.

    Tensors may be inside tuples and lists. This runs on every call, and so must take well under a microsecond.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    if torch.compiler.is_dynamo_compiling():
        return True
    tensor, parameter, is_grad_enabled, forward_ad, count_modes, is_transforming, is_casting = _parts_of(torch)
    records_gradients = is_grad_enabled()
    for argument in arguments:
        if argument is None:
            continue
        if (kind := type(argument)) is tensor or kind is parameter:
            if records_gradients and argument.requires_grad:
                return True
        elif issubclass(kind, tensor) or (issubclass(kind, (tuple, list)) and needs_torch(argument)):
            return True
    # `torch.export` and `make_fx` trace by means of dispatch modes.
    is_watched = count_modes() > 0 or forward_ad._current_level >= 0 or is_transforming()
    return is_watched or (follows_autocast and is_casting())


def is_tensor(array: Any) -> bool:
    """Says whether an array is torch's. Only then can a result that is made like it have a gradient."""
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))
