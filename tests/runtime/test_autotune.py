"""Choosing by time needs a driver, so it is tested in stand_in/cases.py and test_gpu.py."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def report(out, n, KIB: gl.constexpr, EVEN: gl.constexpr = False):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [gl.num_warps()], [0])
    buffer = gl.allocate_shared_memory(gl.int32, [KIB, 256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    buffer.index(0).store(gl.full([256], KIB * 100 + gl.num_warps() * 10 + EVEN, gl.int32, layout))
    gl.store(out, gl.max(buffer.index(0).load(layout), 0))


def launch(kernel, n=4, **keywords):
    out = np.zeros(1, np.int32)
    kernel[lambda arguments: (arguments["KIB"] // arguments["KIB"],)](out, n, target="sm_90a", **keywords)
    return out[0]


def configs(*sizes):
    return [gluon.Config({"KIB": size}, num_warps=2) for size in sizes]


def test_the_simulator_runs_the_first_that_fits_and_says_why_others_do_not(compiles):
    tuned = gluon.autotune(configs(256, 2, 4), key=["n"])(gluon.jit(report.fn))
    with pytest.warns(UserWarning, match="KIB=256: .*shared memory"):
        assert launch(tuned) == 220
    assert launch(tuned) == 220
    assert tuned.best_config is tuned.configs[1]
    assert [type(error) for error in tuned.skipped.values()] == [gluon.OutOfResources]
    assert len(compiles) == 2


def test_when_nothing_fits_every_reason_is_given():
    with pytest.raises(gluon.OutOfResources, match=r"no configuration of `report` fits(?s:.*)KIB=256(?s:.*)KIB=512"):
        launch(gluon.autotune(configs(256, 512), key=[])(report))


def test_pruning_is_done_for_each_key():
    pruning = {
        "early_config_prune": lambda found, named, **_: [
            config for config in found if config.kwargs["KIB"] <= named["n"]
        ],
        "perf_model": lambda KIB, **_: -KIB,
        "top_k": 1,
    }
    tuned = gluon.autotune(configs(1, 2, 4, 8), key=["n"], prune_configs_by=pruning)(report)
    assert [launch(tuned, n) for n in (3, 5, 3)] == [220, 420, 220]


def test_heuristics_see_the_configuration_and_hooks_see_the_arguments():
    seen = []
    ruled = gluon.heuristics({"EVEN": lambda arguments: arguments["n"] % arguments["KIB"] == 0})(report)
    tuned = gluon.autotune([gluon.Config({"KIB": 2}, pre_hook=seen.append)], key=[])(ruled)
    assert [launch(tuned, n) for n in (4, 5)] == [241, 240]
    assert (seen[-1]["n"], seen[-1]["KIB"], seen[-1]["num_warps"]) == (5, 2, 4)


def test_warmup_compiles_every_configuration(compiles):
    tuned = gluon.autotune(configs(1, 2), key=[])(gluon.jit(report.fn))
    assert tuned.warmup(gl.int32, 4, grid=(1,), target="sm_90a").metadata.num_warps == 2
    assert len(compiles) == 2


def test_mistakes_are_named():
    with pytest.raises(gluon.LaunchError, match="no parameter 'm'"):
        gluon.autotune(configs(1), key=["m"])(report)
    with pytest.raises(gluon.LaunchError, match=r"above `@gluon\.jit`"):
        gluon.autotune(configs(1), key=[])(report.fn)
    with pytest.raises(gluon.LaunchError, match="passes KIB, which autotune chooses"):
        launch(gluon.autotune(configs(1), key=[])(report), KIB=2)


@gluon.jit
def staged(arrays, ROWS: gl.constexpr, STAGES: gl.constexpr):
    ring = gl.allocate_shared_memory(arrays[0].dtype.element_ty, [STAGES, ROWS], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    ring.index(0).slice(0, 128).store(gl.zeros([128], ring.dtype, gl.BlockedLayout([1], [32], [4], [0])))
    gl.store(arrays[0], STAGES)


@pytest.mark.filterwarnings("ignore:autotune skips")
@pytest.mark.parametrize(("dtype", "rows"), [(np.float32, 16384), (np.float16, 32768)], ids=["dtype", "constexpr"])
def test_a_winner_is_not_forced_on_arguments_that_it_does_not_fit(dtype, rows):
    tuned = gluon.autotune([gluon.Config({"STAGES": stages}) for stages in (6, 2)], key=[])(staged)
    for out, count, stages in [(np.zeros(1, np.float16), 16384, 6), (np.zeros(1, dtype), rows, 2)]:
        tuned[(1,)]((out,), count, target="sm_90a")
        assert out[0] == tuned.best_config.kwargs["STAGES"] == stages


def test_an_array_in_the_key_counts_by_its_shape():
    tuned = gluon.autotune(configs(1, 2), key=["out"])(report)
    for size in (1, 1, 2):
        tuned[(1,)](np.zeros(size, np.int32), 4, target="sm_90a")
    assert len(tuned.cache) == 2
