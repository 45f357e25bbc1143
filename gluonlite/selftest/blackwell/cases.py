"""The forms in which Blackwell's kernels are tried, and the kernel that a seed gives."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from gluonlite.selftest.blackwell import others, products, tensor_memory
from gluonlite.selftest.kernel import PROGRAMS, RandomKernel, Statement

SEEDS_PER_CASE = 4
"""On Blackwell, one seed in this many gives one of these kernels."""
_MORE_THAN_FIT = 600
"""A multiprocessor holds at most two CTAs of 32 warps, so some of this many must wait, and can be cancelled."""


class BlackwellCase(NamedTuple):
    """Describes one call of a kernel."""

    function: Any
    needs: str
    arrays: str
    """These are the dtypes of its arrays, between spaces. The last is its output."""
    size: int
    """Each program has this many elements of each array."""
    constants: str = ""
    num_warps: int = 4
    num_ctas: int = 1
    programs: int = PROGRAMS


def _round_trips() -> Iterator[BlackwellCase]:
    def trip(dtype: str, rows: int, stride: int, ways: list[str], warps: int = 4) -> BlackwellCase:
        constants = f"[{rows}, 64], {stride}, {ways}"
        return BlackwellCase(tensor_memory.round_trip, "tcgen05", f"{dtype} {dtype}", rows * 64, constants, warps)

    for way in ("16x64b", "16x128b", "16x256b"):
        yield trip("int32", 128, 1, [way, "32x32b"])
        yield trip("int32", 128, 1, ["32x32b", way], warps=8)
    yield trip("int32", 64, 1, ["32x32b", "16x256b"])  # A block of 64 rows makes the first of these 16x32bx2.
    yield trip("int32", 64, 1, ["16x128b", "32x32b"])
    yield trip("int16", 128, 1, ["32x32b", "16x256b"])
    yield trip("int16", 128, 2, ["16x128b", "32x32b"])
    for swizzle in (32, 64, 128):
        yield BlackwellCase(tensor_memory.copy, "tcgen05", "int32 int32", 128 * 64, f"[128, 64], {swizzle}")


def _products() -> Iterator[BlackwellCase]:
    def product(shape: list[int], dtype: str, form: str = "", out: str = "float32", ctas: int = 1) -> BlackwellCase:
        needs, constants = "tcgen05.i8" if dtype == "int8" else "tcgen05", f"{shape}, gl.{dtype}, {form!r}"
        return BlackwellCase(products.product, needs, f"int8 int8 {out}", 256 * 128, constants, num_ctas=ctas)

    for dtype in ("float16", "bfloat16", "float32", "float8e4nv", "float8e5"):
        yield product([128, 64, 64], dtype)
    yield product([128, 64, 128], "int8", out="int32")
    yield product([128, 32, 16], "float16", out="float16")
    yield product([64, 256, 32], "bfloat16")
    for dtype in ("float16", "float8e4nv"):
        yield product([128, 128, 64], dtype, "transposed")
        yield product([128, 64, 64], dtype, "a in tensor memory")
    yield product([256, 128, 64], "bfloat16", ctas=2)
    yield product([128, 128, 64], "float16", "transposed", ctas=2)


def _scaled_products() -> Iterator[BlackwellCase]:
    kinds = [(["e4m3", "e5m2"], 32), (["e2m1", "e2m1"], 32), (["e2m1", "e2m1"], 16)]
    for (formats, group), copied in itertools.product(kinds, (False, True)):
        constants = f"{formats}, {group}, {copied}"
        yield BlackwellCase(products.scaled_product, "tcgen05", "int8 int8 int32 float32", 128 * 256, constants)


def _others() -> Iterator[BlackwellCase]:
    for swizzle, scatters in [(128, False), (0, False), (128, True), (64, True), (32, True)]:
        needs = "tma.scatter" if scatters else "tma.gather"
        yield BlackwellCase(others.gather, needs, "int16 int32 int16", 32 * 128, f"{swizzle}, {scatters}")
    for ctas in (1, 2):
        yield BlackwellCase(others.take_over, "clc", "int32", 1, "", 32, ctas, _MORE_THAN_FIT // ctas)
    forms = [("float32", name) for name in ("add2", "sub2", "mul2", "fma2")]
    for dtype, name in [*forms, ("float16", "fma2"), ("float16", "min2"), ("bfloat16", "mul2"), ("bfloat16", "max2")]:
        yield BlackwellCase(others.packed, "f32x2", f"{dtype} {dtype} {dtype}", 1024, repr(name))


def cases_for(features: frozenset[str]) -> list[BlackwellCase]:
    """Return the cases that a target with these features can run. The families take turns, so a short run meets all."""
    turns = itertools.zip_longest(_round_trips(), _products(), _scaled_products(), _others())
    return [case for turn in turns for case in turn if case and case.needs in features]


def kernel_for(case: BlackwellCase, seed: int) -> RandomKernel:
    """Return the kernel that calls the case's function, on arrays that the seed fills."""
    *inputs, output = case.arrays.split()
    arrays = [*(f"in{number}_{dtype}" for number, dtype in enumerate(inputs)), f"out{len(inputs)}_{output}"]
    ours = "".join(f"{array} + gl.program_id(0) * {case.size}, " for array in arrays) + case.constants
    numpy = "".join(f"{array}[program_id * {case.size}:], " for array in arrays) + case.constants
    name = case.function.__name__
    call = Statement(f"{name}({ours.rstrip(', ')})", f"blackwell.{name}({numpy})", has_effect=True)
    quoted = inspect.getsource(sys.modules[case.function.__module__])
    return RandomKernel(seed, (call,), (), case.size, case.num_warps, {}, quoted, case.num_ctas, case.programs)
