"""Decorators that choose a kernel's constexprs at launch: `autotune` by timing, `heuristics` by rule."""

from __future__ import annotations

import os
import statistics
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gluonlite.core import arrays
from gluonlite.core.backend import HostDescriptor
from gluonlite.core.errors import CompilationError, Error, LaunchError, LayoutError
from gluonlite.runtime import cache, devices, memory, timing
from gluonlite.runtime.arguments import constant_kind
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.devices import Gpu
from gluonlite.runtime.fingerprint import Fingerprint, compiler_version
from gluonlite.runtime.jit import GluonJITFunction, Launchable
from gluonlite.runtime.plan import WARMUP


@dataclass(eq=False)
class Config:
    """One candidate for `autotune`: constexprs in `kwargs`, and launch options.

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
        """The keywords that this configuration adds to a launch."""
        options = {name: getattr(self, name) for name in ("num_warps", "num_ctas", "num_stages", "maxnreg")}
        return {name: value for name, value in options.items() if value is not None} | self.kwargs

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.all_kwargs().items())


class _Decorator(Launchable):
    """A layer over a kernel, or over another layer, which is `fn`."""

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
    """What `heuristics` makes of a kernel."""

    def __init__(self, fn: Launchable, values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> None:
        super().__init__(fn)
        self.values = values

    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        known = self._by_name(args, kwargs)
        for name, rule in self.values.items():
            known[name] = kwargs[name] = rule(known)
        return self.fn._launch(grid, *args, **kwargs)


class _Call(NamedTuple):
    """The launch that is being tuned."""

    grid: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    by_name: dict[str, Any]


def _array_in(argument: Any) -> Any:
    return argument.base if isinstance(argument, HostDescriptor) else argument


class Autotuner(_Decorator):
    """What `autotune` makes of a kernel.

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
        self._lock = threading.RLock()

    def _launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        if not self._tuned_names.isdisjoint(kwargs):
            names = ", ".join(sorted(self._tuned_names & kwargs.keys()))
            raise LaunchError(
                f"the launch passes {names}, which autotune chooses", fix="leave that to the configurations"
            )
        call = _Call(grid, args, kwargs, self._by_name(args, kwargs))
        if grid is WARMUP:
            return next(iter(self._compile(self._candidates(call), call).values()))
        typed = [_array_in(argument) for argument in call.by_name.values()]
        problem = (
            *[constant_kind(call.by_name.get(name)) for name in self.keys],
            *[(item.dtype, getattr(item, "device", None)) for item in typed if hasattr(item, "dtype")],
            kwargs.get("target"),
        )
        config = self.cache.get(problem)
        if config is None:
            with self._lock:
                config = self.cache[problem] = self.cache.get(problem) or self._choose(call)
        self.best_config = config
        return self._run(config, call)

    def _run(self, config: Config, call: _Call, warmup: bool = False) -> CompiledKernel:
        keywords = config.all_kwargs() | call.kwargs
        if config.pre_hook:
            config.pre_hook(call.by_name | keywords)
        return self.fn._launch(WARMUP if warmup else call.grid, *call.args, **keywords)

    def _candidates(self, call: _Call) -> list[Config]:
        configs, positional = self.configs, dict(zip(self.arg_names, call.args))
        if prune := self._pruning.get("early_config_prune"):
            configs = list(prune(list(configs), positional, **call.kwargs))
        if not configs:
            raise LaunchError("early_config_prune left no configuration", fix="return at least one")
        if model := self._pruning.get("perf_model"):
            kept = self._pruning.get("top_k", 1.0)
            count = max(1, int(len(self.configs) * kept)) if isinstance(kept, float) and kept <= 1 else int(kept)
            configs = sorted(configs, key=lambda config: model(**config.all_kwargs() | call.by_name))[:count]
        return configs

    def _choose(self, call: _Call) -> Config:
        configs = self._candidates(call)
        views = [arrays.view(item) for item in map(_array_in, call.by_name.values()) if arrays.is_array(item)]
        gpu = devices.gpu_for(devices.place_of(views[0]) if views else None, call.kwargs.get("target"))
        if gpu is None or len(configs) == 1:
            return next(iter(self._compile(configs, call, first_only=True)))
        problem = [call.by_name.get(name) for name in self.keys], [view.dtype for view in views]
        fingerprint = Fingerprint(self._kernel, [config.all_kwargs() for config in configs], problem)
        key = cache.key_of(
            "autotune", compiler_version(), fingerprint.digest, gpu.device.name, call.kwargs.get("target")
        )
        if self._on_disk and (entry := cache.load(key)):
            return configs[entry[0]]
        self.configs_timings = self._time(list(self._compile(configs, call)), call, gpu)
        best = min(self.configs_timings, key=self.configs_timings.__getitem__)
        if self._on_disk:
            cache.store(key, configs.index(best))
        return best

    def _progress(self, configs: list[Config], action: str) -> Iterable[Config]:
        from tqdm import tqdm

        return tqdm(configs, f"{action} {self.__name__}", unit="config", leave=False, disable=None, delay=0.5)

    def _compile(self, configs: list[Config], call: _Call, first_only: bool = False) -> dict[Config, CompiledKernel]:
        """The configurations that fit. While one is in LLVM or the assembler, the next goes through the frontend."""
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

    def _time(self, configs: list[Config], call: _Call, gpu: Gpu) -> dict[Config, float]:
        resets = [memory.zeroer(_array_in(call.by_name[name]), gpu) for name in self._zeroed]
        resets += [memory.restorer(_array_in(call.by_name[name]), gpu) for name in self._restored]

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
    """Launch a kernel with the fastest of `configs`, searching again whenever an argument named in `key` is new.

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
    """Compute constexprs or options at each launch: `values` maps a name to a function of the arguments by name."""
    return lambda fn: Heuristics(fn, values)
