"""An author's mistakes with tensor memory, each one change to a correct kernel. tests/nvidia/model/tcgen05 has more."""

import numpy as np
import pytest

from tests.simulator.variants import variant
from tests.support import reported

_SCORED, _SUMMED = (f"        mbarrier.wait({name}, step & 1)\n" for name in ("scored", "summed"))
_COMMIT = "        blackwell.tcgen05_commit(summed)\n"
_ZEROS = "        weights.store(gl.zeros([128, 32], gl.float16, weights.get_reg_layout()))\n"
_PLAIN_KEYS = "keys.store(gl.zeros([32, 32], gl.float16, gl.BlockedLayout([1, 4], [4, 8], [8, 1], [1, 0])))"

# name: the changes, then the kind of fault, its line, and what it says
MISTAKES = {
    "a load before the wait": (
        (_SCORED, ""),
        ("race", "scores.load()", "column 0 of `scores` (lanes 0-15)", "may still be in flight", "tcgen05_commit"),
    ),
    "a commit before the MMA": (
        (_COMMIT, "", _SCORED, _SCORED + _COMMIT, "steps=3", "steps=1"),
        ("race", "total.load()", "`total`", "tcgen05_mma(weights, keys"),
    ),
    "a refill of shared memory in flight": ((_SUMMED, ""), ("race", "async_load(k", "`keys`", "tcgen05_mma(weights")),
    "a refill of tensor memory in flight": ((_COMMIT, _ZEROS + _COMMIT), ("race", "gl.zeros", "which reads it")),
    "no commit": ((_COMMIT, ""), ("deadlock", "wait(summed", "0 of 1 arrivals")),
    "no proxy fence": (
        ("wait(loaded, step & 1)", f"wait(loaded, step & 1); {_PLAIN_KEYS}"),
        ("missing-fence", "tcgen05_mma(queries", "`keys`", "fence_async_shared()"),
    ),
    "adding to nothing": (("step > 0", "True"), ("uninitialized", "tcgen05_mma(weights", "`total`", "use_acc=False")),
    "an MMA that nothing waits for": (
        ("    gl.store(out", "    blackwell.tcgen05_mma(queries, keys, scores)\n    gl.store(out"),
        ("race", "tcgen05_mma(queries, keys, scores)", "may be freed"),
    ),
    "an accumulator over its own operand": (
        ("keys, total, use", "keys, scores, use"),
        ("race", "tcgen05_mma(weights", "overwrites its own A operand"),
    ),
    "an index past the last stage": (
        (
            "total = blackwell.allocate_tensor_memory(gl.float32, [128, 32], layout)",
            "ring = blackwell.allocate_tensor_memory(gl.float32, [2, 128, 32], layout); total = ring.index(steps)",
        ),
        ("out-of-bounds", "tcgen05_mma(weights", "outside `ring`", "columns 96 to 127"),
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_reported_at_its_line(name):
    changes, report = MISTAKES[name]
    with reported(*report):
        variant("tensor_memory", *changes).run()


def test_the_next_scores_may_overwrite_the_weights_of_an_mma_in_flight():
    again = "        blackwell.tcgen05_mma(queries, keys.permute((1, 0)), scores, use_acc=False)\n"
    np.testing.assert_array_equal(*variant("tensor_memory", _COMMIT, again + _COMMIT).run())


def test_what_an_earlier_buffer_left_in_the_same_columns_is_garbage():
    fresh = "    total = blackwell.allocate_tensor_memory(gl.float32, [128, 32], layout)\n    registers: "
    with reported("uninitialized", "total.load()", "since it was allocated"):
        variant("tensor_memory", "    registers: ", fresh).run()
