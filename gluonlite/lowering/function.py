"""Turns a kernel into one LLVM function: runs the passes, declares the function, and lowers each op by its rule."""

from __future__ import annotations

import re

from llvmlite import ir as llvm

import gluonlite.lowering.rules  # noqa: F401  (registers them)
from gluonlite.core.errors import OutOfResources
from gluonlite.core.program import Note, Program
from gluonlite.ir import Kernel
from gluonlite.lowering.context import Context
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_types import GLOBAL, I1, I8, VOID, Attributes
from gluonlite.lowering.pipeline import run_passes
from gluonlite.lowering.timeline.recorder import Recorder

_RESERVED = ("A7", "WARP_SZ", "function_name", "inlined_at", "shared_memory", "vprintf")
"""These are the words that ptxas refuses as a kernel's name, and the symbols that a kernel's own code may use."""


def _symbol(kernel: Kernel) -> str:
    """Returns a name that every assembler takes, and that is no keyword or library function of theirs."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda match: f"_{ord(match[0]):x}", kernel.name)
    plain = re.fullmatch(r"[A-Za-z]\w*|_[A-Za-z]\w*", name) and name not in _RESERVED
    return name if plain else f"kernel_{name}"


def _declare(hardware: Hardware) -> llvm.Function:
    module = llvm.Module()
    module.triple = hardware.triple
    shared = llvm.GlobalVariable(module, llvm.ArrayType(I8, 0), "shared_memory", addrspace=3)
    shared.linkage, shared.align = "external", 1024
    parameters = [hardware.parameter(value.type) for value in hardware.kernel.body.arguments]
    parameters += [(GLOBAL, [])] * bool(hardware.global_scratch_bytes)
    function = llvm.Function(
        module, llvm.FunctionType(VOID, [type for type, _ in parameters]), _symbol(hardware.kernel)
    )
    function.calling_convention = hardware.calling_convention
    function.attributes = Attributes(hardware.kernel_attributes())
    for argument, (_, attributes) in zip(function.args, parameters):
        argument.attributes = Attributes(attributes)
    return function


def lower(hardware: Hardware) -> Program:
    """Lowers `hardware.kernel`, which is changed on the way."""
    kernel, target = hardware.kernel, hardware.target
    if hardware.total_warps * target.warp_size > target.max_threads:
        raise OutOfResources(
            f"a block cannot have {hardware.total_warps} warps",
            cause=f"{target.name} allows {target.max_threads // target.warp_size}, workers included",
            fix="use fewer warps",
            location=kernel.location,
        )
    memory = run_passes(hardware)
    function = _declare(hardware)
    hardware.code = code = hardware.builder(function, Note(kernel.location, "gl.kernel"))
    cx = Context(hardware, code, memory)
    for value, argument in zip(kernel.body.arguments, function.args):
        cx.values[value] = {0: code.from_integer(argument, I1) if str(value.type) == "int1" else argument}
    cx.recorder = Recorder(cx, hardware.markers) if hardware.markers.request else None
    hardware.emit_body(cx)
    probes = cx.recorder.finish() if cx.recorder else None
    code.sweep()
    buffers = tuple(memory.shared_buffers.values())
    return Program(
        function=function,
        target=target,
        options=kernel.options,
        total_warps=hardware.total_warps,
        shared_bytes=max((buffer.offset + buffer.size_bytes for buffer in buffers), default=0),
        buffers=buffers,
        partitions=tuple(cx.partitions),
        notes=code.notes,
        additions=tuple(memory.additions),
        probes=probes,
        global_scratch_bytes=hardware.global_scratch_bytes,
        tensor_buffers=tuple(memory.tensor_buffers.values()),
    )
