"""These helpers time kernels and tabulate the results, under the names that Triton's have."""

from __future__ import annotations

import csv
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gluonlite.core.arrays import is_array
from gluonlite.core.errors import Error
from gluonlite.runtime import devices, timing
from gluonlite.runtime.memory import to_host

__all__ = ["Benchmark", "assert_close", "do_bench", "do_bench_cudagraph", "perf_report"]

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Gives the milliseconds that `fn()` takes on the current GPU, with its L2 cache flushed before each call.

    `fn` runs for about `warmup` ms untimed, then for about `rep` ms. The result is the times' `quantiles` if given
    (a list, or a number for just one), else their "min", "max", "mean" or "median", or "all" of them. The `grad` of
    each tensor in `grad_to_none` is dropped before each call. With no GPU, the times are the host's.
    """
    summarise = _summary(quantiles, return_mode)
    return summarise(timing.measure(fn, devices.current_gpu(), warmup, rep, _gradient_dropper(grad_to_none)))


def do_bench_cudagraph(
    fn: Callable[[], Any],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Times `fn` as `do_bench` does, but repeated in a CUDA graph, with a warm L2 and no host. It needs torch.

    The graph lasts about `rep` ms and is timed ten times. With no GPU, this is `do_bench`.
    """
    gpu = devices.current_gpu()
    if gpu is None:
        return do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)
    import torch

    summarise, prepare, graph = (
        _summary(quantiles, return_mode),
        _gradient_dropper(grad_to_none),
        torch.cuda.CUDAGraph(),
    )
    count = int(min(max(rep / max(do_bench(fn, 1, 1, grad_to_none), 1e-3), 1), 1000))
    with torch.cuda.graph(graph):
        for _ in range(count):
            prepare()
            fn()
    driver, number, stream, times = gpu.driver, gpu.number, gpu.current_stream(), []
    for _ in range(10):
        start = driver.record_event(number, stream)
        graph.replay()
        times.append(driver.elapsed_ms(number, start, driver.record_event(number, stream)) / count)
    return summarise(times)


def _gradient_dropper(tensors: Iterable[Any] | None) -> Callable[[], None]:
    listed = list(tensors or ())

    def drop() -> None:
        for tensor in listed:
            tensor.grad = None

    return drop


def _summary(quantiles: Sequence[float] | None, return_mode: str) -> Callable[[list[float]], Any]:
    import numpy as np

    if return_mode not in _SUMMARIES:
        raise Error(f"there is no return_mode {return_mode!r}", fix=f"use one of {', '.join(_SUMMARIES)}")
    if quantiles is None:
        return _SUMMARIES[return_mode]
    return lambda times: np.quantile(times, quantiles).squeeze().tolist()


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Asserts that two arrays or numbers are within `atol` (0.01 by default) plus `rtol` (0) times `y`.

    A tolerance may be a function of `x`'s dtype.
    """
    import numpy as np

    atol, rtol = (bound(getattr(x, "dtype", None)) if callable(bound) else bound for bound in (atol, rtol))
    actual, expected = (np.asarray(to_host(item) if is_array(item) else item, np.float64) for item in (x, y))
    np.testing.assert_allclose(actual, expected, rtol or 0, 0.01 if atol is None else atol, err_msg=err_msg)


@dataclass
class Benchmark:
    """Describes a table for `perf_report`, with a row for each of `x_vals` and a column for each of `line_vals`.

    The function gets a row's value under each of `x_names` (one each, if it is a tuple), the column's as `line_arg`,
    and `args`. The other fields label and style the plot.
    """

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: Mapping[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Sequence[tuple[str, str]] | None = None


@dataclass
class Report:
    """This is what `perf_report` makes of a function."""

    fn: Callable[..., Any]
    benchmarks: Benchmark | Sequence[Benchmark]

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Fills each table. `save_path` is a folder for CSVs. Plots need matplotlib, and `return_df` pandas."""
        single, frames = isinstance(self.benchmarks, Benchmark), []
        for table in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            header, rows = [*table.x_names, *table.line_names], [self._row(table, x, kwargs) for x in table.x_vals]
            if print_data:
                _print_table(table.plot_name, [header, *rows])
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{table.plot_name}.csv").open("w", encoding="utf-8", newline="") as file:
                    csv.writer(file).writerows([header, *rows])
            if show_plots:
                _plot(table, rows)
            if return_df:
                import pandas

                frames.append(pandas.DataFrame(rows, columns=header))
        return (frames[0] if single else frames) if return_df else None

    def _row(self, table: Benchmark, x: Any, kwargs: dict[str, Any]) -> list[Any]:
        xs = list(x) if isinstance(x, list | tuple) else [x] * len(table.x_names)
        fixed = {**dict(zip(table.x_names, xs, strict=True)), **table.args, **kwargs}
        results = (self.fn(**fixed, **{table.line_arg: value}) for value in table.line_vals)
        return xs + [result[0] if isinstance(result, list | tuple) else result for result in results]


def _print_table(title: str, rows: list[list[Any]]) -> None:
    cells = [[f"{value:.6g}" if isinstance(value, float) else str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    print(f"{title}:", *("  ".join(map(str.rjust, row, widths)) for row in cells), sep="\n")


def _plot(table: Benchmark, rows: list[list[Any]]) -> None:
    from matplotlib import pyplot

    _, axes = pyplot.subplots()
    columns = list(zip(*rows))
    for line, (name, values) in enumerate(zip(table.line_names, columns[len(table.x_names) :])):
        color, dashes = table.styles[line] if table.styles else (None, None)
        axes.plot(columns[0], values, label=name, color=color, linestyle=dashes)
    axes.set(title=table.plot_name, xlabel=table.xlabel or table.x_names[0], ylabel=table.ylabel)
    axes.set(xscale="log" if table.x_log else "linear", yscale="log" if table.y_log else "linear")
    axes.legend()
    pyplot.show()


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[[Callable[..., Any]], Report]:
    """Decorates a function that gives one figure, or a tuple that starts with it. `.run()` then tabulates it."""
    return lambda fn: Report(fn, benchmarks)
