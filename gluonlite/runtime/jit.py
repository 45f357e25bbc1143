"""`@jit` makes a kernel, and this is the path from `kernel[grid](...)` to the driver.

A launch reads each argument into its kind, and looks up the plan for those kinds and options. If there is none, or
Python that the kernel reads has changed, the kernel is traced. Its compiled code is then looked up by that trace, first
in the process and then on disk. After one launch on a GPU, a shortcut finds the plan more quickly.
"""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from gluonlite.core import arrays
from gluonlite.core.arrays import Place
from gluonlite.core.errors import LaunchError
from gluonlite.core.function import JitFunction
from gluonlite.core.signature import Argument, Constant, TupleArgument
from gluonlite.core.target import Options, Target
from gluonlite.language._constexpr import constexpr_function
from gluonlite.runtime import compiled, devices, forking, shortcuts, streams
from gluonlite.runtime import options as launch_options
from gluonlite.runtime.arguments import ArgumentKind, Readers, parameters_of
from gluonlite.runtime.binding import Binder
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.plan import WARMUP, LaunchPlan
from gluonlite.runtime.watches import Watcher, watch

if TYPE_CHECKING:
    from gluonlite.ir import Kernel

__all__ = ["GluonJITFunction", "JITFunction", "MockTensor", "constexpr_function", "jit"]

Grid = Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

_VERSIONS_KEPT = 8
"""A program may switch a global back and forth, so this many traces are kept for one signature."""


class Launchable:
    """A kernel, and any decorator over one, is launched as `thing[grid](*args, **kwargs)`."""

    arg_names: list[str]
    _launch: Callable[..., CompiledKernel]
    __iter__ = None  # Or Python would iterate over it for ever through `__getitem__`.

    def __getitem__(self, grid: Grid) -> Callable[..., CompiledKernel]:
        """Gives the function that launches over `grid`, which is up to three extents or a function that gives them."""
        # A bound method is Python's quickest partial application, but cannot bind None.
        return types.MethodType(self._launch, "None" if grid is None else grid)

    def run(self, *args: Any, grid: Grid | None, warmup: bool, **kwargs: Any) -> CompiledKernel:
        """Launches over `grid`, or with `warmup` only compiles."""
        return self.warmup(*args, grid=grid, **kwargs) if warmup else self._launch(grid, *args, **kwargs)

    def warmup(self, *args: Any, grid: Grid | None = None, **kwargs: Any) -> CompiledKernel:
        """Compiles for these arguments, with no launch and no need of a GPU. A dtype may stand for an aligned array."""
        return self._launch(WARMUP, *args, **kwargs)._finish()

    def __deepcopy__(self, memo: Any) -> Launchable:
        return self  # As for any other function.


class GluonJITFunction(JitFunction, Launchable):
    """`@jit` makes this kernel of a function. Other kernels may call it, and `kernel[grid](...)` launches it."""

    def __init__(
        self,
        fn: Callable[..., Any],
        version: Any = None,
        do_not_specialize: Iterable[int | str] | None = None,
        do_not_specialize_on_alignment: Iterable[int | str] | None = None,
        debug: bool | None = None,
        noinline: bool | None = None,
        repr: Callable[[Any], str] | None = None,
        launch_metadata: Any = None,
    ) -> None:
        super().__init__(fn)
        self.arg_names = list(self.signature.parameters)
        self._unspecialized = self._named(do_not_specialize or ())
        self._unaligned = self._named(do_not_specialize_on_alignment or ())
        self._version, self._debug, self._symbol = version, debug, repr
        self._plans: dict[tuple[Any, ...], LaunchPlan] = {}
        self._shortcut: shortcuts.Shortcut | None = None
        self._versions: dict[tuple[Any, ...], collections.deque[tuple[CompiledKernel, Watcher]]] = {}
        self._kernels: dict[tuple[Any, ...], CompiledKernel] = {}

    def _named(self, parameters: Iterable[int | str]) -> set[str]:
        names = set()
        for parameter in parameters:
            if parameter not in self.arg_names and parameter not in range(len(self.arg_names)):
                raise LaunchError(
                    f"`{self.name}` has no parameter {parameter!r}", fix=f"name one of {', '.join(self.arg_names)}"
                )
            names.add(parameter if isinstance(parameter, str) else self.arg_names[parameter])
        return names

    @functools.cached_property
    def _binder(self) -> Binder:
        readers = []
        for parameter in self.parameters:
            if parameter.name in launch_options.SHARED_WITH_PARAMETERS:
                parameter = dataclasses.replace(parameter, is_constexpr=True)
            by_value, by_alignment = parameter.name not in self._unspecialized, parameter.name not in self._unaligned
            readers.append(Readers(parameter, by_value=by_value, by_alignment=by_alignment))
        return Binder(self, readers, self._launch_bound)

    def _with_readers(self, readers: Sequence[Readers]) -> GluonJITFunction:
        """Gives a kernel of the same function and settings that reads its arguments in another way."""
        twin = copy.copy(self)
        twin._plans, twin._shortcut, twin._versions, twin._kernels = {}, None, {}, {}
        twin._binder = Binder(twin, readers, twin._launch_bound)
        twin._launch = twin._binder.entry
        return twin

    @functools.cached_property
    def _launch(self) -> Callable[..., CompiledKernel]:  # type: ignore[override]
        return self._binder.entry

    def _launch_bound(
        self,
        grid: Any,
        arguments: tuple[Any, ...],
        kinds: tuple[ArgumentKind, ...],
        values: list[Any],
        num_warps: Any,
        stream: Any,
        options: dict[str, Any],
    ) -> CompiledKernel:
        key = kinds, num_warps, *options.items()
        try:
            plan = self._plans.get(key)
        except TypeError:  # An option cannot be hashed, which making the plan will report.
            plan = None
        if plan is None or not plan.holds():
            given = options if num_warps is None else options | {"num_warps": num_warps}
            plan = self._plans[key] = self._plan(kinds, given, grid is WARMUP)
        if grid is WARMUP:
            return plan.kernel
        if plan.launcher is None:
            self._refuse_stand_ins(kinds)  # The plan may be one that `warmup` made.
        plan.launch(grid, arguments, values, stream)
        if plan.gpu and not plan.borrows:
            shortcut = self._shortcut = shortcuts.covering(self._shortcut, self._binder, grid, arguments)
            shortcut.remember(plan, arguments, num_warps, options)
        return plan.kernel

    def _plan(self, kinds: tuple[ArgumentKind, ...], given: dict[str, Any], warmup: bool) -> LaunchPlan:
        launch_options.check(given, self.name, self.arg_names)
        if not warmup:
            self._refuse_stand_ins(kinds)
        place = self._common_place(kinds)
        gpu = devices.gpu_for(place, given.get("target"))
        backend, target = devices.choose_target(gpu, given.get("target"))
        signature = {name: kind.argument for name, kind in zip(self.arg_names, kinds)}
        # The simulator needs the compiler's own objects, so the disk has nothing to offer it.
        kernel, holds = self._specialize(signature, given, target, use_disk=bool(gpu or warmup))
        if gpu and place and target.name in gpu.device.chips:
            kernel._meant_for = gpu
        if gpu is None:
            holds = _while_same(devices.default_target_name, holds)
        elif place is None:
            holds = _while_same(gpu.driver.current_device, holds)
        most_x, most_y, most_z = backend.compiler.max_grid
        sources = [source for kind in kinds for source in kind.streams]
        return LaunchPlan(
            kernel=kernel,
            gpu=gpu,
            holds=holds,
            stream=streams.source_for(gpu, sources),
            max_grid=(most_x // kernel.metadata.num_ctas, most_y, most_z),
            signature=signature,
            borrows=arrays.borrowed in sources,
        )

    def _launch_again(self, options: dict[str, Any], /, *args: Any, **kwargs: Any) -> CompiledKernel:
        return self._launch(*args, **options | kwargs)

    def _refuse_stand_ins(self, kinds: tuple[ArgumentKind, ...]) -> None:
        for name, kind in zip(self.arg_names, kinds):
            if kind.is_stand_in:
                raise LaunchError(
                    f"argument `{name}` of `{self.name}` is a dtype, which stands for an array only in `warmup`",
                    fix="pass an array, or annotate the parameter with gl.constexpr",
                )

    def _common_place(self, kinds: tuple[ArgumentKind, ...]) -> Place | None:
        found = [(name, place) for name, kind in zip(self.arg_names, kinds) for place in kind.places]
        for name, place in found[1:]:
            if place != found[0][1]:
                raise LaunchError(
                    f"the arrays passed to `{self.name}` are in different places",
                    cause=f"`{name}` is on {place}, but `{found[0][0]}` is on {found[0][1]}",
                    fix="put them all on one GPU, or all on the host to use the simulator",
                )
        return found[0][1] if found else None

    def _specialize(
        self, signature: Mapping[str, Argument], given: Mapping[str, Any], target: Target, use_disk: bool
    ) -> tuple[CompiledKernel, Watcher]:
        """Gives the kernel for a signature and options, and the watch that says whether it is still the right one."""
        constants = _constants(signature)
        shared = {name: constants[name] for name in launch_options.SHARED_WITH_PARAMETERS if name in constants}
        options = launch_options.parse({"debug": self._debug, **given, **shared}, target)
        key = *signature.values(), target.name, options
        versions = self._versions.setdefault(key, collections.deque(maxlen=_VERSIONS_KEPT))
        found = next(((kernel, holds) for kernel, holds in tuple(versions) if holds()), None)
        if found is None:
            with forking.collector_paused():
                trace = self._trace(signature, target, options)
                holds = watch([self, self._symbol, *_constants_in(signature.values())])
                found = self._compiled(trace, signature, use_disk), holds
            versions.appendleft(found)
        found[0]._launch = functools.partial(self._launch_again, dict(given))
        return found

    def _compiled(self, trace: Kernel, signature: Mapping[str, Argument], use_disk: bool) -> CompiledKernel:
        """Gives the kernel for a trace. Constexprs of the same types share it if they lead to the same trace."""
        trace_key = compiled.key_of_trace(trace, self._version)
        parameters = tuple(item for name, argument in signature.items() for item in parameters_of(name, argument))
        key = trace_key, parameters, *map(type, _constants_in(signature.values()))
        if key not in self._kernels:
            self._kernels[key] = compiled.build(trace, trace_key, parameters, use_disk)
        return self._kernels[key]

    def _trace(self, signature: Mapping[str, Argument], target: Target, options: Options) -> Kernel:
        with forking.delayed():
            from gluonlite import frontend

        trace = frontend.build_kernel(self, signature, target, options)
        if self._symbol is not None:
            trace.name = self._symbol(types.SimpleNamespace(constants=_constants(signature)))
        return trace


JITFunction = GluonJITFunction


def _constants(signature: Mapping[str, Argument]) -> dict[str, Any]:
    return {name: item.value for name, item in signature.items() if isinstance(item, Constant)}


def _constants_in(arguments: Iterable[Argument]) -> Iterator[Any]:
    for argument in arguments:
        if isinstance(argument, Constant):
            yield argument.value
        elif isinstance(argument, TupleArgument):
            yield from _constants_in(argument.items)


def _while_same(read: Callable[[], Any], holds: Watcher) -> Watcher:
    """Makes a watch that also fails once `read` gives something else."""
    expected = read()
    return lambda: read() == expected and holds()


def MockTensor(dtype: Any, shape: Sequence[int] | None = None) -> Any:
    """Stands for an aligned array in `warmup`, as the dtype itself does."""
    return arrays.element_type(dtype)


@overload
def jit(fn: Callable[..., Any]) -> GluonJITFunction: ...


@overload
def jit(
    *,
    version: Any = None,
    repr: Callable[[Any], str] | None = None,
    launch_metadata: Any = None,
    do_not_specialize: Iterable[int | str] | None = None,
    do_not_specialize_on_alignment: Iterable[int | str] | None = None,
    debug: bool | None = None,
    noinline: bool | None = None,
) -> Callable[[Callable[..., Any]], GluonJITFunction]: ...


def jit(fn: Callable[..., Any] | None = None, **settings: Any) -> Any:
    """Makes a function a kernel, which is compiled at its first launch with each kind of argument.

    By default the integer 1 is compiled in, and so is whether an integer or an address is a multiple of 16.
    `do_not_specialize` lists the parameters, by name or position, for which neither is done;
    `do_not_specialize_on_alignment` turns off only the second. `debug` turns on device assertions. `repr` names the
    compiled kernel, given an object whose `constants` are its constexprs. Changing `version` forces a recompile.
    `noinline` and `launch_metadata` are accepted and have no effect.
    """
    return functools.partial(GluonJITFunction, **settings) if fn is None else GluonJITFunction(fn, **settings)
