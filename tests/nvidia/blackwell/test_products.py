"""Single products of every kind give exact results."""

import pytest

from tests.nvidia.blackwell.products import Case

QUICK = [
    Case(),
    Case("bf16 bf16", (64, 64, 32), "mn", block=(64, 32)),
    Case("e4m3 e5m2", (256, 32, 64), "tn", num_warps=8),
    Case("e2m1 e2m1", (128, 32, 128), scale_block=16),
    Case("e2m1 e4m3", (128, 16, 128), "tk", scale_block=32),
    Case("e4m3 e2m1", (256, 64, 64), scale_block=32, pair=True),
]
MORE = [
    Case(shape=(128, 48, 16), accumulator="fp16"),
    Case(shape=(128, 512, 16), block=(128, 512)),
    Case(shape=(256, 64, 64), block=(128, 32), swizzle=32),
    Case(shape=(128, 32, 32), block=(64, 32), majors="tk"),
    Case(shape=(256, 64, 32), block=(64, 32), majors="mk"),
    Case("tf32 tf32", (128, 8, 16)),
    Case("tf32 tf32", (64, 24, 32), "tk"),
    Case("s8 u8", (128, 32, 64), "mn", accumulator="int32"),
    Case("e4m3 e4m3", (256, 128, 256), block=(128, 64), scale_block=32),
    Case("e5m2 e4m3", (128, 256, 32), "kn", scale_block=32),
    Case("e2m1 e2m1", (128, 128, 64), scale_block=32),
    Case("e2m1 e2m1", (128, 64, 256), "tk", scale_block=32),
    Case("e2m1 e2m1", (128, 128, 64), "mn", scale_block=32),
    Case("e2m1 e2m1", (256, 128, 128), scale_block=16, pair=True),
    Case(shape=(128, 64, 32), pair=True),
    Case(shape=(256, 64, 32), block=(64, 64), pair=True),
    Case(shape=(512, 32, 32), majors="tn", pair=True),
    Case(shape=(256, 64, 16), pair=True, cluster=((0, 1),)),
    Case("e4m3 e4m3", (256, 64, 32), scale_block=32, cluster=((0, 1), (1, 0))),
]


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(case, marks=pytest.mark.long) for case in MORE)], ids=str)
def test_a_product_is_exact(device, case):
    case.check(device)
