# %% [markdown]
# # 12. Testing your own kernel with hypothesis
#
# Kernels fail on the cases that nobody thought to try: a ragged edge, a tile smaller than its layout, an odd order of
# lanes. **State what must always hold, and let [hypothesis](https://hypothesis.readthedocs.io) look for a case where it
# does not.** When it finds one, it shrinks it to the simplest that still fails. This tutorial needs the `hypothesis`
# extra.
#
# The kernel finds the maximum of each row of a small matrix, in whatever layout it is given.

# %%
import math

import numpy as np
from common import show
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.layouts import strategies

TILE = [8, 16]
USUAL = gl.BlockedLayout([1, 2], [4, 8], [2, 1], [1, 0])


@gluon.jit(do_not_specialize=["height", "width"])  # one compiled kernel then serves every size
def row_max(x, out, height, width, LAYOUT: gl.constexpr, PADDING: gl.constexpr):
    rows, columns = gl.arange(0, TILE[0], gl.SliceLayout(1, LAYOUT)), gl.arange(0, TILE[1], gl.SliceLayout(0, LAYOUT))
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tile = gl.load(x + rows[:, None] * width + columns[None, :], mask=inside, other=PADDING)
    gl.store(out + rows, gl.max(tile, axis=1), mask=rows < height)


def is_right(x, layout, padding):
    out = np.full(len(x), np.nan, np.float32)
    row_max[(1,)](x, out, *x.shape, layout, padding, num_warps=2)
    return (out == x.max(axis=1)).all()


# %% [markdown]
# Padding with zeros passes the test that most of us would write.

# %%
assert is_right(np.random.default_rng(0).standard_normal((8, 15), np.float32), USUAL, padding=0.0)

# %% [markdown]
# ## Searching over inputs
#
# A *strategy* describes the values to try. `find` returns the simplest one for which a function is true. The arrays are
# NumPy's, so each try also has the simulator's checks for races and stray accesses.

# %%
sizes = st.tuples(st.integers(1, TILE[0]), st.integers(1, TILE[1]))
matrices = arrays(np.float32, sizes, elements=st.integers(-100, 100))
# Compiling takes longer than hypothesis's usual deadline. The other settings make every run try the same cases.
repeatable = settings(deadline=None, derandomize=True, database=None)

smallest = find(matrices, lambda x: not is_right(x, USUAL, padding=0.0), settings=repeatable)
print(smallest)
assert smallest.tolist() == [[-1]]

# %% [markdown]
# One negative number is enough, for the padding beats it. The cure is to pad with `-math.inf`.
#
# ## Searching over layouts
#
# `gluonlite.layouts.strategies` draws valid layouts of every kind, including ones that nobody would write by hand. Here
# is the simplest in which several threads hold each element.

# %%
any_layout = strategies.distributed_layouts(TILE, warps=2)
show(layouts.view(find(any_layout, lambda layout: layouts.replication(layout, TILE) > 1, settings=repeatable), TILE))

# %% [markdown]
# `@given` turns a function into a test, which pytest would collect. Each new layout is compiled, so ask for tens of
# examples rather than thousands.


# %%
@settings(repeatable, max_examples=25)
@given(x=matrices, layout=any_layout)
def test_row_max(x, layout):
    assert is_right(x, layout, padding=-math.inf)


test_row_max()

# %% [markdown]
# ## Exercise
#
# Remove the mask from the store, and see what hypothesis and the simulator make of it together. Then test the transpose
# of tutorial 4 over `strategies.shared_layouts([32, 32])`. When a search finds a bug, keep the case with hypothesis's
# `@example`.
