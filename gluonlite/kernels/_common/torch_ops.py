"""What the torch ops of the matrix products and of attention share: their arguments, their dispatch and their `out`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

import gluonlite as gluon


def is_traced(inputs: Sequence[Any]) -> bool:
    """Says whether the call must be an op, because torch records it or some inputs have no memory of their own."""
    if torch.compiler.is_compiling():
        return True
    if torch.autograd.forward_ad._current_level >= 0:
        return False  # An `autograd.Function` refuses a tangent, where an op would drop it.
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        return True
    return any(isinstance(x, Tensor) and type(x) not in (Tensor, torch.nn.Parameter) for x in inputs)


def as_tensor(array: Any) -> Tensor:
    """Gives an array of any framework as a tensor, which is all that an op takes and that autograd can keep."""
    if isinstance(array, Tensor):
        return array
    view = gluon.array_view(array)
    is_on_gpu = gluon.device_info(view).is_gpu
    if is_on_gpu and hasattr(array, "__dlpack__"):
        return torch.from_dlpack(array)
    # torch cannot read NumPy's bfloat16 and fp8, so the copy is passed as bits.
    bits = gluon.to_host(view).view(f"int{8 * view.dtype.itemsize}")
    copy = torch.from_numpy(bits).view(getattr(torch, str(view.dtype.array_name)))
    # The CUDA array interface does not say which GPU it means.
    return copy.cuda(view.device.number if view.device.number >= 0 else None) if is_on_gpu else copy


def as_optional_tensor(array: Any) -> Tensor | None:
    """Does the same, but lets None pass."""
    return None if array is None else as_tensor(array)


def as_scale(scale: Any, like: Tensor) -> Tensor | None:
    """Does the same for a scale, which may also be a number."""
    if scale is None or isinstance(scale, Tensor):
        return scale
    if isinstance(scale, Real) and not isinstance(scale, float | int):
        scale = float(scale)
    is_number = isinstance(scale, float | int | torch.SymFloat | torch.SymInt)
    # While torch compiles, a NumPy scalar is an array with no dimensions.
    if is_number or (torch.compiler.is_dynamo_compiling() and getattr(scale, "ndim", None) == 0):
        return like.new_full((1,), scale, dtype=torch.float32)
    return as_tensor(scale)


def autocast(operands: Sequence[Any], dtype: torch.dtype | None = None) -> Sequence[Any]:
    """Casts tensors as autocast does for torch's own products. With a `dtype`, that replaces autocast's own type."""
    device_type = operands[0].device.type
    if device_type not in ("cuda", "cpu") or not torch.is_autocast_enabled(device_type):
        return operands
    dtype = dtype or torch.get_autocast_dtype(device_type)
    return [x if x is None or x.dtype == torch.float64 or not x.is_floating_point() else x.to(dtype) for x in operands]


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    """Gives `result`, or `out` after copying it there."""
    if out is None:
        return result
    if out.shape != result.shape or out.dtype != result.dtype:
        raise gluon.LaunchError(
            f"`out` must have shape {tuple(result.shape)} and type {result.dtype}",
            cause=f"it has shape {tuple(out.shape)} and type {out.dtype}",
            fix="leave it out, to get a new array",
        )
    if out.requires_grad and out.is_leaf and not result.requires_grad:
        out.detach().copy_(result)  # This sets a parameter, and no gradient is lost.
        return out
    return out.copy_(result)
