"""LLVM's optimiser and code generator, for any vendor. Importing this module loads LLVM."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path

import llvmlite.binding as llvm

from gluonlite.core.program import Program

_FLAGS = (
    # Straight-line strength reduction takes time cubic in a thread's masked accesses, minutes for a large tile, and
    # saves next to nothing: lowering already derives its addresses from one base.
    "--opt-disable=slsr",
    # On AMD each masked load has a branch. Searching 200 blocks back for an equal load would take half of LLVM's time.
    "--memdep-block-number-limit=8",
)


@functools.cache
def target_machine(triple: str, chip: str, features: str = "", flags: tuple[str, ...] = ()) -> llvm.TargetMachine:
    """Returns the code generator for a chip.

    `flags` are LLVM's command-line options, which hold for the whole process.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for flag in _FLAGS + flags:
        _set_flag(flag)
    return llvm.Target.from_triple(triple).create_target_machine(chip, features, opt=3, codemodel="default")


@functools.cache
def _set_flag(flag: str) -> None:
    llvm.set_option("gluonlite", flag)


def calls_into(program: Program, prefix: str) -> bool:
    """Says whether the program declares a library function whose name starts with `prefix`."""
    return any(
        function.is_declaration and function.name.startswith(prefix) for function in program.function.module.functions
    )


def optimize(program: Program, machine: llvm.TargetMachine, libraries: Iterable[str | Path] = ()) -> llvm.ModuleRef:
    """Returns the program at O3, with what it calls from the bitcode files `libraries` inlined."""
    # A context of its own frees the module's types and metadata along with it.
    context = llvm.create_context()
    module = llvm.parse_assembly(str(program.function.module), context)
    module.data_layout = str(machine.target_data)
    for path in libraries:
        _link(module, llvm.parse_bitcode(Path(path).read_bytes(), context), program.function.name)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return module


def _link(module: llvm.ModuleRef, library: llvm.ModuleRef, kernel_name: str) -> None:
    library.triple, library.data_layout = module.triple, module.data_layout
    # The linker takes a link-once function only if something calls it, and the optimiser drops it once inlined.
    for function in library.functions:
        if not function.is_declaration and function.linkage == llvm.Linkage.external:
            function.linkage = llvm.Linkage.linkonce_odr
    module.link_in(library)
    for function in module.functions:
        if not function.is_declaration and function.name != kernel_name:
            function.linkage = llvm.Linkage.internal
