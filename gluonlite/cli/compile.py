"""`gluonlite compile` writes the stages of a kernel and how to launch it. `gluonlite report` says what it uses."""

from __future__ import annotations

import json
import runpy
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from gluonlite import layouts
from gluonlite.core.errors import Error, LaunchError, PerformanceWarning
from gluonlite.core.function import Parameter
from gluonlite.core.signature import Argument, Constant, Scalar
from gluonlite.language._constexpr import unwrap
from gluonlite.runtime import ahead, compiled, devices, options
from gluonlite.runtime.arguments import parameters_of
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.jit import GluonJITFunction, Launchable

_C_TYPES = {
    "P": "void *", "128s": "CUtensorMap", "?": "bool", "f": "float", "d": "double",
    "b": "int8_t", "h": "int16_t", "i": "int32_t", "q": "int64_t",
    "B": "uint8_t", "H": "uint16_t", "I": "uint32_t", "Q": "uint64_t",
}  # fmt: skip
_SYNTAX = (
    "a type such as i32 or *fp16; with :16, its value is promised to be a multiple of 16; "
    "tensordesc<fp16[128,64]> with an optional layout before the >; or a Python expression, for a constexpr"
)


_Source = Annotated[str, typer.Argument(help="FILE.py:KERNEL, or a FILE.mlir that `gluonlite compile` wrote.")]
_Assignments = Annotated[
    list[str] | None, typer.Argument(help=f"NAME=VALUE for parameters and launch options. A VALUE is {_SYNTAX}.")
]
_TargetName = Annotated[str | None, typer.Option(help="Default: the GPU's, else GLUONLITE_TARGET, else sm_90a.")]


def report_on_kernel(source: _Source, arguments: _Assignments = None, target: _TargetName = None) -> None:
    """Show a kernel's registers, spills, occupancy and shared memory, and what the compiler added. Needs no GPU."""
    with warnings.catch_warnings(action="ignore", category=PerformanceWarning):  # The report ends with them.
        print(_kernel_from(source, arguments, target).report())


def compile_kernel(
    source: _Source,
    arguments: _Assignments = None,
    target: _TargetName = None,
    stages: Annotated[
        list[str] | None,
        typer.Option(
            "--stage", "-s", help="mlir, llir, ptx, cubin, sass, amdgcn or hsaco; repeatable. Default: all but sass."
        ),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(),
) -> None:
    """Compile a kernel with no GPU. Writes KERNEL.STAGE for each stage, and KERNEL.json with how to launch it."""
    kernel = _kernel_from(source, arguments, target)
    asm = kernel.asm
    if unknown := [stage for stage in stages or () if stage not in asm]:
        raise LaunchError(f"{kernel.metadata.target.name} has no stage {min(unknown)}", fix=f"use {', '.join(asm)}")
    files = {f"{kernel.name}.{stage}": asm[stage] for stage in stages or asm}
    # Registers and spills come from the assembler, which is not run unless the binary is wanted.
    description = _description(kernel, assembled=any(isinstance(content, bytes) for content in files.values()))
    files[f"{kernel.name}.json"] = json.dumps(description, indent=2) + "\n"
    try:
        output.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (output / name).write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise Error(f"cannot write to {output}", cause=str(error), fix="choose another --output") from None
    _print(description)
    print("wrote", ", ".join(str(output / name) for name in files))


def _kernel_from(source: str, assignments: list[str] | None, target: str | None) -> CompiledKernel:
    if not source.endswith(".mlir"):
        return _from_python(source, assignments or [], target)
    if assignments or target:
        raise LaunchError("tile IR has its arguments and target compiled in", fix="leave them out")
    return _from_tile_ir(_existing(source))


def _existing(name: str) -> Path:
    if not Path(name).is_file():
        raise Error(f"there is no file {name!r}", fix="name a kernel as FILE.py:KERNEL, or a FILE.mlir")
    return Path(name)


def _from_tile_ir(path: Path) -> CompiledKernel:
    from gluonlite import backends
    from gluonlite.ir import mlir, types

    targets = {name: facts for each in backends.backends.values() for name, facts in each.compiler.targets.items()}
    kernel = mlir.from_text(path.read_text(encoding="utf-8-sig", errors="replace"), targets)
    parameters: list[tuple[str, str]] = []
    for value in kernel.body.arguments:
        is_map = isinstance(value.type, types.DescriptorType)
        parameters += [(value.name, "128s")] if is_map else parameters_of(value.name, Scalar(value.type))
    return compiled.build(kernel, compiled.key_of_trace(kernel), tuple(parameters), use_disk=False)


def _from_python(source: str, assignments: list[str], target: str | None) -> CompiledKernel:
    file, _, name = source.rpartition(":")
    path = _existing(file or name).resolve()
    sys.path.insert(0, str(path.parent))
    scope = runpy.run_path(str(path), run_name=path.stem)
    kernels: dict[str, Any] = {
        name: getattr(value, "_kernel", value) for name, value in scope.items() if isinstance(value, Launchable)
    }
    if name not in kernels:
        raise Error(
            f"{path.name} has no kernel {name!r}", fix=f"name one of {', '.join(kernels) or 'its jit functions'}"
        )
    function: GluonJITFunction = kernels[name]
    scope = vars(layouts) | scope
    if malformed := [text for text in assignments if "=" not in text]:
        raise LaunchError(f"{malformed[0]!r} is not an argument", fix="write NAME=VALUE")
    texts = dict(text.split("=", 1) for text in assignments)
    options.check({key: text for key, text in texts.items() if key not in function.arg_names}, name, function.arg_names)
    signature = {
        item.name: _argument(function, item, texts.pop(item.name, None), scope) for item in function.parameters
    }
    given = {option: _evaluate(option, text, scope) for option, text in texts.items()}
    return function._specialize(signature, given, devices.device_info(target=target).target, use_disk=True)[0]


def _argument(function: GluonJITFunction, parameter: Parameter, text: str | None, scope: dict[str, Any]) -> Argument:
    if text is None:
        if parameter.type is not None:
            return Scalar(parameter.type)
        if parameter.name not in function._binder.defaults:
            raise LaunchError(
                f"`{function.name}` needs its argument `{parameter.name}`", fix=f"add {parameter.name}=VALUE: {_SYNTAX}"
            )
        default = unwrap(function._binder.defaults[parameter.name])
        return Constant(default)
    typed = ahead.parse_argument(text, lambda layout: _evaluate(parameter.name, layout, scope))
    if typed is not None:
        return Constant(typed.type) if parameter.is_constexpr and isinstance(typed, Scalar) else typed
    return Constant(_evaluate(parameter.name, text, scope))


def _evaluate(name: str, text: str, scope: dict[str, Any]) -> Any:
    try:
        return unwrap(eval(text, scope))
    except Error:
        raise
    except Exception as error:
        raise LaunchError(f"cannot read {name}={text}", cause=repr(error), fix=f"give {_SYNTAX}") from None


def _description(kernel: CompiledKernel, assembled: bool) -> dict[str, Any]:
    metadata = kernel.metadata
    return {
        "format": 1,
        "symbol": metadata.name,
        "target": metadata.target.name,
        "threads_per_block": metadata.threads,
        "blocks_per_cluster": metadata.num_ctas,
        "dynamic_shared_bytes": metadata.shared,
        "global_scratch_bytes_per_block": metadata.global_scratch_size,
        "dependent_launch": metadata.launch_pdl,
        "cooperative_launch": metadata.launch_cooperative_grid,
        "parameters": [{"name": name, "type": _C_TYPES[code]} for name, code in metadata.parameters],
        "resources": kernel.resources if assembled else {"shared bytes": metadata.shared},
    }


def _print(description: Mapping[str, Any]) -> None:
    declarations = ", ".join(f"{item['type']} {item['name']}".replace("* ", "*") for item in description["parameters"])
    print(f"{description['symbol']}({declarations}) for {description['target']}")
    print("  uses   ", ", ".join(f"{count} {what}" for what, count in description["resources"].items()))
    threads, shared = description["threads_per_block"], description["dynamic_shared_bytes"]
    print(f"  launch  {threads} threads to a CTA, with {shared} bytes of dynamic shared memory")
    if (cluster := description["blocks_per_cluster"]) > 1:
        print(f"          multiply the grid's first extent by {cluster}, the size of a cluster")
    if scratch_bytes := description["global_scratch_bytes_per_block"]:
        print(f"          pass {scratch_bytes} bytes for each CTA, aligned to 128, as global_scratch")
