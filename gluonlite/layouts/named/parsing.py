"""Reads a layout from text. The text is data: nothing in it is ever run."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.errors import LayoutError
from gluonlite.layouts.named import blocked, mma, shared, tensor_memory
from gluonlite.layouts.named.base import Layout

_CONSTRUCTORS: dict[str, Callable[..., Layout]] = {
    constructor.__name__: constructor
    for constructor in (
        blocked.AutoLayout,
        blocked.BlockedLayout,
        blocked.CoalescedLayout,
        blocked.DistributedLinearLayout,
        blocked.SliceLayout,
        mma.AMDMFMALayout,
        mma.AMDWMMALayout,
        mma.DotOperandLayout,
        mma.NVMMADistributedLayout,
        shared.MBarrierLayout,
        shared.MBarrierLayout.multicta,
        shared.NVMMASharedLayout,
        shared.NVMMASharedLayout.get_default_for,
        shared.PaddedSharedLayout,
        shared.PaddedSharedLayout.with_identity_for,
        shared.SharedLinearLayout,
        shared.SwizzledSharedLayout,
        tensor_memory.TensorMemoryLayout,
        tensor_memory.TensorMemoryScalesLayout,
    )
}
DTYPES = {repr(number).removeprefix("gl."): number for number in dtypes.NUMBERS}
_FIX = "write one constructor call with literal arguments, such as BlockedLayout([1], [32], [4], [0])"


@functools.lru_cache(maxsize=4096)
def parse_layout(text: str) -> Layout:
    """Returns the layout that `text` spells: a `repr`, or a call as a kernel would write it, with literal arguments.

    >>> parse_layout("gl.NVMMASharedLayout.get_default_for([64, 32], gl.float16)").swizzle_byte_width
    64
    """
    try:
        layout = _value(ast.parse(text.strip(), mode="eval").body)
    except LayoutError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise LayoutError("the text is not a layout", cause=str(error), fix=_FIX) from None
    if not isinstance(layout, Layout):
        raise LayoutError("the text is not a layout", cause=f"it spells a {type(layout).__name__}", fix=_FIX)
    return layout


def _last_name(node: ast.expr) -> str:
    """Returns `c` of `a.b.c`, or nothing if the node is not a dotted name."""
    if isinstance(node, ast.Attribute):
        return node.attr if _last_name(node.value) else ""
    return node.id if isinstance(node, ast.Name) else ""


def _value(node: ast.expr) -> Any:
    if _last_name(node) in DTYPES:
        return DTYPES[_last_name(node)]
    if not isinstance(node, ast.Call):
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise ValueError(f"`{ast.unparse(node)}` is not a literal") from None
    name = _last_name(node.func)
    if name not in _CONSTRUCTORS:
        known = ", ".join(name for name in _CONSTRUCTORS if name.endswith("Layout"))
        raise LayoutError(f"there is no layout `{ast.unparse(node.func)}`", fix=f"use one of {known}")
    positional = [_value(argument) for argument in node.args]
    named = {keyword.arg or "**": _value(keyword.value) for keyword in node.keywords}
    signature = inspect.signature(_CONSTRUCTORS[name])
    try:
        signature.bind(*positional, **named)
    except TypeError as error:
        raise LayoutError(
            f"wrong arguments for {name}", cause=str(error), fix=f"it takes {', '.join(signature.parameters)}"
        ) from None
    return _CONSTRUCTORS[name](*positional, **named)
