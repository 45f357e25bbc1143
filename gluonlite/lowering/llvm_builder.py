"""An LLVM builder that never repeats itself, folds address arithmetic, and keeps control flow structured."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir as llvm

from gluonlite.core.program import Note
from gluonlite.lowering.llvm_types import GENERIC, I1, I8, I32, I64, VOID, mangled, stored_bits

Number = Any
"""A number is an i32. It is a Python int while it is known, and otherwise an LLVM value."""
Predicate = Any
"""A predicate is an i1, or None for one that is always true."""


class _InlineAssembly(llvm.InlineAsm):
    """llvmlite writes the text between quotes as it is, so a quote or a backslash in it would end up as IR."""

    def descr(self, buffer: list[str]) -> None:
        text = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in self.asm.encode())
        buffer.append(f'asm {"sideeffect " * self.side_effect}"{text}", "{self.constraint}"\n')


class LlvmBuilder(llvm.IRBuilder):
    """Each instruction gets the current `note`. Blocks are laid out in the order that `start` is called."""

    def __init__(self, function: llvm.Function, note: Note) -> None:
        super().__init__(function.append_basic_block())
        self.note = note
        self.notes: dict[llvm.Instruction, Any] = {}
        self._known: dict[Any, Any] = {}
        self._constants: dict[Any, llvm.Constant] = {}
        self._unpacked: dict[int, tuple[llvm.Value, int]] = {}
        self.module.context = llvm.Context()  # the default one keeps every named type of the process
        self._structures: dict[tuple[str, ...], llvm.Type] = {}
        self._texts: dict[str, llvm.Value] = {}
        self._locals: dict[llvm.Type, llvm.Value] = {}
        self._pure: set[llvm.Instruction] = set()

    def _insert(self, instruction: llvm.Instruction) -> None:
        super()._insert(instruction)
        self.notes[instruction] = self.note

    # Values

    def constant(self, type: llvm.Type, value: Any) -> llvm.Constant:
        """Returns the one constant of this type and value. A value of None gives zero."""
        key = type, repr(value)
        if key not in self._constants:
            self._constants[key] = llvm.Constant(type, value)
        return self._constants[key]

    def i32(self, number: Number) -> llvm.Value:
        return self.constant(I32, number) if isinstance(number, int) else number

    def string(self, text: str) -> llvm.Value:
        """Returns a pointer to constant, zero-terminated text."""
        if text not in self._texts:
            data = bytearray(text.encode(errors="replace") + b"\0")
            type = llvm.ArrayType(I8, len(data))
            variable = self._texts[text] = llvm.GlobalVariable(self.module, type, f"$text{len(self._texts)}")
            variable.linkage, variable.global_constant, variable.initializer = (
                "private",
                True,
                llvm.Constant(type, data),
            )
            variable.type = GENERIC
        return self._texts[text]

    def local(self, type: llvm.Type) -> llvm.Value:
        """Returns a pointer to memory of this thread's own. All uses of one type share it."""
        if type not in self._locals:
            here = self.block
            self.position_at_start(self.function.entry_basic_block)
            slot = self._locals[type] = self.alloca(type)
            slot.type = GENERIC
            self.position_at_end(here)
        return self._locals[type]

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """Returns what `make` gave for this key earlier on every path to here, or else a new one."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def op(self, name: str, *operands: Any, **options: Any) -> llvm.Value:
        """Calls the builder's method `name`, unless the same instruction is already there.

        It must have no side effect.
        """
        key = (name, *[id(x) if isinstance(x, llvm.Value) else x for x in operands], *options.values())
        value = self._known.get(key)
        if value is None:
            value = self._known[key] = getattr(self, name)(*operands, **options)
            if value is not operands[0]:  # a cast to the same type makes no instruction
                self._pure.add(value)
        return value

    def advance(self, pointer: llvm.Value, count: llvm.Value, element: llvm.Type) -> llvm.Value:
        return self.gep(pointer, [count], source_etype=element)

    def external(
        self, name: str, result: llvm.Type, arguments: Sequence[llvm.Value], *, convergent: bool = False
    ) -> Any:
        """Calls a function or intrinsic that may have side effects."""
        type = llvm.FunctionType(result, [argument.type for argument in arguments])
        function = self.module.globals.get(name) or llvm.Function(self.module, type, name)
        return self.call(function, arguments, attrs=["convergent"] * convergent)

    def function_of(self, name: str, result: llvm.Type, *arguments: llvm.Value) -> llvm.Value:
        """Calls a function or intrinsic that has no side effect."""
        return self._pure_call((name, *map(id, arguments)), lambda: self.external(name, result, arguments))

    def overloaded(self, name: str, *arguments: llvm.Value) -> llvm.Value:
        """Calls an intrinsic such as `llvm.fma`, in its form for the type of its first argument."""
        return self.function_of(f"{name}.{mangled(arguments[0].type)}", arguments[0].type, *arguments)

    def _pure_call(self, key: Any, make: Callable[[], llvm.Value]) -> llvm.Value:
        call = self.once(key, make)
        self._pure.add(call)
        return call

    def _structure(self, members: Sequence[llvm.Type]) -> llvm.Type:
        """Returns a structure with a name.

        Without one, the text would spell out all its members wherever one is extracted.
        """
        key = tuple(map(str, members))
        if key not in self._structures:
            self._structures[key] = self.module.context.get_identified_type(f"results{len(self._structures)}")
            self._structures[key].set_body(*members)
        return self._structures[key]

    def assembly(
        self,
        text: str,
        constraints: str = "",
        arguments: Sequence[llvm.Value] = (),
        results: Sequence[llvm.Type] = (),
        *,
        pure: bool = False,
    ) -> list[llvm.Value]:
        """Emits inline assembly. Unless it is `pure`, it stays in order and under the control flow that it is given."""
        result = VOID if not results else results[0] if len(results) == 1 else self._structure(results)

        def make() -> llvm.Value:
            type = llvm.FunctionType(result, [argument.type for argument in arguments])
            return self.call(
                _InlineAssembly(type, text, constraints, not pure), arguments, attrs=["convergent"] * (not pure)
            )

        call = self._pure_call((text, constraints, *map(id, arguments)), make) if pure else make()
        return [call] if len(results) == 1 else [self.op("extract_value", call, i) for i in range(len(results))]

    # Index arithmetic

    def plus(self, x: Number, y: Number) -> Number:
        return self._fold("add", x, y, int.__add__, identity=0)

    def flip(self, x: Number, y: Number) -> Number:
        """Returns `x ^ y`."""
        return self._fold("xor", x, y, int.__xor__, identity=0)

    def times(self, x: Number, factor: int) -> Number:
        return self._fold("mul", x, factor, int.__mul__, identity=1) if factor else 0

    def bits(self, x: Number, mask: int) -> Number:
        """Returns `x & mask`."""
        return self._fold("and_", x, mask, int.__and__, identity=-1) if mask else 0

    def shift(self, x: Number, left: int) -> Number:
        """Shifts left, or right if the count is negative."""
        return self.times(x, 1 << left) if left >= 0 else self._fold("lshr", x, -left, int.__rshift__, identity=0)

    def _fold(self, name: str, x: Number, y: Number, known: Callable[[int, int], int], identity: int) -> Number:
        if isinstance(x, int):
            if isinstance(y, int):
                return known(x, y)
            x, y = y, x  # only ops that commute are given a known first operand
        return x if isinstance(y, int) and y == identity else self.op(name, x, self.i32(y))

    def linear(self, columns: Sequence[int], x: Number) -> Number:
        """Returns the XOR of the columns that the bits of `x` select. Bits that move equally far move together.

        For the columns (4, 8, 1), bits 0 and 1 move up by two and bit 2 down by two: `(x & 3) * 4 ^ (x & 4) >> 2`.
        """
        masks: dict[int, int] = defaultdict(int)
        for source, column in enumerate(columns):
            for destination in range(column.bit_length()):
                masks[destination - source] |= (column >> destination & 1) << source
        result: Number = 0
        for distance, mask in masks.items():
            result = self.flip(result, self.shift(self.bits(x, mask), distance))
        return result

    def equal(self, x: Number, y: Number) -> Predicate:
        if isinstance(x, int) and isinstance(y, int):
            return None if x == y else self.constant(I1, 0)
        return self.op("icmp_unsigned", "==", self.i32(x), self.i32(y))

    def below(self, x: Number, y: Number) -> llvm.Value:
        """Returns whether `x < y`, taking both as unsigned."""
        return self.op("icmp_unsigned", "<", self.i32(x), self.i32(y))

    def all_of(self, *predicates: Predicate) -> Predicate:
        """Returns the AND of the predicates, which is None if they all are."""
        result = None
        for predicate in predicates:
            if predicate is not None:
                result = predicate if result is None else self.op("and_", result, predicate)
        return result

    def either(self, condition: Predicate, x: llvm.Value, y: llvm.Value) -> llvm.Value:
        """Returns `x` where the condition holds, else `y`."""
        return x if condition is None or x is y else self.op("select", condition, x, y)

    # Words: how values travel through memory and between lanes

    def as_integer(self, value: llvm.Value) -> llvm.Value:
        """Returns the bits of a scalar, as memory holds them."""
        if value.type == I1:
            return self.op("zext", value, I8)
        cast = "ptrtoint" if isinstance(value.type, llvm.PointerType) else "bitcast"
        return self.op(cast, value, llvm.IntType(stored_bits(value.type)))

    def from_integer(self, bits: llvm.Value, type: llvm.Type) -> llvm.Value:
        if type == I1:
            return self.op("icmp_unsigned", "!=", bits, self.constant(I8, 0))
        return self.op("inttoptr" if isinstance(type, llvm.PointerType) else "bitcast", bits, type)

    def vector(self, values: Sequence[llvm.Value]) -> llvm.Value:
        result = self.constant(llvm.VectorType(values[0].type, len(values)), None)
        for index, value in enumerate(values):
            result = self.op("insert_element", result, value, self.i32(index))
        return result

    def elements(self, vector: llvm.Value) -> list[llvm.Value]:
        return [self.op("extract_element", vector, self.i32(index)) for index in range(vector.type.count)]

    def pack(self, values: Sequence[llvm.Value]) -> list[llvm.Value]:
        """Returns values of one type as i32 words, lowest bits first.

        Fewer than four bytes in all make one i8 or i16.
        """
        width = stored_bits(values[0].type)
        if width == 64:
            pairs = (self.op("bitcast", self.as_integer(value), llvm.VectorType(I32, 2)) for value in values)
            return [word for pair in pairs for word in self.elements(pair)]
        count = min(32 // width, len(values))
        if count == 1:
            return [self.as_integer(value) for value in values]
        return [self._word(values[first : first + count], width) for first in range(0, len(values), count)]

    def _word(self, values: Sequence[llvm.Value], width: int) -> llvm.Value:
        type = llvm.IntType(width * len(values))
        origins = [self._unpacked.get(id(value)) for value in values]
        if origins[0] and origins[0][0].type == type and origins == [(origins[0][0], i) for i in range(len(values))]:
            return origins[0][0]
        return self.op("bitcast", self.vector([self.as_integer(v) if v.type == I1 else v for v in values]), type)

    def unpack(self, words: Sequence[llvm.Value], type: llvm.Type) -> list[llvm.Value]:
        """Undoes `pack`."""
        width = stored_bits(type)
        if width == 64:
            pairs = (self.vector(words[first : first + 2]) for first in range(0, len(words), 2))
            return [self.from_integer(self.op("bitcast", pair, I64), type) for pair in pairs]
        if words[0].type.width == width:
            return [self.from_integer(word, type) for word in words]
        values = []
        for word in words:
            vector = self.op("bitcast", word, llvm.VectorType(I8 if type == I1 else type, word.type.width // width))
            for index, value in enumerate(self.elements(vector)):
                values.append(self.from_integer(value, type) if type == I1 else value)
                if type != I1:  # any byte but zero is true, so a bool does not repack to the same word
                    self._unpacked[id(value)] = word, index
        return values

    def exchange(
        self, values: Sequence[llvm.Value], shuffle: Callable[..., llvm.Value], lane: Number
    ) -> list[llvm.Value]:
        """Sends values of one type through `shuffle(word, lane)`, which takes and gives an i32."""
        words = [self.op("trunc", shuffle(self.op("zext", word, I32), lane), word.type) for word in self.pack(values)]
        return self.unpack(words, values[0].type)

    # Control flow

    def new_block(self) -> llvm.Block:
        return llvm.Block(self.function)

    def start(self, block: llvm.Block) -> None:
        self.function.blocks.append(block)
        self.position_at_end(block)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Encloses code that some paths skip, so that nothing made in here is reused afterwards."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    def join(self, *sources: tuple[Sequence[llvm.Value], llvm.Block]) -> list[llvm.Value]:
        """Returns a phi for each value that the given blocks bring. More sources can be added with `add_incoming`."""
        phis = [self.phi(value.type) for value in sources[0][0]]
        self._pure.update(phis)
        for values, block in sources:
            for phi, value in zip(phis, values):
                phi.add_incoming(value, block)
        return phis

    def choose(self, condition: llvm.Value, *arms: Callable[[], Sequence[llvm.Value]]) -> list[llvm.Value]:
        """Emits an `if` with two arms, and merges the values that they return."""
        blocks, after, sources = [self.new_block(), self.new_block()], self.new_block(), []
        self.cbranch(condition, *blocks)
        for block, arm in zip(blocks, arms):
            self.start(block)
            with self.scope():
                sources.append((arm(), self.block))
            self.branch(after)
        self.start(after)
        return self.join(*sources)

    @contextmanager
    def only_if(self, condition: Predicate) -> Iterator[None]:
        if condition is None:
            yield
            return
        body, after = self.new_block(), self.new_block()
        self.cbranch(condition, body, after)
        self.start(body)
        with self.scope():
            yield
        self.branch(after)
        self.start(after)

    def until(self, initial: llvm.Value, step: Callable[[llvm.Value], tuple[llvm.Value, llvm.Value]]) -> llvm.Value:
        """Emits a loop whose `step` takes a value, and gives the next one and whether that is the last."""
        head, after, before = self.new_block(), self.new_block(), self.block
        self.branch(head)
        self.start(head)
        (current,) = self.join(([initial], before))
        following, done = step(current)
        current.add_incoming(following, self.block)
        self.cbranch(done, after, head)
        self.start(after)
        return following

    def sweep(self) -> None:
        """Drops the pure instructions that nothing uses, such as the address of each element of a vector."""
        work = [i for block in self.function.blocks for i in block.instructions if i not in self._pure]
        work += [value for i in work for watch in self.notes[i].watches for value in watch.registers.values()]
        live = set(map(id, work))
        while work:
            instruction = work.pop()
            incoming = [value for value, _ in getattr(instruction, "incomings", ())]
            for operand in incoming or getattr(instruction, "operands", []):
                if id(operand) not in live:
                    live.add(id(operand))
                    work.append(operand)
        for block in self.function.blocks:
            block.instructions[:] = [instruction for instruction in block.instructions if id(instruction) in live]
