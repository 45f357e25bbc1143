"""A product by `mma_v2`, and then ops that move its elements between warps."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.ampere import mma_v2


@gluon.jit
def kernel(x, out):
    line: gl.constexpr = gl.DistributedLinearLayout(
        [[1], [256], [512]], [[2], [4], [8], [16], [32]], [[64], [128]], [], [1024]
    )
    mma: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
    offsets = gl.arange(0, 1024, line)
    tile = gl.load(x + offsets).reshape(32, 32)
    padded = gl.allocate_shared_memory(
        gl.float16, [32, 32], gl.PaddedSharedLayout.with_identity_for([[32, 8]], [32, 32], [1, 0]), tile
    )
    right = gl.convert_layout(tile.permute(1, 0), gl.DotOperandLayout(1, mma, 2))
    product = mma_v2(padded.load(gl.DotOperandLayout(0, mma, 2)), right, gl.zeros([32, 32], gl.float32, mma))
    even, odd = gl.split(gl.convert_layout(product.reshape(1024), line).to(gl.int32).reshape(512, 2))
    swapped = gl.convert_layout(gl.join(odd, even).reshape(1024), line)
    backwards = gl.gather(swapped, 1023 - offsets, 0)
    counts = gl.histogram(backwards & 7, 1024, layout=line)
    gl.store(out + offsets, gl.where(offsets < 8, counts, backwards))


def run():
    x, out = np.random.default_rng(0).integers(-2, 3, (32, 32)).astype(np.float16), np.zeros(1024, np.int32)
    kernel[(1,)](x, out)
    expected = (x @ x.T).astype(np.int32).reshape(512, 2)[::-1].ravel()
    return out, np.concatenate([np.bincount(expected & 7, minlength=8), expected[8:]])
