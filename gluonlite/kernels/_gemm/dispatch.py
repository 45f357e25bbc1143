"""Hands a checked product to the kernel for its target."""

from __future__ import annotations

import importlib
from typing import Any

import gluonlite as gluon
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import batched, overlap, transposed, with_aligned_rows
from gluonlite.kernels._common.strided import sum_into
from gluonlite.kernels._gemm import int4_format, portable
from gluonlite.kernels._gemm.product import Product

_FAMILIES = {"sm_90a": "hopper.launch", "gfx942": "cdna", "gfx950": "cdna"}
_FAMILIES |= dict.fromkeys(["sm_80", "sm_86", "sm_89", "sm_100a", "sm_103a", "sm_120a"], "ampere")


def _family(target: Any) -> Any:
    """The module that multiplies on a target. It is imported only when it is needed."""
    if target.name not in _FAMILIES:
        fix = f"use one of {', '.join(_FAMILIES)}"
        raise gluon.UnsupportedError(f"the library has no matrix product for {target.name}", fix=fix)
    return importlib.import_module(f"gluonlite.kernels._gemm.{_FAMILIES[target.name]}")


def _inputs(product: Product) -> list[gluon.ArrayView]:
    """The arrays that the kernel reads while it writes, apart from those that an epilogue is given."""
    vectors = [vector[0] for vector in product.finish[:3] if isinstance(vector, tuple)]
    return [
        product.a,
        *(product.packed[:2] if product.packed else [product.b]),
        *(product.block_scales or ()),
        *vectors,
    ]


def _with_unpacked_weight(product: Product, target: Any) -> Product:
    assert product.packed is not None
    weight = with_aligned_rows(product.b.shape[:0:-1], product.a.dtype, product.a)
    int4_format.unpack(product.packed, weight, target)
    return product._replace(b=batched(transposed(weight)), packed=None)


def carry_out(product: Product, device: Any, tune: bool = False) -> None:
    """Launches the kernels of a product. Unlike those kernels, this takes empty extents and an `out` that overlaps."""
    out, target = product.out, device.target
    if 0 in out.shape:
        return
    if 0 in product.a.shape or 0 in product.b.shape:
        sum_into(out, out, 0, product.finish, target)
    elif any(overlap(out, view) for view in _inputs(product)):
        apart = with_aligned_rows(out.shape, out.dtype, out)
        _multiply(product._replace(out=apart), device, tune)
        sum_into(out, apart, 1, Finish(), target)
    else:
        _multiply(product, device, tune)


def _multiply(product: Product, device: Any, tune: bool) -> None:
    target, family = device.target, _family(device.target)
    if target.name == "sm_90a":
        from gluonlite.kernels._gemm.hopper.tuning import tuned_choice

        family.multiply(product, device, tuned_choice(product, device) if tune else None)
    elif product.packed:
        family.multiply(_with_unpacked_weight(product, target), device)
    elif product.block_scales or product.ends is not None or product.depths is not None:
        portable.multiply(product, device)
    else:
        family.multiply(product, device)
