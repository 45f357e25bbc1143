"""The kernel that the stored KERNEL.json files describe. It has a parameter of every sort."""

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def every_sort(out, tiles, count, wide, scale, half, flag, BLOCK: gl.constexpr):
    staged = gl.allocate_shared_memory(gl.float32, [BLOCK], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    layout: gl.constexpr = gl.BlockedLayout([1], [gl.target_info.current_target().warp_size], [2], [0])
    staged.store(gl.full([BLOCK], scale * half + count + wide, gl.float32, layout))
    gl.store(out + gl.arange(0, BLOCK, layout), staged.load(layout), mask=flag)
