"""Compiles a kernel: makes its parameters, inlines every call, and puts each failure at the author's line."""

from __future__ import annotations

import inspect
import itertools
import traceback
from collections.abc import Mapping
from contextvars import copy_context
from typing import Any

from gluonlite import ir
from gluonlite import language as gl
from gluonlite.core import signature
from gluonlite.core.dtypes import dtype, int32, int64
from gluonlite.core.errors import CompilationError, Error, refusal
from gluonlite.core.function import JitFunction, inliner
from gluonlite.core.location import Location
from gluonlite.core.target import Options, Target
from gluonlite.frontend.frame import Frame
from gluonlite.frontend.statements import run_function
from gluonlite.language._builtin import KernelBuilder, active_builder, builder, keeping_location
from gluonlite.language._constexpr import Unwrapping, returned, unwrap
from gluonlite.language.nvidia.hopper.tma import TensorMap, tensor_descriptor, tensor_descriptor_im2col

MAX_CALL_DEPTH = 64
"""Calls between jit functions may nest this deep."""


def build_kernel(
    function: JitFunction, arguments: Mapping[str, signature.Argument], target: Target, options: Options
) -> ir.Kernel:
    """Returns the tile IR of `function`, for these arguments.

    Any failure is a `CompilationError` at the kernel's line.
    """
    kernel = ir.Kernel(function.name, target, options, Location(function.file, function.tree.lineno))
    # The copy keeps the context variables that `_build` sets from outliving it.
    copy_context().run(_build, function, arguments, KernelBuilder(kernel))
    _check_scopes(kernel.body, set())
    return kernel


def _build(function: JitFunction, arguments: Mapping[str, signature.Argument], kernel_builder: KernelBuilder) -> None:
    active_builder.set(kernel_builder)
    inliner.set(_Calls().inline)
    try:
        parameters = {name: _parameter(name, argument) for name, argument in arguments.items()}
        if function.with_decorators:
            bound = inspect.BoundArguments(function.signature, parameters)
            function(*bound.args, **bound.kwargs)
        else:
            run_function(Frame(function, None, parameters))
    except RecursionError:
        raise refusal(_too_deep("Python's stack ran out"), _shortened(kernel_builder.location)) from None
    except Error as error:
        raise refusal(error, _origin(error, kernel_builder.location)) from None
    except Exception as error:
        summary = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
        cause = "Python raised it while evaluating this at compile time"
        location = _origin(error, kernel_builder.location)
        fix = "correct the expression, or the constexpr arguments that lead to it"
        raise CompilationError(summary, cause=cause, fix=fix, location=location) from error


def _parameter(name: str, argument: signature.Argument) -> Any:
    """Returns what the kernel sees of an argument, after adding the IR parameters that carry it."""

    def scalar(name: str, element: dtype, divisor: int = 1) -> gl.tensor:
        return gl.tensor(builder().kernel.add_parameter(name, element, divisor), element)

    if isinstance(argument, signature.Constant):
        return unwrap(argument.value)
    if isinstance(argument, signature.Scalar):
        return scalar(name, argument.type, argument.divisor)
    if isinstance(argument, signature.TupleArgument):
        labels = [f".{field}" for field in argument.fields or ()] or [f"[{i}]" for i in range(len(argument.items))]
        items = [_parameter(name + label, item) for label, item in zip(labels, argument.items)]
        if labels[-1:] == ["._constructor"]:  # The host's object names the function that makes the kernel's from it.
            return items[-1](*items[:-1])
        return gl.tuple(items, gl.tuple_type((), argument.fields))
    map_type = ir.DescriptorType(argument.element, argument.block_shape, argument.layout)
    tensor_map = TensorMap(builder().kernel.add_parameter(name, map_type), argument.element)
    shape = [scalar(f"{name}.shape[{dim}]", int32) for dim in range(argument.rank)]
    strides = [scalar(f"{name}.strides[{dim}]", int64) for dim in range(argument.rank)]
    return (tensor_descriptor_im2col if argument.im2col_rank else tensor_descriptor)(tensor_map, shape, strides)


class _Calls:
    """Inlines the calls of one kernel."""

    def __init__(self) -> None:
        self.depth = 0

    def inline(self, function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.depth == MAX_CALL_DEPTH:
            raise _too_deep(f"the call of `{function.name}` is inside {MAX_CALL_DEPTH} others")
        if function.with_decorators:
            return builder().changes.call(function.with_decorators, *args, **kwargs)
        arguments = function.signature.bind(*args, **kwargs).arguments
        for name, parameter in function.signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                arguments[name] = gl.tuple(arguments.get(name, ()))
            elif parameter.kind is parameter.VAR_KEYWORD:
                arguments.setdefault(name, {})
            elif name not in arguments:
                arguments[name] = builder().changes.from_the_host(parameter.default)
        self.depth += 1
        with keeping_location():
            result = run_function(Frame(function, builder().location, arguments))
        self.depth -= 1
        return returned(result)


def _check_scopes(block: ir.Block, visible: set[ir.Value]) -> None:
    """Refuses a value that is used outside the region that computes it, which a Python object can carry it out of."""
    own = set(block.arguments)
    visible |= own
    for op in block.ops:
        if not visible.issuperset(op.operands):
            raise CompilationError(
                "a value is used outside the run-time `if`, loop or function in which it was computed",
                cause="a closure or another Python object carried it out, and the compiler cannot follow those",
                fix="keep it in a variable, a tuple or an aggregate",
                location=op.location,
            )
        for region in op.regions:
            _check_scopes(region, visible)
        own.update(op.results)
        visible.update(op.results)
    visible -= own


def _too_deep(cause: str) -> CompilationError:
    fix = "end the recursion with a constexpr condition, since every call is inlined; or write a loop"
    return CompilationError("calls nest too deeply", cause=cause, fix=fix)


def _shortened(location: Location) -> Location:
    """Returns `location`, with each call that a recursion repeats shown once."""
    places = dict.fromkeys((call.file, call.line, call.column, call.end_column) for call in location.stack())
    shortened = None
    for place in reversed(places):
        shortened = Location(*place, shortened)
    return shortened or location


def _origin(error: Exception, location: Location) -> Location:
    """Returns the present line, and inside it those of the constexpr functions that `error` came through."""
    inside: list[tuple[str, int]] = []
    for (caller, _), (frame, line) in itertools.pairwise(traceback.walk_tb(error.__traceback__)):
        if frame.f_code is _Calls.inline.__code__:
            inside = []
        elif caller.f_code is Unwrapping.__call__.__code__ and "gluonlite.language" not in frame.f_globals["__name__"]:
            inside.append((frame.f_code.co_filename, line))
    for file, line in inside:
        location = Location(file, line, caller=location)
    return _shortened(location)
