"""Whatever alignment analysis claims about a random expression is true of its value."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gluonlite import layouts
from gluonlite.core.dtypes import float32, int8, int16, int32, int64, pointer_type
from gluonlite.core.location import Location
from gluonlite.core.target import Options
from gluonlite.ir import Block, Builder, Kernel, ops
from gluonlite.lowering.passes.alignment import Facts, Runs, analyse_alignment
from gluonlite.nvidia.targets import TARGETS

AUTO = layouts.AutoLayout()
NUMBERS = st.sampled_from([0, 1, 2, 3, 4, 7, 8, 12, 15, 16, 24, 32, 48, 64, 120, 128, -1, -4, -16, -32, -64, -120])


def unsigned(function):
    return lambda *operands: function(*(x.view(f"u{x.itemsize}") for x in operands)).astype(operands[0].dtype)


BINARY = {
    ops.addi: np.add, ops.subi: np.subtract, ops.muli: np.multiply, ops.divsi: lambda x, y: (x - np.fmod(x, y)) // y,
    ops.remsi: np.fmod, ops.divui: unsigned(np.floor_divide), ops.remui: unsigned(np.mod), ops.andi: np.bitwise_and,
    ops.ori: np.bitwise_or, ops.xori: np.bitwise_xor, ops.shli: np.left_shift, ops.shrsi: np.right_shift,
    ops.shrui: unsigned(np.right_shift), ops.minsi: np.minimum, ops.maxsi: np.maximum,
    ops.minui: unsigned(np.minimum), ops.maxui: unsigned(np.maximum),
}  # fmt: skip
COMPARISONS = {"eq": np.equal, "slt": np.less, "sle": np.less_equal, "sgt": np.greater, "sge": np.greater_equal}
COMPARISONS |= {f"u{name[1:]}": unsigned(function) for name, function in COMPARISONS.items() if name != "eq"}


class Program:
    """Builds ops of one shape, and keeps beside each value the arrays that it takes."""

    def __init__(self, draw, shape):
        self.draw, self.shape, self.taken = draw, shape, []
        self.b = Builder(Kernel("test", TARGETS["sm_90a"], Options(), Location("test", 1)))

    def pick(self, choices):
        return self.draw(st.sampled_from(list(choices)))

    def keep(self, value, array):
        self.taken.append((value, array))
        return value, array

    def parameter(self, type, number):
        divisor = 16 if number % 16 == 0 else 1
        return self.keep(self.b.kernel.add_parameter("", type, divisor), np.array([number]))[0]

    def splat(self, scalar, number, dtype):
        return self.keep(ops.splat(self.b, scalar, shape=self.shape, layout=AUTO), np.full(self.shape, number, dtype))

    def number(self, type):
        number = np.array(self.draw(NUMBERS)).astype(type.name).item()
        scalar = self.parameter(type, number) if self.draw(st.booleans()) else ops.constant(self.b, number, type)
        if number >= 0 and number % 4 == 0 and scalar.op is None and self.draw(st.booleans()):
            zero, four = (ops.constant(self.b, each, type) for each in (0, 4))
            ops.assume(self.b, ops.cmpi(self.b, zero, scalar, predicate="sle"))
            ops.assume(self.b, ops.cmpi(self.b, ops.remsi(self.b, scalar, four), zero, predicate="eq"))
        return self.splat(scalar, number, type.name)

    def index(self):
        axis, start = self.pick([0, 1]), self.draw(NUMBERS)
        line = np.arange(start, start + self.shape[axis], dtype=np.int32)
        value, _ = self.keep(ops.arange(self.b, start=start, shape=line.shape, layout=AUTO), line)
        value, array = self.keep(ops.expand_dims(self.b, value, axis=1 - axis), np.expand_dims(line, 1 - axis))
        return self.keep(ops.broadcast(self.b, value, shape=self.shape), np.broadcast_to(array, self.shape).copy())

    def cast(self, x, type):
        (value, array), signed = x, self.draw(st.booleans())
        result = (array if signed else array.view(f"u{array.itemsize}")).astype(type.name)
        if value.type.element == type or (type == int32 and array.itemsize == 8 and (result != array).any()):
            return x if value.type.element == type else self.number(type)
        return self.keep(ops.cast(self.b, value, element=type, signed=signed), result)

    def binary(self, op, x, y):
        with np.errstate(all="ignore"):
            result = BINARY[op](x[1], y[1])
        divides = op in (ops.divsi, ops.divui, ops.remsi, ops.remui)
        wide = [array.astype(object) for array in (x[1], np.clip(y[1], 0, 64) if op is ops.shli else y[1])]
        grows = op in (ops.addi, ops.subi, ops.muli, ops.shli) and result.itemsize >= 4
        if (divides and not y[1].all()) or (grows and (BINARY[op](*wide) != result).any()):
            return x  # undefined, or an overflow that the analysis may rule out
        return self.keep(op(self.b, x[0], y[0]), result)

    def compared(self, *operands):
        ((x, left), (y, right)), predicate = self.draw(st.permutations(operands)), self.pick(COMPARISONS)
        return self.keep(ops.cmpi(self.b, x, y, predicate=predicate), COMPARISONS[predicate](left, right) != 0)

    def comparison(self, type, depth):
        return self.compared(self.integer(type, depth), self.integer(type, depth))

    def loop(self, type, depth):
        (initial, array), step, op = (
            self.integer(type, depth),
            self.integer(type, depth),
            self.pick([ops.addi, ops.subi]),
        )
        start, stride = self.draw(NUMBERS), self.pick([1, 4, 16])
        bounds = [ops.constant(self.b, number, int32) for number in (start, start + 3 * stride, stride)]
        turns = [array]
        for _ in range(3):
            turns.append(BINARY[op](turns[-1], step[1]))
        if array.itemsize >= 4 and max(abs(each.astype(float)).max() for each in (array, step[1])) > 1 << 24:
            return initial, array
        body = Block([int32, initial.type])
        with self.b.inside(body):
            ops.yield_(self.b, [op(self.b, body.arguments[1], step[0])])
        for turn in range(3):
            self.keep(body.arguments[0], np.array([start + turn * stride]))
            self.keep(body.arguments[1], turns[turn])
        return self.keep(ops.for_(self.b, *bounds, [initial], regions=[body])[0], turns[-1])

    def integer(self, type, depth):
        kind = self.pick(["index", "number", *(["binary"] * 6 + ["cast", "select", "turn", "loop"]) * (depth > 0)])
        if kind == "index":
            return self.cast(self.index(), type)
        if kind == "number":
            return self.number(type)
        if kind == "binary":
            op = self.pick([*BINARY, ops.addi, ops.addi, ops.muli, ops.remsi, ops.divsi])
            return self.binary(op, self.integer(type, depth - 1), self.integer(type, self.pick([0, depth - 1])))
        if kind == "cast":
            return self.cast(self.integer(self.pick([int8, int16, int32, int64]), depth - 1), type)
        if kind == "select":
            values, arrays = zip(self.comparison(type, 0), self.integer(type, depth - 1), self.integer(type, depth - 1))
            return self.keep(ops.select(self.b, *values), np.where(*arrays))
        if kind == "loop":
            return self.loop(type, depth - 1)
        value, array = self.integer(type, depth - 1)
        value, array = self.keep(ops.permute(self.b, value, order=(1, 0)), array.T)
        return self.keep(ops.reshape(self.b, value, shape=self.shape), array.reshape(self.shape))


def assert_true(facts, array, unit):
    assert not facts.nonnegative or (array >= 0).all()
    for axis, runs in enumerate(facts.dims):
        lines = np.moveaxis(array.astype(object), axis, -1)
        counting, equal = (lines.reshape(-1, length) for length in runs[:2])
        assert (np.diff(counting) == unit).all(), f"not contiguous: {facts}"
        assert (counting[:, 0] % runs.divisor == 0).all(), f"not divisible: {facts}"
        assert (equal == equal[:, :1]).all(), f"not constant: {facts}"


@settings(max_examples=8 * settings().max_examples)
@given(st.data(), st.sampled_from([(1, 64), (4, 16), (32, 2), (16, 16)]), st.sampled_from([int32, int64, int8, int16]))
def test_no_claim_is_false(data, shape, type):
    program = Program(data.draw, shape)
    program.comparison(type, 1)
    program.compared(program.index(), program.number(int32))
    offset, array = program.integer(type, 3)
    address = program.pick([4096, 4100])
    base, _ = program.splat(program.parameter(pointer_type(float32), address), address, np.int64)
    program.keep(ops.add_pointer(program.b, base, offset), address + 4 * array.astype(object))
    facts = analyse_alignment(program.b.kernel)
    for value, array in program.taken:
        assert_true(facts[value], array, 4 if getattr(value.type, "element", value.type).is_ptr() else 1)


def test_a_narrow_sum_may_wrap_inside_a_run():
    b = Builder(Kernel("test", TARGETS["sm_90a"], Options(), Location("test", 1)))
    index = ops.cast(b, ops.arange(b, start=0, shape=(32,), layout=AUTO), element=int8)
    total = ops.addi(b, index, ops.splat(b, ops.constant(b, 112, int8), shape=(32,), layout=AUTO))
    assert analyse_alignment(b.kernel)[total].dims[0].contiguous == 16


def test_rows_of_a_matrix():
    """Claiming nothing would be true too."""
    b = Builder(Kernel("test", TARGETS["sm_90a"], Options(), Location("test", 1)))
    base, stride = (
        b.kernel.add_parameter("base", pointer_type(float32), 16),
        b.kernel.add_parameter("stride", int32, 16),
    )
    row, column = (ops.expand_dims(b, ops.arange(b, start=0, shape=(32,), layout=AUTO), axis=axis) for axis in (1, 0))
    row, column = (ops.broadcast(b, x, shape=(32, 32)) for x in (row, column))
    base, stride = (ops.splat(b, x, shape=(32, 32), layout=AUTO) for x in (base, stride))
    pointers = ops.add_pointer(b, base, ops.addi(b, ops.muli(b, row, stride), column))
    inside = ops.cmpi(b, column, stride, predicate="slt")
    facts = analyse_alignment(b.kernel)
    assert facts[pointers] == Facts((Runs(1, 1, 4), Runs(32, 1, 16)))
    assert facts[inside] == Facts((Runs(1, 32, 1), Runs(1, 16, 1)))
