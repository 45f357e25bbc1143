"""The paths of Hopper's attention that only large problems choose, on small ones."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels._attention import checks
from gluonlite.kernels._attention.hopper import backward_launch, forward_launch
from gluonlite.kernels._attention.ledger import Upstream
from tests.kernels.attention.reference import (
    assert_close,
    assert_gradients,
    bfloat16,
    normal,
    on_small_card,
    operands,
    reference,
)

pytestmark = pytest.mark.long


def workload(device, arrays, multiprocessors, causal=False, window=None):
    views = [gluon.array_view(device.put(x)) for x in arrays]
    work = checks.dense(*views, None, None, checks.Variant(causal, None, window, None, "sm_90a"))
    return on_small_card(work, multiprocessors)


@pytest.mark.parametrize(
    ("dim", "options", "choice"),
    [
        (128, {}, (2, 176)),
        (128, {}, (2, 160)),
        (64, {}, (3, 128)),
        (64, {"causal": True}, (3, 96)),
        (64, {"window": (150, 30)}, (2, 48)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::gluonlite.PerformanceWarning")
def test_one_cta_takes_every_tile_of_the_forward_pass(device, dim, options, choice):
    arrays = operands(1, 1, 1, 390, 390, dim, bfloat16)
    out = device.put(np.full_like(arrays[0], np.nan))
    forward_launch.attend(
        workload(device, arrays, 1, **options), gluon.array_view(out), None, forward_launch.ForwardPlan(*choice)
    )
    assert_close(device.get(out), reference(*arrays, **options)[0])


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(("dim", "options"), [(64, {"causal": True}), (128, {"window": (100, 30)})], ids=str)
def test_two_ctas_take_every_tile_of_the_backward_pass_in_turns(device, dim, options, seed):
    arrays = operands(2, 2, 1, 270, 300, dim)
    d_out, (out, lse) = normal(2, 2, 270, dim, seed=3), reference(*arrays, **options)
    upstream = [gluon.array_view(device.put(x)) for x in (out.astype(np.float16), lse.astype(np.float32), d_out)]
    gradients = [device.put(np.full_like(x, np.nan)) for x in arrays]
    with gluon.simulator.configure(seed=seed):
        work = workload(device, arrays, 2, **options)
        backward_launch.differentiate(
            work, Upstream(*upstream, None), tuple(map(gluon.array_view, gradients)), None, True
        )
    assert_gradients(device, gradients, reference(*arrays, d_out, **options))
