import sys

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import testing
from tests.runtime.support import add


def test_do_bench_summarises_one_time_for_each_timed_call():
    calls = []
    times = gluon.testing.do_bench(lambda: calls.append(None), warmup=0, rep=0, return_mode="all")
    assert 0 < len(times) < len(calls)
    low, middle, high = gluon.testing.do_bench(list, warmup=1, rep=1, quantiles=[0, 0.5, 1])
    assert 0 <= low <= middle <= high
    with pytest.raises(gluon.Error, match="use one of min, max"):
        gluon.testing.do_bench(list, return_mode="average")


@pytest.mark.gpu
def test_a_graph_of_launches_is_timed_by_the_launch():
    torch = pytest.importorskip("torch")
    x = torch.zeros(1 << 26, device="cuda")

    def run():
        add[(x.numel() // 1024,)](x, x, x, x.numel(), BLOCK=1024)

    with gluon.record_launches() as launched:
        times = testing.do_bench_cudagraph(run, rep=2, return_mode="all")
    assert len(times) == 10
    assert min(times) > 0
    assert len(launched) > 1


def test_assert_close(device):
    x = device.put(np.array([1, 2], np.float16))
    testing.assert_close(x, [1.005, 2])
    testing.assert_close(x, [1.1, 2], atol=0, rtol=lambda dtype: 0.1 * (dtype == np.float16))
    with pytest.raises(AssertionError, match="my words"):
        testing.assert_close(x, [1.02, 2], err_msg="my words")


@testing.perf_report(
    testing.Benchmark(["m", "n"], [2, (3, 4)], "power", [1, 2], ["plain", "a, b"], "areas", {"unit": 0.5})
)
def area(m, n, power, unit, extra):
    return (m * n) ** power * unit + extra, 0, 99


def test_perf_report_prints_and_saves_its_table(tmp_path, capsys):
    area.run(print_data=True, save_path=tmp_path / "new", extra=0.25)
    assert capsys.readouterr().out == "areas:\nm  n  plain   a, b\n2  2   2.25   8.25\n3  4   6.25  72.25\n"
    assert (tmp_path / "new/areas.csv").read_text() == 'm,n,plain,"a, b"\n2,2,2.25,8.25\n3,4,6.25,72.25\n'


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_perf_report_plots_and_gives_a_frame():
    pytest.importorskip("pandas")
    pytest.importorskip("matplotlib").use("agg")
    assert area.run(show_plots=True, return_df=True, extra=0)["plain"].tolist() == [2, 6]
    assert [list(line.get_ydata()) for line in sys.modules["matplotlib.pyplot"].gca().lines] == [[2, 6], [8, 72]]
