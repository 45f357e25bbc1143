"""Random kernels. Each statement is written twice, for the language and for NumPy, so a seed gives two programs.

Every result is exactly defined, and all that a kernel uses is in Gluon 3.6 too. To read one:

    python -m tests.lowering.differential.kernels SEED
"""

import importlib.util
import math
import random
import sys
from contextlib import contextmanager
from typing import NamedTuple

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = INTEGERS + FLOATS
PROGRAMS = 2
STATEMENTS = 10

_HEAD = """\
import {package} as gluon
from {package} import language as gl

{layouts}


@gluon.jit
def plus(a, b):
    return a + b


@gluon.jit
def affine(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@gluon.jit
def kernel(source, out, n):
    pid = gl.program_id(0)
"""


class Tensor(NamedTuple):
    name: str
    dtype: str
    layout: int

    def __str__(self):
        return self.name


class Output(NamedTuple):
    dtype: str
    text: str


def bits_of(dtype):
    return int("".join(filter(str.isdigit, dtype)))


def imported(source, folder):
    """The jit function in the `source` of a kernel, from a new file in `folder`."""
    path = folder / f"kernel{len(list(folder.glob('*.py')))}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


class Kernel:
    """All its tensors have one shape. `source` has a region for each dtype, and `out` a slot for each output."""

    def __init__(self, seed, lanes=32):
        self.random, self.lanes = random.Random(seed), lanes
        self.pick = pick = self.random.choice
        self.warps = pick([1, 2, 4, 4, 8])
        self.rows = pick([1, 2, 8, 16, 32, 64])
        self.columns = pick([c for c in (2, 8, 16, 32, 64, 128, 256) if self.rows * c <= 512 * self.warps])
        self.shape, self.size = [self.rows, self.columns], self.rows * self.columns
        self.region_bytes, self.slot_bytes = 8 * (2 * self.size + 64), 8 * self.size
        self.n = pick([self.columns // 2 + 2, self.columns + 1, 16, 3])
        self.layouts = [self._blocked(), *(pick([self._blocked, self._linear, self._matrix])() for _ in range(2))]
        self.lines, self.reference, self.indent = [], [], 1
        self.tensors, self.scalars, self.outputs, self.count = [], ["pid", "n"], [], 0
        for index in range(len(self.layouts)):
            for axis, name, spread in ((0, "rows", ":, None"), (1, "columns", "None, :")):
                self.write(
                    f"{name}{index} = gl.arange(0, {self.shape[axis]}, gl.SliceLayout({1 - axis}, L{index}))[{spread}]",
                    f"{name}{index} = np.arange({self.shape[axis]}, dtype=int32)[{spread}]",
                )
            self.write(f"at{index} = rows{index} * {self.columns} + columns{index}")
        for kind in ["load", "load", *self.random.choices(*zip(*_KINDS.items()), k=STATEMENTS)]:
            first = len(self.lines)
            result = getattr(self, kind)()
            self.store(result, Output(result.dtype, "\n".join(self.lines[first:])))

    def source(self, package):
        layouts = "\n".join(f"L{index} = gl.constexpr(gl.{layout})" for index, layout in enumerate(self.layouts))
        return _HEAD.format(package=package, layouts=layouts) + "\n".join(self.lines) + "\n"

    def launch(self, function, source, out, **options):
        """Unfused, so that every float result has one right value."""
        function[(PROGRAMS,)](source, out, self.n, num_warps=self.warps, enable_fp_fusion=False, **options)

    def numpy_source(self):
        return "def kernel(source, out, n, pid):\n" + "\n".join(self.reference) + "\n"

    # Layouts

    def _factors(self, total):
        first = 1 << self.random.randrange(total.bit_length())
        return [first, total // first]

    def _is_quick(self, *levels):
        """Whether a thread holds few enough elements, when each level spreads them this far."""
        reached = [math.prod(counts) for counts in zip(*levels)]
        return math.prod(levels[0]) * math.prod(max(e // r, 1) for e, r in zip(self.shape, reached)) <= 32

    def _blocked(self):
        # Triton cannot scan a layout whose `size_per_thread` overhangs the tensor.
        sizes = list(map(min, self._factors(self.pick([1, 2, 4, 8])), self.shape))
        levels, order = (
            (sizes, self._factors(self.lanes), self._factors(self.warps)),
            self.pick([[1, 0], [1, 0], [0, 1]]),
        )
        return f"BlockedLayout{(*levels, order)}" if self._is_quick(*levels) else self._blocked()

    def _linear(self):
        bases = [[1 << bit, 0] for bit in range(self.rows.bit_length() - 1)]
        bases += [[0, 1 << bit] for bit in range(self.columns.bit_length() - 1)]
        lanes, threads = self.lanes.bit_length() - 1, (self.lanes * self.warps).bit_length() - 1
        self.random.shuffle(bases)
        count = min(len(bases), threads - self.pick([0, 0, 1]))
        spread = bases[:count] + [[0, 0]] * (threads - count)
        self.random.shuffle(spread)
        return f"DistributedLinearLayout({bases[count:]}, {spread[:lanes]}, {spread[lanes:]}, [], {self.shape})"

    def _matrix(self):
        warps = self._factors(self.warps)
        if self.lanes != 32 or self.rows < 16 or self.columns < 8 or not self._is_quick([2, 2], [8, 4], warps):
            return self._blocked()
        return f"NVMMADistributedLayout([2, 0], {warps}, [16, 8])"

    # Writing

    def write(self, text, numpy=None):
        self.lines.append("    " * self.indent + text)
        self.reference.append("    " * self.indent + (numpy or text))

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def define(self, dtype, layout, text, numpy=None):
        """A new tensor. Both expressions are cast to `dtype`, whatever they promote to."""
        tensor = Tensor(self.name(), dtype, layout)
        self.write(f"{tensor} = ({text}).to(gl.{dtype})", f"{tensor} = ({numpy or text}).astype({dtype})")
        self.tensors.append(tensor)
        return tensor

    @contextmanager
    def block(self, header, *scalars):
        self.write(header)
        outer = self.tensors, self.scalars
        self.tensors, self.scalars, self.indent = list(self.tensors), [*self.scalars, *scalars], self.indent + 1
        yield
        (self.tensors, self.scalars), self.indent = outer, self.indent - 1

    def operand(self, dtypes=DTYPES, layout=None):
        """A recent tensor, cast and converted if it must be."""
        x = self.pick([x for x in self.tensors[-6:] if x.dtype in dtypes] or self.tensors[-3:])
        x = x if x.dtype in dtypes else self.cast(x, self.pick(dtypes))
        return x if layout in (None, x.layout) else self.convert(x, layout)

    def pair(self, dtypes=DTYPES):
        x = self.operand(dtypes)
        return x, self.operand([x.dtype], x.layout)

    def mask(self, layout):
        rows, columns, at = (f"{name}{layout}" for name in ("rows", "columns", "at"))
        return self.pick(
            [
                f"{columns} < n",
                f"({rows} + pid < n) & ({columns} <= n)",
                f"{at} < {self.size // 2}",
                f"{at} % 3 != 0",
                f"{columns} // 4 != pid",
                f"n >= {columns} + 1",
            ]
        )

    def addresses(self, layout):
        """Distinct offsets below the size of a tensor."""
        rows, columns, at = (f"{name}{layout}" for name in ("rows", "columns", "at"))
        turned = f"{rows} * {self.columns} + ({columns} + n) % {self.columns}"
        return self.pick([at, at, at, f"{columns} * {self.rows} + {rows}", turned, f"{self.size - 1} - {at}"])

    def slot(self, dtype):
        start = f"(pid + {PROGRAMS * len(self.outputs)}) * {self.slot_bytes}"
        return f"(out + {start}).to(gl.pointer_type(gl.{dtype}))", f"out[{start} :].view({dtype})"

    def store(self, x, output):
        (pointer, array), offsets = self.slot(x.dtype), self.addresses(x.layout)
        mask = self.pick([None, None, None, self.mask(x.layout)])
        self.write(f"gl.store({pointer} + ({offsets}), {x}, {mask})", f"store({array}, {offsets}, {x}, {mask})")
        self.outputs.append(output)

    # Statements: memory

    def load(self):
        dtype, layout = self.pick(DTYPES), self.random.randrange(len(self.layouts))
        start = DTYPES.index(dtype) * self.region_bytes
        offsets = f"pid * {self.size} + {self.pick([0, 0, 16, 2, 'n % 32'])} + ({self.addresses(layout)})"
        text = f"gl.load((source + {start}).to(gl.pointer_type(gl.{dtype})) + ({offsets})"
        numpy = f"source[{start} :].view({dtype})[{offsets}]"
        if self.pick([True, False]):
            return self.define(dtype, layout, text + ")", numpy)
        mask = self.mask(layout)
        return self.define(dtype, layout, f"{text}, {mask}, 7)", f"np.where({mask}, {numpy}, {dtype}(7))")

    def atomic(self):
        x, kind = (
            self.operand(["int32", "uint32", "int64"]),
            self.pick(["add", "max", "min", "and", "or", "xor", "xchg"]),
        )
        (pointer, array), offsets, mask = self.slot(x.dtype), self.addresses(x.layout), self.mask(x.layout)
        text = f"gl.where({mask}, gl.atomic_{kind}({pointer} + ({offsets}), {x}, {mask}, sem='relaxed'), {x})"
        self.outputs.append(Output(x.dtype, text))
        return self.define(x.dtype, x.layout, text, f"atomic({kind!r}, {array}, {offsets}, {x}, {mask})")

    def shared(self):
        x, layout = self.operand(), self.random.randrange(len(self.layouts))
        swizzle = f"{self.pick([1, 2, 8])}, {self.pick([1, 2])}, {self.pick([1, 4, 8])}, {self.pick([[1, 0], [0, 1]])}"
        buffer = f"gl.allocate_shared_memory(gl.{x.dtype}, {self.shape}, gl.SwizzledSharedLayout({swizzle}), {x})"
        return self.define(x.dtype, layout, f"{buffer}.load(L{layout})", x.name)

    # Statements: each element alone

    def arithmetic(self):
        x, y = self.pair()
        symbol = self.pick("+-*" if x.dtype in FLOATS else "+-*&|^")
        scalar = self.pick(self.scalars)
        text, numpy = self.pick(
            [(y, y), (y, y), (3, f"{x.dtype}(3)"), (f"{scalar}.to(gl.{x.dtype})", f"int32({scalar}).astype({x.dtype})")]
        )
        return self.define(x.dtype, x.layout, f"{x} {symbol} {text}", f"{x} {symbol} {numpy}")

    def divide(self):
        x, y = self.pair([*INTEGERS, "float32"])
        if x.dtype in FLOATS:
            return self.define(x.dtype, x.layout, f"gl.div_rn({x}, gl.abs({y}) + 1)", f"{x} / (abs({y}) + 1)")
        divisor = f"(({y} & 63) + 2)" if x.dtype[0] == "u" else self.pick([f"(({y} & 63) + 2)", f"(-2 - ({y} & 63))"])
        symbol, function = self.pick([("//", "quotient"), ("%", "np.fmod")])
        return self.define(x.dtype, x.layout, f"{x} {symbol} {divisor}", f"{function}({x}, {divisor})")

    def shift(self):
        x, y = self.pair(INTEGERS)
        return self.define(x.dtype, x.layout, f"{x} {self.pick(['<<', '>>'])} ({y} & {bits_of(x.dtype) - 1})")

    def unary(self):
        x = self.operand()
        forms = [(f"gl.abs({x})", f"abs({x})"), (f"-{x}",)] + [(f"~{x}",)] * (x.dtype in INTEGERS)
        forms += [(f"gl.{name}({x})", f"np.{name}({x})") for name in ("floor", "ceil") if x.dtype in FLOATS[2:]]
        forms += [(f"gl.sqrt_rn({x})", f"np.sqrt({x})")] * (x.dtype == "float32")
        return self.define(x.dtype, x.layout, *self.pick(forms))

    def choose(self):
        x, y = self.pair()
        z = self.operand(layout=x.layout)
        test = self.pick([f"{x} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {y}", f"({z} > 3) | ({x} == 0)"])
        forms = [(f"gl.{name}imum({x}, {y})", f"np.f{name}({x}, {y})") for name in ("max", "min")]
        forms += [(f"gl.where({test}, {x}, {y})", f"np.where({test}, {x}, {y})")] * 2
        return self.define(x.dtype, x.layout, *self.pick(forms))

    def cast(self, x=None, dtype=None):
        x, dtype = x or self.operand(), dtype or self.pick(DTYPES)
        if "bfloat16" in (x.dtype, dtype) and "float32" not in (x.dtype, dtype):  # ml_dtypes would round twice
            x = self.cast(x, "float32")
        if x.dtype in FLOATS and dtype in INTEGERS:  # Triton leaves the rest undefined
            test = f"({x} > {-100 * (dtype[0] != 'u')}) & ({x} < 100)"
            return self.define(dtype, x.layout, f"gl.where({test}, {x}, 5)", f"np.where({test}, {x}, {x.dtype}(5))")
        return self.define(dtype, x.layout, x.name)

    def narrow(self):
        x = self.operand(FLOATS[:3])
        if x.dtype == "float32" and self.pick([True, False]):
            dtype = self.pick(FLOATS[:2])
            return self.define(dtype, x.layout, f"{x}.to(gl.{dtype}, 'rtz')", f"toward_zero({x}, {dtype})")
        name, dtype = self.pick([("float8e4nv", "float8_e4m3fn"), ("float8e5", "float8_e5m2")])
        return self.define(x.dtype, x.layout, f"{x}.to(gl.{name})", f"saturated({x}, {dtype})")

    def bitcast(self):
        x = self.operand([dtype for dtype in INTEGERS if bits_of(dtype) > 8])
        dtype = self.pick([dtype for dtype in DTYPES if bits_of(dtype) == bits_of(x.dtype)])
        # A clear top bit in the exponent keeps out the signalling NaNs, which NumPy's fmax treats differently.
        bits = f"({x} & {(1 << bits_of(dtype) - 2) - 1})" if dtype in FLOATS else x
        return self.define(dtype, x.layout, f"{bits}.to(gl.{dtype}, bitcast=True)", f"{bits}.view({dtype})")

    # Statements: across elements

    def convert(self, x=None, layout=None):
        x, layout = x or self.operand(), self.random.randrange(len(self.layouts)) if layout is None else layout
        return self.define(x.dtype, layout, f"gl.convert_layout({x}, L{layout})", x.name)

    def rearrange(self):
        x, y = self.pair()
        halves = f"gl.join({x}, {y}).permute(2, 0, 1).reshape({self.rows}, {self.columns}, 2)"
        pairs = f"gl.BlockedLayout([1, 1, 2], [1, {self.lanes}, 1], [{self.warps}, 1, 1], [2, 1, 0])"
        text, numpy = self.pick(
            [
                (f"{x}.permute(1, 0).reshape({self.shape})", f"{x}.T.reshape({self.shape})"),
                (f"gl.convert_layout({halves}, {pairs}).split()[1]", f"np.stack([{x}, {y}]).ravel()[1::2]"),
            ]
        )
        return self.define(
            x.dtype, x.layout, f"gl.convert_layout({text}, L{x.layout})", f"{numpy}.reshape({self.shape})"
        )

    def reduce(self):
        x, axis = self.operand(), self.pick([0, 1])
        name, numpy = self.pick(
            [("max", "fmax"), ("min", "fmin")] + [("sum", "add"), ("xor_sum", "bitwise_xor")] * (x.dtype in INTEGERS)
        )
        spread = ["None, :", ":, None"][axis]
        return self.define(
            x.dtype,
            x.layout,
            f"{x} + gl.{name}({x}, {axis})[{spread}].to(gl.{x.dtype})",
            f"{x} + np.{numpy}.reduce({x}, {axis})[{spread}].astype({x.dtype})",
        )

    def scan(self):
        x, axis, reverse = self.operand(INTEGERS, layout=0), self.pick([0, 1]), self.pick([False, True])
        inputs, combiner, part = self.pick([(x, "plus", ""), (f"({x} | 1, {x})", "affine", "[1]")])
        text = f"gl.associative_scan({inputs}, {axis}, {combiner}, reverse={reverse}){part}"
        scales = f"{x} | 1" if part else f"np.ones_like({x})"
        return self.define(x.dtype, 0, text, f"recurrence({scales}, {x}, {axis}, {reverse})")

    def gather(self):
        x, index, axis = self.operand(), self.operand(["int32"]), self.pick([0, 1])
        chosen = f"{index} & {self.shape[axis] - 1}"
        text, numpy = f"gl.gather({x}, {chosen}, {axis})", f"np.take_along_axis({x}, {chosen}, {axis})"
        return self.define(x.dtype, index.layout, text, numpy)

    def histogram(self):
        x = self.operand(["int32"])
        values, bins = f"({x} & {self.columns - 1}).reshape({self.size})", f"gl.SliceLayout(0, L{x.layout})"
        text = f"{x} + gl.histogram({values}, {self.columns}, layout={bins})[None, :]"
        return self.define("int32", x.layout, text, f"{x} + np.bincount({values}, minlength={self.columns})")

    # Statements: control flow

    def _update(self, carried):
        """Some statements, whose last result is mixed into `carried`."""
        kinds = {kind: weight for kind, weight in _KINDS.items() if kind != "atomic"}
        kinds = {kind: weight for kind, weight in kinds.items() if self.indent < 3 or kind not in ("loop", "branch")}
        for kind in self.random.choices(*zip(*kinds.items()), k=self.pick([1, 2])):
            getattr(self, kind)()
        self.write(f"{carried} = {carried} {self.pick('+-')} {self.operand([carried.dtype], carried.layout)}")

    def loop(self):
        x, index = self.operand(), self.name()
        carried = self.define(x.dtype, x.layout, x.name)
        if self.pick([True, True, False]):
            with self.block(
                f"for {index} in range({self.pick(['n % 4', 'pid, 3', 'n, n + 5, 2', '4, pid, -2'])}):", index
            ):
                self._update(carried)
        else:
            self.write(f"{index} = pid + n % 4")
            with self.block(f"while {index} > 1:", index):
                self._update(carried)
                self.write(f"{index} = {index} // 2")
        return carried

    def branch(self):
        x = self.operand()
        carried = self.define(x.dtype, x.layout, x.name)
        for header in [f"if ({self.pick(self.scalars)} + pid) % 3 == {self.pick([0, 1, 2])}:", "else:"][
            : self.pick([1, 2])
        ]:
            with self.block(header):
                self._update(carried)
        return carried


_KINDS = {
    "load": 3, "atomic": 1, "shared": 2, "arithmetic": 4, "divide": 2, "shift": 1, "unary": 2, "choose": 2, "cast": 3,
    "narrow": 2, "bitcast": 1, "convert": 2, "rearrange": 2, "reduce": 3, "scan": 2, "gather": 2, "histogram": 1,
    "loop": 2, "branch": 2,
}  # fmt: skip

if __name__ == "__main__":
    print(Kernel(int(sys.argv[1])).source("gluonlite"))
