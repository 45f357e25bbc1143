"""What Ampere added: asynchronous copies, mbarriers and `mma.sync`. Later chips have them too."""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import dtype, float32
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, one_of
from gluonlite.language._cache_policies import FractionalEvictionPolicy
from gluonlite.language._cache_policies import NvidiaCachePolicy as CachePolicy
from gluonlite.language._tensor import apply, tensor, to_tensor
from gluonlite.language.nvidia.ampere import async_copy, mbarrier

__all__ = ["CachePolicy", "FractionalEvictionPolicy", "async_copy", "mbarrier", "mma_v2"]


def check_precision(precision: str | None, element: dtype, what: str) -> None:
    """Tensor cores read float32 as tf32, so they cannot honour another precision. Other types are read exactly."""
    choices = (None, "tf32") if element == float32 else (None, "tf32", "tf32x3", "ieee")
    one_of(precision and precision.lower(), choices, what)


@builtin
def mma_v2(a: Any, b: Any, acc: Any, input_precision: str | None = None) -> tensor:
    """Computes `acc + a @ b` on the tensor cores. float32 operands are read as tf32.

    `acc` is in an `NVMMADistributedLayout` of version 2, and `a` and `b` are in `DotOperandLayout`s of it.
    """
    a, b, acc = to_tensor(a), to_tensor(b), to_tensor(acc)
    check_precision(input_precision, a.dtype, "input_precision")
    return apply(ops.mma_v2, acc.dtype, a, b, acc, signed=[not x.dtype.is_int_unsigned() for x in (a, b)])
