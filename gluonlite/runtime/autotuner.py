"""These decorators choose a kernel's constexprs at launch: `autotune` by timing, and `heuristics` by rule."""

from __future__ import annotations

import contextlib
import os
import re
import statistics
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gluonlite.core import arrays
from gluonlite.core.errors import CompilationError, Error, LaunchError, LayoutError
from gluonlite.runtime import cache, devices, memory, recording, timing
from gluonlite.runtime.arguments import arrays_in, constant_kind
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.devices import Gpu
from gluonlite.runtime.jit import GluonJITFunction, Launchable
from gluonlite.runtime.plan import WARMUP

_SCALARS = frozenset({type(None), bool, int, float, str})


@dataclass(eq=False)
class Config:
    """A configuration is one candidate for `autotune`. It has constexprs in `kwargs`, and launch options.

    `pre_hook` is called before each launch with a dict of all the arguments, for instance to set the `block_shape`
    of a descriptor. An option that is None is left to the launch.
    """

    kwargs: dict[str, Any]
    num_warps: int | None = 4
    num_stages: int | None = 3
    num_ctas: int | None = 1
    maxnreg: int | None = None
    pre_hook: Callable[[dict[str, Any]], Any] | None = None

    def all_kwargs(self) -> dict[str, Any]:
        """Gives the keywords that this configuration adds to a launch."""
        options = {name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return {name: value for name, value in options.items() if value is not None} | self.kwargs

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.all_kwargs().items())


class _Decorator(Launchable):
    """Wraps `fn`, which is a kernel or another such decorator."""

    def __init__(self, fn: Launchable) -> None:
        if not isinstance(fn, GluonJITFunction | _Decorator):
            raise LaunchError(f"{fn!r} is not a kernel", fix="put this decorator above `@gluon.jit`")
        self.fn = fn
        self.arg_names = fn.arg_names
        self._kernel: GluonJITFunction = fn._kernel if isinstance(fn, _Decorator) else fn
        parameters = self._kernel.signature.parameters.values()
        self._defaults = {item.name: item.default for item in parameters if item.default is not item.empty}
        self.__name__, self.__doc__ = self._kernel.name, self._kernel.__doc__

    def _by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._defaults, **dict(zip(self.arg_names, args)), **kwargs}


class Heuristics(_Decorator):
    """This is what `heuristics` makes of a kernel."""

    def __init__(self, fn: Launchable, values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> None:
        super().__init__(fn)
        self.values = values

    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        known = self._by_name(args, kwargs)
        for name, rule in self.values.items():
            known[name] = kwargs[name] = rule(known)
        return self.fn._launch(grid, *args, **kwargs)


class _TunedLaunch(NamedTuple):
    """Holds the arguments of the launch that is being tuned."""

    grid: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    by_name: dict[str, Any]


def _types_in(argument: Any) -> Iterator[tuple[Any, Any]]:
    """Gives the element type and the device of each array in an argument."""
    for array in arrays_in(argument):
        # A tensor can say these itself, and a view costs more.
        described = array if arrays.is_plain_tensor(type(array)) else arrays.view(array)
        yield described.dtype, described.device


def _value_of(argument: Any) -> Any:
    """Gives what an argument that is named in `key` counts by. For an array, that is its shape."""
    if type(argument) in _SCALARS:
        return argument
    if isinstance(argument, tuple | list):
        return tuple(map(_value_of, argument))
    return next((arrays.view(array).shape for array in arrays_in(argument)), argument)


class Autotuner(_Decorator):
    """This is what `autotune` makes of a kernel.

    `best_config` is the configuration of the last launch. From the last search, `configs_timings` has the
    milliseconds of each configuration that was timed, and `skipped` the error of each that did not fit.
    """

    def __init__(
        self,
        fn: Launchable,
        configs: Iterable[Config],
        key: Sequence[str],
        prune_configs_by: Mapping[str, Any] | None = None,
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = True,
    ) -> None:
        super().__init__(fn)
        self.configs, self.keys = list(configs) or [Config({})], list(key)
        self.best_config: Config | None = None
        self.configs_timings: dict[Config, float] = {}
        self.skipped: dict[Config, Error] = {}
        self.cache: dict[tuple[Any, ...], Config] = {}
        self._kernel._named(self.keys)
        self._zeroed, self._restored = (
            self._kernel._named(reset_to_zero or ()),
            self._kernel._named(restore_value or ()),
        )
        self._pruning, self._pre_hook, self._post_hook = prune_configs_by or {}, pre_hook, post_hook
        self._warmup_ms, self._total_ms, self._do_bench, self._on_disk = warmup, rep, do_bench, cache_results
        self._tuned_names = {name for config in self.configs for name in config.kwargs}
        self._locks: dict[int, Any] = {}
        """There is one for each process, since a forked child would never see its parent's released."""

    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        if not self._tuned_names.isdisjoint(kwargs):
            names = ", ".join(sorted(self._tuned_names & kwargs.keys()))
            raise LaunchError(
                f"the launch passes {names}, which autotune chooses", fix="leave that to the configurations"
            )
        call = _TunedLaunch(grid, args, kwargs, self._by_name(args, kwargs))
        if grid is WARMUP:
            return next(iter(self._compile(self._candidates(call), call).values()))
        problem = (
            *[constant_kind(_value_of(call.by_name.get(name))) for name in self.keys],
            *_types_in([argument for argument in call.by_name.values() if type(argument) not in _SCALARS]),
            kwargs.get("target"),
        )
        if config := self.cache.get(problem):
            self.best_config = config
            try:
                return self._run(config, call)
            except (CompilationError, LayoutError):  # It does not fit these arguments, which `key` does not tell apart.
                self.cache.pop(problem, None)
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            config = self.best_config = self.cache[problem] = self.cache.get(problem) or self._choose(call)
        return self._run(config, call)

    def _run(self, config: Config, call: _TunedLaunch, warmup: bool = False) -> CompiledKernel:
        keywords = config.all_kwargs() | call.kwargs
        if config.pre_hook:
            config.pre_hook(call.by_name | keywords)
        return self.fn._launch(WARMUP if warmup else call.grid, *call.args, **keywords)

    def _candidates(self, call: _TunedLaunch) -> list[Config]:
        configs, positional = self.configs, dict(zip(self.arg_names, call.args))
        if prune := self._pruning.get("early_config_prune"):
            configs = list(prune(list(configs), positional, **call.kwargs))
        if not configs:
            raise LaunchError("early_config_prune left no configuration", fix="return at least one")
        if model := self._pruning.get("perf_model"):
            top_k = self._pruning.get("top_k", 1.0)
            is_fraction = isinstance(top_k, float) and top_k <= 1
            count = max(1, int(len(self.configs) * top_k)) if is_fraction else int(top_k)
            configs = sorted(configs, key=lambda config: model(**config.all_kwargs() | call.by_name))[:count]
        return configs

    def _choose(self, call: _TunedLaunch) -> Config:
        configs = self._candidates(call)
        views = [arrays.view(array) for array in arrays_in(list(call.by_name.values()))]
        gpu = devices.gpu_for(devices.place_of(views[0]) if views else None, call.kwargs.get("target"))
        if gpu is None or len(configs) == 1:
            return next(iter(self._compile(configs, call, first_only=True)))
        search = (
            self._kernel.source,
            [config.all_kwargs() for config in configs],
            [_value_of(call.by_name.get(name)) for name in self.keys],
            [view.dtype for view in views],
            gpu.device.name,
            call.kwargs.get("target"),
        )
        key = cache.key_of("autotune", cache.compiler_version(), re.sub(r" at 0x[0-9a-f]+", "", repr(search)))
        # An earlier winner stands if it still traces to the code that was timed.
        if self._on_disk and (entry := cache.load(key)):
            index, trace_key = entry[0]
            with contextlib.suppress(CompilationError, LayoutError):
                if self._run(configs[index], call, warmup=True)._trace_key == trace_key:
                    return configs[index]
        kernels = self._compile(configs, call)
        self.configs_timings = self._time(list(kernels), call, gpu)
        best = min(self.configs_timings, key=self.configs_timings.__getitem__)
        if self._on_disk:
            cache.store(key, (configs.index(best), kernels[best]._trace_key))
        return best

    def _progress(self, configs: list[Config], action: str) -> Iterable[Config]:
        from tqdm import tqdm

        return tqdm(configs, f"{action} {self.__name__}", unit="config", leave=False, disable=None, delay=0.5)

    def _compile(
        self, configs: list[Config], call: _TunedLaunch, first_only: bool = False
    ) -> dict[Config, CompiledKernel]:
        """Gives the configurations that fit. While one is in LLVM or the assembler, the next is traced."""
        from concurrent.futures import ThreadPoolExecutor

        skipped: dict[Config, Error] = {}

        def attempt(config: Config, step: Callable[..., CompiledKernel], *arguments: Any) -> CompiledKernel | None:
            try:
                return step(*arguments)
            except (CompilationError, LayoutError) as error:
                skipped[config] = error
                return None

        started = {}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for config in self._progress(configs, "compiling"):
                if kernel := attempt(config, self._run, config, call, True):
                    started[config] = pool.submit(attempt, config, kernel._finish)
                    if first_only and started[config].result():
                        break
        fitting = {config: kernel for config, future in started.items() if (kernel := future.result())}
        self.skipped = skipped
        reasons = "\n".join(
            f"{config}: {error.summary}" + f" ({error.cause})" * bool(error.cause) for config, error in skipped.items()
        )
        if not fitting:
            first = skipped[configs[0]]
            summary = f"no configuration of `{self.__name__}` fits"
            raise type(first)(summary, cause=reasons, fix=first.fix, location=first.location) from None
        if skipped:
            text = f"autotune skips these configurations of `{self.__name__}`:\n{reasons}"
            warnings.warn_explicit(text, UserWarning, self._kernel.file, self._kernel.first_line)
        return fitting

    def _time(self, configs: list[Config], call: _TunedLaunch, gpu: Gpu) -> dict[Config, float]:
        recording.discard()
        resets = []
        for names, resetter in ((self._zeroed, memory.zeroer), (self._restored, memory.restorer)):
            resets += [resetter(array, gpu) for array in arrays_in([call.by_name.get(name) for name in names])]

        def milliseconds(config: Config) -> float:
            by_name = call.by_name | config.all_kwargs()

            def prepare() -> None:
                for reset in resets:
                    reset()
                if self._pre_hook:
                    self._pre_hook(by_name)

            def run() -> None:
                self._run(config, call)
                if self._post_hook:
                    self._post_hook(by_name, exception=None)

            def prepare_and_run() -> None:
                prepare()
                run()

            if self._do_bench:
                return self._do_bench(prepare_and_run, quantiles=(0.5, 0.2, 0.8))[0]
            return statistics.median(timing.measure(run, gpu, self._warmup_ms, self._total_ms, prepare))

        try:
            return {config: milliseconds(config) for config in self._progress(configs, "timing")}
        finally:
            for reset in resets:
                reset()
            if self._pre_hook:
                self._pre_hook(call.by_name, reset_only=True)
            gpu.driver.synchronize(gpu.number)


def autotune(configs: Iterable[Config], key: Sequence[str], *args: Any, **settings: Any) -> Callable[[Any], Autotuner]:
    """Launches a kernel with the fastest of `configs`, and searches again when an argument named in `key` is new.

    The search runs the kernel many times on the launch's own arguments. List the arrays that it accumulates into in
    `reset_to_zero`, or those that must keep their contents in `restore_value`; `pre_hook(arguments, reset_only=False)`
    and `post_hook(arguments, exception)` run around each timed call. `prune_configs_by` may hold
    `early_config_prune(configs, named_args, **kwargs)`, and `perf_model(**arguments)` with `top_k`. `warmup` and `rep`
    are milliseconds for each configuration, unless `do_bench` replaces the timer. The winner is kept on disk unless
    `cache_results` is False. Configurations that do not compile are skipped with a warning. The simulator times
    nothing: it runs the first configuration that fits.
    """
    return lambda fn: Autotuner(fn, configs, key, *args, **settings)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Any], Heuristics]:
    """Computes constexprs or options at each launch: `values` maps a name to a function of the arguments by name."""
    return lambda fn: Heuristics(fn, values)
