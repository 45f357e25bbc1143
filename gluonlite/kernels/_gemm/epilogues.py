"""Finds out what a user's epilogue does before it runs, by compiling it alone on a small tile."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.finish import Finish, call_epilogue
from gluonlite.kernels._common.indices import indices

_SIZE = 64


@gluon.jit
def _read_only(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return [_read_only(item) for item in argument]
    if isinstance(argument, gl.tensor) and isinstance(argument.dtype, gl.pointer_type):
        return argument.to(gl.pointer_type(argument.dtype.element_ty, const=True))
    return argument


@gluon.jit
def _probe(finish: Any, layout: gl.constexpr, READ_ONLY: gl.constexpr) -> None:
    if READ_ONLY:
        finish = Finish(None, None, None, finish.epilogue, _read_only(finish.arguments), *finish[-2:])
    x = gl.zeros([_SIZE, _SIZE], gl.float32, layout)
    result = call_epilogue(x, finish, gl.program_id(0), *indices(x.shape, layout))
    gl.static_assert(result.shape == [_SIZE, _SIZE // finish.narrowing])


def _compiles(finish: Finish, target: Any, read_only: bool = False) -> bool:
    """Says whether the probe compiles. No cache of kernels remembers a failure, so the answer is kept here."""
    finish = finish._replace(arguments=_stand_in(finish.arguments))
    try:
        hash(finish)
    except TypeError:
        return _try_probe.__wrapped__(finish, target, read_only)
    return _try_probe(finish, target, read_only)


@functools.lru_cache(maxsize=256)
def _try_probe(finish: Finish, target: Any, read_only: bool) -> bool:
    layout = gl.BlockedLayout([1, 8], [target.warp_size // 8, 8], [4, 1], [1, 0])
    try:
        _probe.warmup(finish, layout, read_only, target=target.name)
    except (gluon.CompilationError, gluon.LayoutError):
        return False
    return True


def _stand_in(argument: Any) -> Any:
    """Keeps of an argument only what compiling depends on. With a dtype for each array, nothing is assembled."""
    if type(argument) is float or (type(argument) is int and argument != 1):
        return type(argument)(2)
    if isinstance(argument, tuple | list):
        items = list(map(_stand_in, argument))
        return argument._make(items) if hasattr(argument, "_make") else tuple(items)
    return argument.dtype if isinstance(argument, gluon.ArrayView) else argument


def finish_with(epilogue: Any, arguments: Sequence[Any], target: Any) -> Finish:
    """The `Finish` that runs an epilogue. Any mistake in that is left for the real kernel to report."""
    if epilogue is None:
        return Finish()
    if not isinstance(epilogue, gluon.GluonJITFunction):
        raise gluon.LaunchError(f"`epilogue` is {epilogue!r}", fix="pass a function under `@gluon.jit`")
    unfilled = list(inspect.signature(epilogue.fn).parameters.values())[3 + len(arguments) :]
    batch_keyword = next((one.name for one in unfilled if one.name == "batch" and one.default is one.empty), None)
    whole = Finish(epilogue=epilogue, arguments=tuple(arguments), batch_keyword=batch_keyword)
    half = whole._replace(narrowing=gl.constexpr(2))
    return half if _compiles(half, target) else whole


def writes_to_arguments(finish: Finish, target: Any) -> bool:
    """Whether the epilogue may store through one of its arguments."""
    return not _compiles(finish, target, read_only=True)
