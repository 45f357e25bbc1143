# %% [markdown]
# # 3. Linear layouts, and what a conversion costs
#
# There are many named layouts, but underneath there is one kind. Write a thread's register, lane and warp numbers in
# binary. **Each bit has a *basis*, a coordinate in the tile, and a register holds the XOR of the bases of the bits that
# are set.** That is a *linear layout*.

# %%
import numpy as np
from common import blank, check, must_fail, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts

SHAPE = [16, 8]
blocked = gl.BlockedLayout([1, 2], [8, 4], [2, 1], [1, 0])
show(layouts.view(blocked, SHAPE))
print(blocked.to_linear(SHAPE))

# %% [markdown]
# Lane 5 is 101 in binary, so it takes the first and third lane bases, (0, 2) and (1, 0). Its register 1 adds (0, 1).
# Find `T5:1` in the picture.

# %%
assert blocked.to_linear(SHAPE).apply(register=1, lane=5) == (1, 3)

# %% [markdown]
# You can write the bases yourself. A basis of zeros would mean that its bit changes nothing, so that two threads hold
# copies. Here are three layouts: the same bases as `blocked`, and two with a pair of bases swapped.

# %%
same = gl.DistributedLinearLayout(
    reg_bases=[[0, 1]],
    lane_bases=[[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]],
    warp_bases=[[8, 0]],
    block_bases=[],
    shape=SHAPE,
)
register_for_lane = gl.DistributedLinearLayout([[1, 0]], [[0, 2], [0, 4], [0, 1], [2, 0], [4, 0]], [[8, 0]], [], SHAPE)
lane_for_warp = gl.DistributedLinearLayout([[0, 1]], [[0, 2], [0, 4], [1, 0], [2, 0], [8, 0]], [[4, 0]], [], SHAPE)
show(layouts.view(register_for_lane, SHAPE))

# %% [markdown]
# ## Converting
#
# Two tiles can be added only if each thread holds the same elements of both. `gl.convert_layout` moves a tile from one
# layout to another, and the bases tell you the price.
#
# | What differs | Elements move | By |
# |---|---|---|
# | At most the order of the register bases | Within a thread | Nothing: registers are just renamed |
# | Lane bases too | Within a warp | Shuffles, which exchange registers between lanes |
# | Warp bases too | Between warps | Shared memory, with a barrier for the whole block |

# %%
TARGETS = [same, register_for_lane, lane_for_warp]
costs = [layouts.conversion_cost(blocked, target, SHAPE, element_bytes=4) for target in TARGETS]
print(*costs, sep="\n\n")
assert [cost.kind for cost in costs] == ["nothing", "shuffles", "shared"]

# %% [markdown]
# Let us see whether the compiler agrees. This kernel loads in one layout and stores in another.


# %%
@gluon.jit
def offsets(LAYOUT: gl.constexpr):
    rows, columns = gl.arange(0, 16, gl.SliceLayout(1, LAYOUT)), gl.arange(0, 8, gl.SliceLayout(0, LAYOUT))
    return rows[:, None] * 8 + columns[None, :]


@gluon.jit
def move(source, target, TO: gl.constexpr, FREE: gl.constexpr = False):
    tile = gl.load(source + offsets(blocked))
    gl.store(target + offsets(TO), gl.convert_layout(tile, TO, assert_trivial=FREE))


host = normal(*SHAPE, dtype=np.float32)
for layout, cost in zip(TARGETS, costs):
    target = blank(*SHAPE, dtype=np.float32)
    move[(1,)](gluon.to_device(host), target, layout, num_warps=2)
    check(target, host, tolerance=0)

    with gluon.simulator.profile() as profile:
        move[(1,)](host, np.empty_like(host), layout, num_warps=2)
    print(f"{cost.kind:9} shuffles: {profile.total.shuffles}, barriers: {profile.total.barriers}")
    assert profile.total.shuffles == 2 * cost.shuffles  # the profile counts both warps

# %% [markdown]
# In a hot loop you will want conversions that cost nothing. `assert_trivial=True` makes the compiler hold you to it.

# %%
with must_fail("trivial"):
    move.warmup(gl.float32, gl.float32, lane_for_warp, FREE=True, num_warps=2)

# %% [markdown]
# ## Exercise
#
# Change the lane basis `[1, 0]` of `same` to `[1, 2]`, which no blocked layout can express. Sketch the first two rows
# before you draw it, and predict the kind of conversion. Then find the cost of going from `blocked` to a layout whose
# warp basis is `[0, 0]`, and of coming back. Why do they differ?
