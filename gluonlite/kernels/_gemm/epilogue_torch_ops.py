"""Lets torch trace a `matmul` that has an epilogue.

An op can take only tensors, numbers and strings. So the epilogue is registered here under a name while torch traces
the call, along with the pattern of its arguments, and the op gets that name and the arguments' tensors and numbers.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.types import Number

import gluonlite as gluon
from gluonlite.kernels._common.torch_ops import is_traced
from gluonlite.kernels._gemm.epilogues import finish_with, writes_to_arguments
from gluonlite.kernels._gemm.matmul import launch_matmul
from gluonlite.kernels._gemm.torch_ops import no_gradient, product_like


class _Registered(NamedTuple):
    function: Any
    pattern: Any
    narrowing: int


_registered: dict[str, _Registered] = {}

# While it traces, torch 2.11 can hand over a plain function but not a jit function, so that is made again.
_jit_again = functools.cache(gluon.jit)


def _is_number(argument: Any) -> bool:
    return isinstance(argument, int | float | torch.SymInt | torch.SymFloat) and not isinstance(argument, bool)


def _taken_apart(argument: Any, tensors: list[Tensor], numbers: list[Any]) -> Any:
    """The pattern of an argument, as a (kind, detail) pair. Its tensors and numbers go on the two lists."""
    if isinstance(argument, tuple | list):
        return type(argument), tuple([_taken_apart(item, tensors, numbers) for item in argument])
    if isinstance(argument, Tensor):
        tensors.append(argument)
        return "tensor", argument.dtype
    if _is_number(argument):
        numbers.append(argument)
        return "number", 2.0 if isinstance(argument, float | torch.SymFloat) else 2
    if isinstance(argument, gluon.GluonJITFunction):
        return "function", argument.fn
    if isinstance(argument, gluon.language.constexpr):
        return "constexpr", argument.value
    return "constant", argument


def _put_together(pattern: Any, tensors: Iterator[Any] | None = None, numbers: Iterator[Any] | None = None) -> Any:
    """The inverse of `_taken_apart`. With no tensors and numbers, it gives stand-ins to compile with."""
    kind, detail = pattern
    if not isinstance(kind, str):
        return getattr(kind, "_make", tuple)([_put_together(item, tensors, numbers) for item in detail])
    if kind in ("function", "constexpr"):
        return _jit_again(detail) if kind == "function" else gluon.language.constexpr(detail)
    source = {"tensor": tensors, "number": numbers}.get(kind)
    return detail if source is None else next(source)


@torch.compiler.assume_constant_result
def _register(function_pattern: Any, pattern: Any, target_name: str | None) -> tuple[str, bool]:
    """The name under which the ops find this epilogue, and whether it writes to its arguments."""
    function, target = _put_together(function_pattern), gluon.device_info(target=target_name).target
    finish = finish_with(function, _put_together(pattern), target)
    entry = _Registered(function, pattern, int(finish.narrowing))
    # torch caches compiled graphs by their text, so the name must show all that the result's shape depends on.
    new_name = f"{function.__name__}/{entry.narrowing}/{len(_registered)}"
    name = next((name for name, known in _registered.items() if known == entry), new_name)
    _registered[name] = entry
    return name, writes_to_arguments(finish, target)


def _find(name: str) -> _Registered:
    if name not in _registered:
        fix = "trace the model again in this process: an exported program does not hold its epilogues"
        raise gluon.Error(f"the epilogue {name} is unknown", fix=fix)
    return _registered[name]


def _launch(
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    fast_accum: bool,
    target: str | None,
    tune: bool,
    name: str,
    tensors: list[Tensor],
    numbers: Sequence[Number],
) -> Tensor:
    function, pattern, _ = _find(name)
    arguments = _put_together(pattern, iter(tensors), iter(numbers))
    return launch_matmul(a, b, None, out_dtype, scale_a, scale_b, fast_accum, function, arguments, target, tune)


def _result_like(a: Tensor, b: Tensor, out_dtype: torch.dtype | None, *rest: Any) -> Tensor:
    whole = product_like(a, b, out_dtype)
    return whole.new_empty(*whole.shape[:-1], whole.shape[-1] // _find(rest[-3]).narrowing)


_reading = torch.library.custom_op("gluonlite::matmul_with_epilogue", _launch, mutates_args=())
_writing = torch.library.custom_op("gluonlite::matmul_with_writing_epilogue", _launch, mutates_args=["tensors"])
_reading.register_fake(_result_like)
_writing.register_fake(_result_like)


@torch.library.custom_op("gluonlite::refuse_gradient", mutates_args=())
def _refuse(gradient: Tensor, like: Tensor) -> Tensor:
    """Raises its error when it runs, and not when torch merely traces a backward pass that may never be wanted."""
    raise no_gradient("a matmul with an epilogue")


_refuse.register_fake(lambda gradient, like: torch.empty_like(like))


class _WithoutGradient(torch.autograd.Function):
    """Makes a result depend on the inputs that it came from, so that a backward pass through it is refused."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *[_refuse(gradient, x) for x in ctx.saved_tensors]


def matmul_with_epilogue(inputs: tuple[Any, ...], function: Any, arguments: Sequence[Any]) -> Tensor:
    """`inputs` are those of the op `gluonlite::matmul`."""
    tensors: list[Tensor] = []
    numbers: list[Any] = []
    pattern = _taken_apart(tuple(arguments), tensors, numbers)
    with torch.no_grad():
        if is_traced([*inputs, *tensors]):
            name, writes = _register(_taken_apart(function, [], []), pattern, inputs[6])
            result = (_writing if writes else _reading)(*inputs, name, tensors, numbers)
        else:
            everything: Any = *inputs[:2], None, *inputs[2:6], function, arguments, *inputs[6:]
            result = launch_matmul(*everything)
    is_dual = torch.autograd.forward_ad._current_level >= 0
    followed = [x for x in (*inputs, *tensors) if isinstance(x, Tensor) and (x.requires_grad or is_dual)]
    return _WithoutGradient.apply(result, *followed) if followed else result
