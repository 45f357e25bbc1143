"""What a timeline records, how it shows it, and that it changes nothing else."""

import itertools
import json
import re
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from gluonlite.core.probes import FIRST_RECORD_ROW, RECORD_BYTES
from gluonlite.runtime.timeline import intervals
from gluonlite.runtime.timeline.recording import instrumented
from tests.support import integers, needs, reported
from tests.timeline.test_slowdowns import churn, relay

NAME = 'a "<b>" & é\n'


@gluon.jit
def normalise(x, rounds, scoped: gl.constexpr, layout: gl.constexpr):
    at = gl.program_id(0) * 256 + gl.arange(0, 256, layout)
    values = gl.load(x + at)
    for _ in range(rounds):
        if scoped:
            with gl.scope("round"):
                with gl.scope(NAME):
                    largest = gl.max(values, 0)
                values = churn(values - largest, 2)
        else:
            largest = gl.max(values, 0)
            values = churn(values - largest, 2)
    if scoped:
        for _ in range(rounds):
            with gl.scope("nothing"):
                pass
    gl.store(x + at, values)


@pytest.fixture
def launch(device):
    """This launches `normalise`, and gives what it stored."""

    def launch(grid=(1,), rounds=3, scoped=True, **options):
        lanes = gluon.device_info(target=options.get("target", device.target)).target.warp_size
        x = np.arange(grid[0] * 256, dtype=np.int32)
        x = x if options else device.put(x)
        launch.kernel = normalise[grid](x, rounds, scoped, gl.BlockedLayout([1], [lanes], [4], [0]), **options)
        return device.get(x)

    return launch


def assembly(kernel):
    text = re.split(r"\.section\s+\.debug_", kernel.asm["ptx" if "ptx" in kernel.asm else "amdgcn"])[0]
    return [line for line in text.splitlines() if not re.match(r"\s*(\.loc|\.file|;|//|\$L__tmp|\.Ltmp)", line)]


@pytest.mark.parametrize("target", ["sm_90a", "gfx942", pytest.param("sm_80", marks=pytest.mark.long)])
def test_neither_scopes_nor_a_timeline_change_a_kernel(launch, target):
    plain, plain_kernel = launch(scoped=False, target=target), launch.kernel
    with gluon.timeline() as timeline:
        np.testing.assert_array_equal(launch(target=target), plain)
    assert assembly(launch.kernel) == assembly(plain_kernel)
    assert re.search("%clock|s_memtime", "".join(assembly(timeline.launches[0].kernel)))
    launch(target=target)
    assert len(timeline.launches) == 1


def test_the_intervals_cover_each_track_and_nest_in_its_scopes(launch):
    with gluon.timeline() as timeline:
        launch(grid=(7,))
    (timed,) = timeline.launches
    assert [track.block for track in timed.tracks] == [(0,), (2,), (4,), (6,)]
    for track in timed.tracks:
        scopes = [one for one in track.intervals if one.probe.activity == "scope"]
        others = [one for one in track.intervals if one not in scopes]
        assert [one.start for one in others] == [track.start, *(one.end for one in others[:-1])]
        assert others[-1].end == track.end <= timed.duration
        assert [one.probe.what for one in scopes] == ["round", NAME] * 3
        for outer, inner in zip(scopes[::2], scopes[1::2], strict=True):
            assert outer.start <= inner.start < inner.end <= outer.end
    costs = timed.costs["normalise"]
    assert sum(cost.share for cost in costs if cost.probe.activity != "scope") == pytest.approx(1)
    assert [cost.count for cost in costs if "`reduce`" in cost.probe.what] == [12]


def test_only_the_simulator_says_that_its_counts_are_not_times(launch, device, tmp_path):
    with gluon.timeline() as timeline:
        launch()
    timeline.save(tmp_path / "trace.json")
    for text in (str(timeline), timeline._repr_svg_(), (tmp_path / "trace.json").read_text()):
        assert ("not times" in text) != device.is_gpu
    assert (timeline.launches[0].microseconds is None) != device.is_gpu


def test_the_trace_nests_and_names_stay_text(launch, tmp_path):
    with gluon.timeline() as timeline:
        launch(grid=(2,))
        launch(rounds=120)
    timeline.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert len({event["pid"] for event in spans}) == 3 and NAME in {event["name"] for event in spans}
    for _, own in itertools.groupby(spans, lambda event: event["tid"]):
        open_ends = []
        for event in own:
            end = round(event["ts"] + event["dur"], 3)
            open_ends = [other for other in open_ends if other > event["ts"]]
            assert all(end <= other for other in open_ends)
            open_ends.append(end)
    timeline.save(tmp_path / "picture.svg")
    picture = ElementTree.parse(tmp_path / "picture.svg")
    assert NAME.replace("\n", " ") in [title.text for title in picture.findall(".//{*}title")]
    assert len(picture.findall(".//{*}rect")) < 1000


def test_a_full_log_says_what_it_dropped(launch):
    with gluon.timeline() as whole:
        expected = launch(rounds=10)
    with gluon.timeline(capacity=5) as timeline:
        np.testing.assert_array_equal(launch(rounds=10), expected)
    records = sum(one.probe.activity != "work" for one in whole.launches[0].tracks[0].intervals)
    assert f"dropped its last {records - 5} records" in str(timeline) and "dropped" not in str(whole)
    assert "dropped its last" in timeline.svg()


def test_the_last_launches_are_kept_and_the_others_counted(launch):
    with gluon.timeline(launches=2) as timeline:
        for blocks in (1, 2, 3, 4, 5):
            launch(grid=(blocks,))
    assert [timed.grid[0] for timed in timeline.launches] == [4, 5]
    assert "the last of 2 launches" in str(timeline) and "dropped: 3 of `normalise`" in str(timeline)


def test_blocks_can_be_chosen(device):
    @gluon.jit
    def wait_a_while():
        for _ in range(gl.program_id(0) + 10 * gl.program_id(1)):
            gl.barrier()

    with gluon.timeline(blocks=[(2, 1), 1, (9, 9)]) as timeline:
        wait_a_while[(3, 2)]()
    barriers = {
        track.block: sum(one.probe.activity == "barrier" for one in track.intervals)
        for track in timeline.launches[0].tracks
    }
    assert barriers == {(2, 1): 12, (1, 0): 1}
    with gluon.timeline(blocks=[9]) as timeline:
        wait_a_while[(3, 2)]()
    assert "None of the chosen blocks ran" in str(timeline)


def test_the_simulators_choice_of_blocks_is_followed(launch):
    with simulator.configure(blocks=[5], checks=False, seed=1), gluon.timeline() as timeline:
        launch(grid=(9,), target="sm_90a")
    assert [track.block for track in timeline.launches[0].tracks] == [(5,)]


@pytest.mark.parametrize(
    "options", [{"blocks": []}, {"blocks": 1}, {"capacity": 0}, {"capacity": 10**6}, {"launches": "a"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(gluon.LaunchError, match="fix:"), gluon.timeline(**options):
        pass


def test_an_empty_timeline_says_so():
    with gluon.timeline() as timeline:
        pass
    assert "no launches" in str(timeline) and "no launches" in timeline.svg()


def test_a_scope_needs_a_string():
    @gluon.jit
    def kernel():
        with gl.scope(gl.program_id(0)):
            pass

    with reported(gluon.CompilationError, "gl.scope", "must be a string"):
        kernel.warmup()


def test_a_scope_ends_on_every_way_out_of_it(device):
    @gluon.jit
    def kernel(stop):
        for index in range(5):
            with gl.scope("iteration"):
                gl.barrier()
                if index == stop:
                    break
                gl.barrier()

    with gluon.timeline() as timeline:
        kernel[(1,)](2)
    activities = [one.probe.activity for one in timeline.launches[0].tracks[0].intervals]
    assert (activities.count("scope"), activities.count("barrier")) == (3, 5)


def test_workers_of_one_function_are_numbered_and_keep_their_logs_from_one_start_to_the_next(device):
    needs(device, "warp_specialize")

    @gluon.jit
    def meet(times):
        for _ in range(times):
            gl.barrier()

    @gluon.jit
    def kernel(rounds):
        for _ in range(rounds):
            gl.warp_specialize([(meet, (2,)), (meet, (3,)), (meet, (5,))], [2, 4])

    with gluon.timeline() as timeline:
        kernel[(1,)](2)
    barriers = {
        (track.partition, track.warps): sum(one.probe.what == "at a barrier" for one in track.intervals)
        for track in timeline.launches[0].tracks
    }
    assert barriers == {("meet 1", range(4)): 4, ("meet 2", range(8, 10)): 6, ("meet 3", range(4, 8)): 10}


def test_partitions_may_be_followed_by_nothing_but_a_cluster_barrier(device):
    needs(device, "cluster")

    @gluon.jit
    def meet():
        gl.barrier()

    @gluon.jit
    def kernel():
        gl.warp_specialize([(meet, ()), (meet, ())], [4])
        gl.nvidia.hopper.cluster.barrier()

    with gluon.timeline() as timeline:
        kernel[(1,)](num_ctas=2)
    default, worker = ([one.probe.what for one in track.intervals] for track in timeline.launches[0].tracks)
    assert "for the other partitions" in default and "for the other partitions" not in worker


def test_a_cards_clocks_are_unwrapped_and_put_on_one_axis():
    """These logs are handmade. Each multiprocessor has its own cycle counter, and every counter wraps."""
    kernel = instrumented(relay.warmup(gl.int32, True, 5, target="sm_90a"), 2, 4)
    table = kernel._lowered().probes
    run = next(number for number, (first, *_) in enumerate(table.runs) if first[1:3] == (1, 2))
    logs = np.zeros((FIRST_RECORD_ROW + 4, table.row_bytes // RECORD_BYTES, 4), np.int64)
    for log, (cycle, nanosecond) in enumerate([(-300, -50), (-280, -40), (7000, 450), (7020, 460)]):
        end = [cycle + 1000, nanosecond + 500, (FIRST_RECORD_ROW + 1) * table.row_bytes + log * RECORD_BYTES, 0]
        logs[:3, log] = [cycle, nanosecond, 0, 0], end, [run, cycle + 100, cycle + 900, 0]
    timed = intervals.read_launch(kernel, "a card", (2, 1, 1), [0, 1], logs.astype(np.uint32).view(np.uint8), [])
    assert [(track.start, track.end) for track in timed.tracks] == [(0, 1000), (20, 1020), (1000, 2000), (1020, 2020)]
    assert timed.microseconds == 1.01 and timed.tracks[2].intervals[1][1:3] == (1100, 1900)


@pytest.mark.parametrize("name", ["matmul", pytest.param("attention", marks=pytest.mark.long)])
def test_the_library_has_a_timeline_with_no_mma_serialised(name, device):
    needs(device, "wgmma")
    arrays = [device.put(integers(*(1, 1) * (name == "attention"), 256, 128)) for _ in range(3)]
    run = gluon.kernels.attention if name == "attention" else lambda a, b, _: gluon.kernels.matmul(a, b.T)
    expected = device.get(run(*arrays))
    with warnings.catch_warnings(action="error"), gluon.timeline() as timeline:
        np.testing.assert_array_equal(device.get(run(*arrays)), expected)
        assert timeline.launches[0].kernel.n_spills == 0
    assert re.search(r"waits \d+% of its \w+ on `\S*full\S*`, which `\w+` signals at line", str(timeline))
