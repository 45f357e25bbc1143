"""What kernels are written with: `from gluonlite import language as gl`. See docs/language.md."""

# isort: skip_file
from gluonlite.core.dtypes import (
    base_type, bfloat16, dtype, float8e4b8, float8e4b15, float8e4nv, float8e5, float8e5b16, float16, float32, float64,
    int1, int8, int16, int32, int64, pointer_type, uint8, uint16, uint32, uint64, void,
)  # fmt: skip
from gluonlite.core.function import base_value
from gluonlite.language import amd, extra, math, nvidia, target_info
from gluonlite.language._aggregate import aggregate_replace
from gluonlite.language._arithmetic import PropagateNan, add, clamp, maximum, minimum, mul, sub, where
from gluonlite.language._assembly import inline_asm, inline_asm_elementwise
from gluonlite.language._atomics import (
    atomic_add, atomic_and, atomic_cas, atomic_load, atomic_max, atomic_min, atomic_or, atomic_poll, atomic_store,
    atomic_xchg, atomic_xor,
)  # fmt: skip
from gluonlite.language._bits import bitcast
from gluonlite.language._block_pointer import advance, make_block_ptr
from gluonlite.language._cache_policies import CachePolicy
from gluonlite.language._combine import associative_scan, gather, histogram, map_elementwise, reduce
from gluonlite.language._constexpr import constexpr, constexpr_function, constexpr_type, tuple, tuple_type
from gluonlite.language._debug import breakpoint, device_assert, device_print, static_assert, static_print
from gluonlite.language._descriptors import (
    load_tensor_descriptor, make_tensor_descriptor, store_tensor_descriptor, tensor_descriptor, tensor_descriptor_type,
)  # fmt: skip
from gluonlite.language._dot import dot, dot_fma, dot_scaled
from gluonlite.language._hints import assume, expect_zero, max_constancy, max_contiguous, multiple_of
from gluonlite.language._layout_queries import bank_conflicts
from gluonlite.language._loops import range, static_range
from gluonlite.language._memory import load, store
from gluonlite.language._partitions import warp_specialize
from gluonlite.language._program import barrier, num_ctas, num_programs, num_warps, program_id
from gluonlite.language._random import (
    pair_uniform_to_normal, philox, philox_impl, rand, rand4x, randint, randint4x, randn, randn4x,
    uint_to_uniform_float,
)  # fmt: skip
from gluonlite.language._reductions import argmax, argmin, cumprod, cumsum, max, min, reduce_or, sum, xor_sum
from gluonlite.language._scope import scope
from gluonlite.language._shapes import (
    arange, broadcast, broadcast_to, convert_layout, expand_dims, full, full_like, join, permute, ravel, reshape,
    set_auto_layout, split, subtile, trans, zeros, zeros_like,
)  # fmt: skip
from gluonlite.language._write_masks import only_where
from gluonlite.language._shared import allocate_shared_memory, shared_memory_descriptor
from gluonlite.language._library import cat, cdiv, fp4_to_fp, interleave, sigmoid, softmax, swizzle2d
from gluonlite.language._sorting import bitonic_merge, flip, sort, topk
from gluonlite.language._tensor import cast, tensor, to_tensor
from gluonlite.language._types import (
    TRITON_MAX_TENSOR_NUMEL, block_type, const, distributed_type, shared_memory_descriptor_type,
)  # fmt: skip
from gluonlite.language.math import (
    abs, ceil, cos, div_rn, erf, exp, exp2, fdiv, floor, fma, log, log2, rsqrt, sin, sqrt, sqrt_rn, umulhi,
)  # fmt: skip
from gluonlite.layouts import (
    AutoLayout, BlockedLayout, CoalescedLayout, DistributedLinearLayout, DotOperandLayout, NVMMADistributedLayout,
    NVMMASharedLayout, PaddedSharedLayout, SharedLinearLayout, SliceLayout, SwizzledSharedLayout, to_linear_layout,
)  # fmt: skip

thread_barrier = barrier

__all__ = [
    "TRITON_MAX_TENSOR_NUMEL", "AutoLayout", "BlockedLayout", "CachePolicy", "CoalescedLayout",
    "DistributedLinearLayout", "DotOperandLayout", "NVMMADistributedLayout", "NVMMASharedLayout", "PaddedSharedLayout",
    "PropagateNan", "SharedLinearLayout", "SliceLayout", "SwizzledSharedLayout", "abs", "add", "advance",
    "aggregate_replace", "allocate_shared_memory", "amd", "arange", "argmax", "argmin", "associative_scan", "assume",
    "atomic_add", "atomic_and", "atomic_cas", "atomic_load", "atomic_max", "atomic_min", "atomic_or", "atomic_poll",
    "atomic_store", "atomic_xchg", "atomic_xor", "bank_conflicts", "barrier", "base_type", "base_value", "bfloat16",
    "bitcast", "bitonic_merge", "block_type", "breakpoint", "broadcast", "broadcast_to", "cast", "cat", "cdiv", "ceil",
    "clamp", "const", "constexpr", "constexpr_function", "constexpr_type", "convert_layout", "cos", "cumprod", "cumsum",
    "device_assert", "device_print", "distributed_type", "div_rn", "dot", "dot_fma", "dot_scaled", "dtype", "erf",
    "exp", "exp2", "expand_dims", "expect_zero", "extra", "fdiv", "flip", "float8e4b8", "float8e4b15", "float8e4nv",
    "float8e5", "float8e5b16", "float16", "float32", "float64", "floor", "fma", "fp4_to_fp", "full", "full_like",
    "gather", "histogram", "inline_asm", "inline_asm_elementwise", "int1", "int8", "int16", "int32", "int64",
    "interleave", "join", "load", "load_tensor_descriptor", "log", "log2", "make_block_ptr", "make_tensor_descriptor",
    "map_elementwise", "math", "max", "max_constancy", "max_contiguous", "maximum", "min", "minimum", "mul",
    "multiple_of", "num_ctas", "num_programs", "num_warps", "nvidia", "only_where", "pair_uniform_to_normal", "permute",
    "philox", "philox_impl", "pointer_type", "program_id", "rand", "rand4x", "randint", "randint4x", "randn", "randn4x",
    "range", "ravel", "reduce", "reduce_or", "reshape", "rsqrt", "scope", "set_auto_layout", "shared_memory_descriptor",
    "shared_memory_descriptor_type", "sigmoid", "sin", "softmax", "sort", "split", "sqrt", "sqrt_rn", "static_assert",
    "static_print", "static_range", "store", "store_tensor_descriptor", "sub", "subtile", "sum", "swizzle2d",
    "target_info", "tensor", "tensor_descriptor", "tensor_descriptor_type", "thread_barrier", "to_linear_layout",
    "to_tensor", "topk", "trans", "tuple", "tuple_type", "uint8", "uint16", "uint32", "uint64", "uint_to_uniform_float",
    "umulhi", "void", "warp_specialize", "where", "xor_sum", "zeros", "zeros_like",
]  # fmt: skip
