"""Turns llvmlite's objects into steps.

A vector or a structure becomes a list of registers, so building one or taking it apart costs nothing at run time.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.core.location import Location
from gluonlite.core.program import Note, Program
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import LOAD, SITE_MASK, STORE, AccessKind, Scope
from gluonlite.simulator.memory.checked import Order, Space
from gluonlite.simulator.memory.shared_memory import RANK_SHIFT
from gluonlite.simulator.report import watches, work
from gluonlite.simulator.translate import operations, undefined
from gluonlite.simulator.translate.arithmetic import signed
from gluonlite.simulator.translate.steps import BasicBlock, Edge, InstructionSet, Register, Role, StepCode
from gluonlite.simulator.values import BOOL, F16, F32, F64, U16, U64, UNSIGNED, named_dtype

if TYPE_CHECKING:
    from llvmlite import ir

_SCALARS: dict[str, np.dtype] = {"i1": BOOL, "half": F16, "float": F32, "double": F64}
_SCALARS |= {f"i{8 * size}": dtype for size, dtype in UNSIGNED.items()}
_SHARED_SPACE = 3
_SCOPES = {"wavefront": Scope.CTA, "workgroup": Scope.CTA, "agent": Scope.DEVICE, None: Scope.DEVICE}
_BOTH_WAYS = ("acq_rel", "seq_cst")
_KEPT_PROGRAMS = 16
_prepared: dict[int, StepCode] = {}


def prepare(program: Program, models: InstructionSet) -> StepCode:
    """Returns the steps of `program`. Those of the last few programs are kept."""
    code = _prepared.pop(id(program), None) or _translate(program, models)
    _prepared[id(program)] = code
    for key in list(_prepared)[:-_KEPT_PROGRAMS]:
        _prepared.pop(key, None)
    return code


def _translate(program: Program, models: InstructionSet) -> StepCode:
    """A phi that `undef` reaches needs a mask from the start, so finding such a phi means translating again."""
    undefined_phis: set[int] = set()
    while True:
        count = len(undefined_phis)
        code = _Translator(program, models, undefined_phis).translate()
        if len(undefined_phis) == count:
            return code


class _Translator:
    def __init__(self, program: Program, models: InstructionSet, undefined_phis: set[int]) -> None:
        from llvmlite import ir

        self._undefined_phis = undefined_phis
        self._ir = ir
        self._program = program
        self.code = StepCode(program, models)
        self.code.note = next(iter(program.notes.values()), Note(Location(program.function.name, 1), ""))
        self._values: dict[int, list[Register]] = {}
        self._types: dict[int, tuple[ir.Type, list[np.dtype]]] = {}
        self._private: set[int] = set()
        """These are pointers into an `alloca`. Only the arguments of a print live there, and the marker shows those."""

    def translate(self) -> StepCode:
        code, function, notes = self.code, self._program.function, self._program.notes
        for argument in function.args:
            code.parameters.append(code.register(self._dtypes(argument.type)[0], fixed=True))
            self._values[id(argument)] = code.parameters[-1:]
            if isinstance(argument.type, self._ir.PointerType):
                code.origins.pointers.add(code.parameters[-1].slot)
            elif code.parameters[-1].dtype == U64:
                code.origins.untraceable.add(code.parameters[-1].slot)
        successors, meter = [], work.Meter(code) if self._program.probes else None
        for block in function.blocks:
            code.blocks.append(BasicBlock())
            for instruction in block.instructions[:-1]:
                code.note = notes.get(instruction, code.note)
                if meter:
                    meter.count(instruction)
                self._values[id(instruction)] = self._instruction(instruction)
            code.note = notes.get(block.terminator, code.note)
            if meter:
                meter.count(block.terminator)
            successors.append(self._terminator(block.terminator))
            code.blocks[-1].notes.append(code.note)
        numbers = {id(block): number for number, block in enumerate(function.blocks)}
        for block, prepared, targets in zip(function.blocks, code.blocks, successors, strict=True):
            prepared.edges = [self._edge(block, prepared, target, numbers[id(target)]) for target in targets]
        if len(code.sites) > SITE_MASK:
            raise code.unsupported(f"a kernel that touches memory from over {SITE_MASK:,} places")
        code.finish()
        return code

    def _edge(self, block: ir.Block, prepared: BasicBlock, target: ir.Block, number: int) -> Edge:
        edge = Edge(number, [], [])
        for phi in target.instructions:
            if phi.opname != "phi":
                break
            value = next(value for value, source in phi.incomings if source is block)
            sources, phis, masks = self._operand(value), self._values[id(phi)], self.code.undefined.masks
            if phis[0].slot in masks:
                sources, phis = ([*own, *map(self.code.undefined.mask_of, own)] for own in (sources, phis))
            elif any(source.slot in masks for source in sources):
                self._undefined_phis.add(id(phi))
            edge.sources.extend(self.code.use(sources, prepared))
            edge.phis.extend(register.slot for register in phis)
        # Edges blend into phis themselves.
        self.code.blocks[number].exported.difference_update(edge.phis)
        return edge

    def _terminator(self, branch: Any) -> list[ir.Block]:
        code = self.code
        if branch.opname == "br" and len(branch.operands) == 3:
            condition, if_true, if_false = branch.operands
            code.undefined.forbid(self._operand(condition), None, "a branch")
            (code.blocks[-1].selector,) = code.use(self._operand(condition))
            return [if_false, if_true]
        if branch.opname not in ("br", "ret void"):
            raise code.unsupported(f"the LLVM instruction `{branch.opname}`")
        return list(branch.operands)

    def _dtypes(self, kind: Any) -> list[np.dtype]:
        """Returns the type of each scalar in `kind`."""
        if id(kind) not in self._types:
            self._types[id(kind)] = kind, list(self._flatten(kind))
        return self._types[id(kind)][1]

    def _flatten(self, kind: Any) -> Iterator[np.dtype]:
        if isinstance(kind, self._ir.PointerType):
            yield U64
        elif hasattr(kind, "elements"):
            for element in kind.elements:
                yield from self._dtypes(element)
        elif (name := str(kind)) == "bfloat":
            yield named_dtype("bfloat16")
        elif name in _SCALARS:
            yield _SCALARS[name]
        elif name != "void":
            raise self.code.unsupported(f"the LLVM type `{name}`")

    def _operand(self, value: Any) -> list[Register]:
        known = self._values.get(id(value))
        if known is not None:
            return known
        code, ir = self.code, self._ir
        if isinstance(value, ir.GlobalVariable) and value.addrspace == _SHARED_SPACE:
            start = code.models.shared_start
            registers = [code.ask(lambda cohort: (cohort.cta.rank << RANK_SHIFT) + start, U64, fixed=True)]
            self._values[id(value)] = registers
            return registers
        if isinstance(value, ir.GlobalValue):
            return [code.constant(0, U64)]
        if not isinstance(value, ir.Constant):
            raise code.unsupported(f"a use of `{value}` before its definition")
        dtypes, constant = self._dtypes(value.type), value.constant
        if isinstance(constant, list | tuple):
            return [register for item in constant for register in self._operand(item)]
        if constant is None:
            return [code.constant(0, dtype) for dtype in dtypes]
        if constant is ir.Undefined or constant in ("undef", "poison"):
            return [self._undefined(dtype) for dtype in dtypes]
        if isinstance(constant, str):
            return [self._spelt_constant(constant, dtypes[0])]
        return [code.constant(constant & 1 if dtypes[0] == BOOL else constant, dtypes[0])]

    def _undefined(self, dtype: np.dtype) -> Register:
        code = self.code
        register = code.compute(lambda zero: zero, dtype, code.constant(0, dtype))
        code.undefined.masks[register.slot] = code.constant(True, BOOL)
        return register

    def _phi(self, phi: Any, dtypes: list[np.dtype]) -> list[Register]:
        registers = [self.code.register(dtype) for dtype in dtypes]
        if id(phi) in self._undefined_phis:
            self.code.undefined.masks.update((register.slot, self.code.register(BOOL)) for register in registers)
        return registers

    def _spelt_constant(self, text: str, dtype: np.dtype) -> Register:
        if text.startswith(("0xR", "0xH")):
            return self.code.reinterpret(self.code.constant(int(text[3:], 16), U16), dtype)
        if text.startswith("0x"):
            return self.code.constant(np.uint64(int(text, 16)).view(F64), dtype)
        raise self.code.unsupported(f"the constant expression `{text}`")

    def _scalar(self, value: Any) -> Register:
        return self._operand(value)[0]

    def _map(
        self, name: str, function: operations.Function, dtypes: list[np.dtype], operands: Any, flags: Sequence[str]
    ) -> list[Register]:
        """Applies the elementwise instruction or intrinsic `name`, and checks what LLVM requires of its operands."""
        code, lists, results = self.code, [self._operand(operand) for operand in operands], []
        rules, float_rules = list(undefined.rules_of(name, flags, dtypes[0])), list(undefined.float_rules(flags))
        for index, dtype in enumerate(dtypes):
            own = [registers[index % len(registers)] for registers in lists]
            for rule in rules:
                self._check(name, rule, own)
            results.append(code.apply(function, dtype, *own))
            for rule, register in itertools.product(float_rules, [*own, results[-1]]) if float_rules else ():
                self._check(name, rule, [register])
        return results

    def _check(self, name: str, rule: undefined.Precondition, operands: Sequence[Register]) -> None:
        broken = self.code.compute(rule.is_broken, BOOL, *(operands[position] for position in rule.operands))
        self.code.forbid(broken, f"`{name}` {rule.what}")

    def _instruction(self, instruction: Any) -> list[Register]:
        code, name, operands = self.code, instruction.opname, instruction.operands
        if name == "alloca" or (operands and name != "call" and id(operands[name == "store"]) in self._private):
            if name == "load":
                raise code.unsupported("a load from an `alloca`")
            self._private.add(id(instruction))
            return [code.constant(0, U64)]
        dtypes = self._dtypes(instruction.type)
        match name:
            case "call":
                return self._call(instruction, dtypes)
            case "phi":
                return self._phi(instruction, dtypes)
            case "extractvalue":
                start = self._position(operands[0].type, instruction.indices)
                return self._operand(operands[0])[start : start + len(dtypes)]
            case "extractelement" | "insertelement" if isinstance(operands[-1], self._ir.Constant):
                vector, at = self._operand(operands[0]), operands[-1].constant
                if name == "extractelement":
                    return [vector[at]]
                return [*vector[:at], self._scalar(operands[1]), *vector[at + 1 :]]
            case "bitcast":
                return code.regroup(self._operand(operands[0]), dtypes[0])
            case "getelementptr":
                return [self._offset(instruction)]
            case "icmp" | "fcmp":
                return self._map(name, operations.comparison(name, instruction.op), dtypes, operands, instruction.flags)
            case "load" | "load atomic" | "store" | "store atomic" | "atomicrmw" | "cmpxchg":
                return self._access(instruction, dtypes)
            case "fence":
                return code.effect(checked.fence) if _SCOPES[instruction.targetscope] == Scope.DEVICE else []
        function = dtypes and (operations.plain(name, dtypes[0]) or operations.cast(name, dtypes[0]))
        if not function:
            raise code.unsupported(f"the LLVM instruction `{name}`")
        results = self._map(name, function, dtypes, operands, instruction.flags)
        if name in ("inttoptr", "ptrtoint"):
            casts = code.origins.from_integers if name == "inttoptr" else code.origins.to_integers
            casts.update(register.slot for register in results)
        return results

    def _access(self, instruction: Any, dtypes: list[np.dtype]) -> list[Register]:
        code, name = self.code, instruction.opname.split()[0]
        pointer, *operands = instruction.operands[:: -1 if name == "store" else 1]
        values = [register for operand in (pointer, *operands) for register in self._operand(operand)]
        code.address(values[0])
        space = Space.SHARED if pointer.type.addrspace == _SHARED_SPACE else Space.GLOBAL
        ordering = getattr(instruction, "ordering", "monotonic" if getattr(instruction, "volatile", False) else None)
        order = Order(ordering in ("acquire", *_BOTH_WAYS), ordering in ("release", *_BOTH_WAYS))
        scope = _SCOPES[getattr(instruction, "scope", None)] if ordering else Scope.NONE
        if name == "store":
            return code.effect(
                checked.store(space, code.site(replace(STORE, scope=scope)), order if ordering else None), values
            )
        zeros = [code.constant(0, dtype) for dtype in dtypes[: -1 if name == "cmpxchg" else None]]
        if name == "load":
            site = code.site(replace(LOAD, scope=scope))
            load = checked.load(space, site, dtypes[0], len(dtypes), order if ordering else None)
            return code.loaded(site, code.effect(load, values, results=zeros))
        change = operations.ATOMICS.get(operation := getattr(instruction, "operation", name))
        if change is None:
            raise code.unsupported(f"the LLVM instruction `atomicrmw {operation}`")
        site = code.site(AccessKind("atomic", writes=True, scope=scope))
        old = code.effect(checked.atomic(space, site, order, change, len(zeros), returns=True), values, results=zeros)
        return [*old, code.apply(operator.eq, BOOL, old[0], values[1])] if name == "cmpxchg" else old

    def _position(self, kind: Any, indices: list[int]) -> int:
        """Returns how many scalars of the aggregate `kind` come before the member at `indices`."""
        position = 0
        for index in indices:
            members = kind.elements
            flat = len(self._dtypes(kind)) == len(members)
            position += index if flat else sum(len(self._dtypes(members[i])) for i in range(index))
            kind = members[index]
        return position

    def _offset(self, instruction: Any) -> Register:
        code, pointer, kind = self.code, self._scalar(instruction.pointer), instruction.source_etype
        for depth, index in enumerate(instruction.indices):
            kind = kind.element if depth else kind
            size = code.constant(sum(dtype.itemsize for dtype in self._dtypes(kind)), U64)
            step = code.apply(lambda index, size: signed(index).astype(U64) * size, U64, self._scalar(index), size)
            pointer = code.apply(operator.add, U64, pointer, step)
        if instruction.inbounds:
            check = undefined.leaves_allocation(code.note, instruction.pointer.type.addrspace == _SHARED_SPACE)
            code.effect(check, [self._scalar(instruction.pointer), pointer], role=Role.OBSERVES)
        return pointer

    def _call(self, call: Any, dtypes: list[np.dtype]) -> list[Register]:
        code, callee = self.code, call.callee
        if isinstance(callee, self._ir.InlineAsm):
            return self._assembly(call)
        name = callee.name
        if name in ("llvm.trap", "__assertfail") or (name, code.note.op) == ("llvm.donothing", "gl.assert"):
            return code.effect(_fail(code.note, f"assertion failed: {code.note.text}".rstrip(": ")))
        if name == "llvm.donothing":
            if code.note.watches or code.note.text or code.note.op == "gl.breakpoint":
                held = [self._scalar(value) for watch in code.note.watches for value in watch.registers.values()]
                code.effect(watches.marker(code.note), held, role=Role.OBSERVES)
            return []
        if name == "llvm.assume":
            broken = code.apply(operator.invert, BOOL, self._scalar(call.args[0]))
            return code.effect(
                _fail(code.note, "this assumption is false", "correct or remove the `assume`"), guard=broken
            )
        if name == "vprintf":
            return [code.constant(0, dtype) for dtype in dtypes]
        if name.startswith("llvm.") and dtypes:
            stem = name.split(".")[1]
            if function := operations.INTRINSICS.get(stem) or operations.cast(stem, dtypes[0]):
                return self._map(f"llvm.{stem}", function, dtypes, call.args, call.fastmath)
        return code.models.call(code, name, [register for x in call.args for register in self._operand(x)], dtypes)

    def _assembly(self, call: Any) -> list[Register]:
        code = self.code
        members = call.type.elements if isinstance(call.type, self._ir.BaseStructType) else [call.type]
        outputs = [dtypes for member in members if (dtypes := self._dtypes(member))]

        def packed(dtypes: list[np.dtype]) -> np.dtype:
            return dtypes[0] if len(dtypes) == 1 else UNSIGNED[dtypes[0].itemsize * len(dtypes)]

        operands = [
            parts[0] if len(parts) == 1 else code.regroup(parts, packed([part.dtype for part in parts]))[0]
            for parts in map(self._operand, call.args)
        ]
        results = code.models.assembly(code, call.callee.asm, call.callee.constraint, operands, [*map(packed, outputs)])
        if len(results) == len(self._dtypes(call.type)):
            return results
        return [part for x, dtypes in zip(results, outputs, strict=True) for part in code.regroup([x], dtypes[0])]


def _fail(note: Note, summary: str, fix: str = "check the launch's arguments, and the condition") -> Any:
    def effect(threads: Threads) -> None:
        raise KernelFault("assertion", summary, cause=f"first in {threads.describe_first(note)}", fix=fix)

    return effect
