"""A chip with Ampere's instructions, whose binary is a count of them. Nobody has built one."""

from types import MappingProxyType

import gluonlite as gluon
from gluonlite import backends
from gluonlite.backends import Binary, Compiler, Driver


def ampere():
    return backends.backends["nvidia"].compiler


class ToyCompiler(Compiler):
    targets = MappingProxyType({"toy1": backends.Target("toy1", "toy", 1, 32, 1024, "nvidia", frozenset({"cuda"}))})
    assembly_stage, binary_stage = "listing", "count"

    def assembler_version(self):
        return "toy assembler 1"

    def lower(self, kernel):
        return ampere().lower(kernel)

    def emit(self, program):
        return "\n".join(step.opname for block in program.function.blocks for step in block.instructions)

    def assemble(self, program, assembly, chip, kernel):
        return Binary(str(len(assembly().splitlines())).encode(), registers=7, spills=0)

    def models(self):
        return ampere().models()


class ToyDriver(Driver):
    device_kind = 12

    def devices(self, *_):
        raise gluon.DriverError("no toy is plugged in")

    current_device = device_of = load = allocate = free = copy = clear = devices
    synchronize = record_event = elapsed_ms = devices
