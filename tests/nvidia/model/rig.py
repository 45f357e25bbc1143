"""Kernels written straight in PTX, which run in the simulator or on the card with no compiler in between."""

import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import ml_dtypes
import numpy as np
from llvmlite import ir

import gluonlite as gluon
from gluonlite import backends, simulator
from gluonlite.core import dtypes
from gluonlite.core.location import Location
from gluonlite.core.program import Note, Partition, Program
from gluonlite.core.target import Options, Target
from gluonlite.nvidia.driver import encode_tensor_map
from gluonlite.nvidia.model import INSTRUCTIONS, HostTensorMap

BACKEND, TARGET = backends.find_target("sm_90a")
HERE = Location(__file__, 1)
FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "tf32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def item_type(name):
    """NumPy's type for the items of a PTX type."""
    name = name.removesuffix("x2")
    return np.dtype(FLOATS.get(name) or {"s": "int", "u": "uint", "b": "uint"}[name[0]] + name[1:])


def aligned(array):
    room = np.zeros(array.nbytes + 128, np.uint8)
    copy = room[-room.ctypes.data % 128 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


class Draws:
    """Random operands that are the same under every NumPy."""

    def __init__(self, name, seed):
        self._source = np.random.PCG64([zlib.crc32(name.encode()), seed])

    def bits(self, dtype, *shape):
        count = int(np.prod(shape))
        return self._source.random_raw(count).astype(f"u{np.dtype(dtype).itemsize}").view(dtype).reshape(shape)

    def integers(self, low, high, *shape):
        return (self.bits(np.uint64, *shape) % (high - low)).astype(np.int64) + low

    def uniform(self, low, high, *shape):
        return low + (high - low) * (self.bits(np.uint64, *shape) >> 11) / 2.0**53

    def permutation(self, count):
        return np.argsort(self.bits(np.uint64, count))

    def awkward(self, dtype, count):
        """A mix of edge values, small numbers, halves and any bits."""
        dtype = np.dtype(dtype)
        with np.errstate(all="ignore"):
            if dtype.kind in "iu":
                limits = np.iinfo(dtype)
                edges = np.array([0, 1, limits.min, limits.min + 1, limits.max, limits.max - 1], dtype)
                small = [self.integers(-70, 70, count), self.integers(0, 70, count)]
            else:
                info = ml_dtypes.finfo(dtype)
                edges = np.array([0, 1, 0.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], np.float64)
                edges = np.concatenate([edges, -edges]).astype(dtype)
                small = [self.integers(-600, 600, count) / 2, self.uniform(-4, 4, count)]
            choices = [edges[self.integers(0, len(edges), count)], self.bits(dtype, count), *small]
            stacked = np.stack([choice.astype(dtype) for choice in choices])
        return stacked[self.integers(0, len(choices), count), np.arange(count)]


@dataclass(frozen=True)
class Map:
    """A tensor map over the argument named `array`. The box is outermost first."""

    array: str
    box: tuple
    swizzle_bytes: int = 0
    fill_nan: bool = False
    extents: tuple | None = None
    padded_fp4: bool = False

    def fields(self, array):
        element, extents = dtypes.BY_ARRAY_NAME[array.dtype.name], self.extents or array.shape
        return element, extents[::-1], array.strides[-2::-1], self.box[::-1], self.swizzle_bytes, self.fill_nan

    def on_host(self, arrays):
        return HostTensorMap(arrays[self.array], *self.fields(arrays[self.array].array), padded_fp4=self.padded_fp4)


@dataclass(frozen=True)
class Case:
    """`ptx` has a 64-bit register for each array or `Map` that `arguments(draws)` names, and the result is `out`.

    It also has `tid`, `smem` (the address of shared memory), the predicates `first` (thread 0), `p` and `q`, and the
    scratch registers `r0`..`r15` and `l0`..`l7`. `bound` is (relative, absolute), or None for equal bits.
    """

    name: str
    ptx: str
    arguments: Callable
    warps: int = 4
    shared_bytes: int = 0
    cluster: int = 1
    bound: tuple | None = None
    target: Target = TARGET

    def inputs(self, seed):
        return self.arguments(Draws(self.name, seed))

    @cached_property
    def program(self):
        names = tuple(self.inputs(0))
        module, i32, i64 = ir.Module(), ir.IntType(32), ir.IntType(64)
        module.triple = "nvptx64-nvidia-cuda"
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [i64] * len(names)), "case")
        function.calling_convention = "ptx_kernel"
        set.add(function.attributes, f'"nvvm.cluster_dim"="{self.cluster}"')
        shared = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), 0), "shared_memory", addrspace=3)
        shared.linkage, shared.align = "external", 1024
        builder = ir.IRBuilder(function.append_basic_block())
        prelude = "".join(f".reg .b64 {name}; mov.b64 {name}, ${index}; " for index, name in enumerate(names))
        prelude += f".reg .b32 smem, tid, r<16>; .reg .b64 l<8>; .reg .pred first, p, q; mov.b32 smem, ${len(names)}; "
        text = f"{{ {prelude} mov.u32 tid, %tid.x; setp.eq.u32 first, tid, 0; {' '.join(self.ptx.split())} }}"
        operands = [*function.args, builder.ptrtoint(shared, i32)]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        call = builder.asm(kind, text, "l," * len(names) + "r,~{memory}", operands, side_effect=True)
        builder.ret_void()
        options, partitions = Options(self.warps, self.cluster), (Partition("kernel", range(self.warps)),)
        notes = {call: Note(HERE, self.name)}
        return Program(function, self.target, options, self.warps, self.shared_bytes, (), partitions, notes)

    @cache  # noqa: B019 (cases last as long as the process)
    def cubin(self):
        compiler = BACKEND.compiler
        return compiler.assemble(self.program, lambda: compiler.emit(self.program), self.target.name, HERE).image

    def simulate(self, seed=0, blocks=1):
        inputs = self.inputs(seed)
        arrays = {name: simulator.HostArray(aligned(x), name) for name, x in inputs.items() if not isinstance(x, Map)}
        arguments = [x.on_host(arrays) if isinstance(x, Map) else arrays[name] for name, x in inputs.items()]
        simulator.run(self.program, INSTRUCTIONS, (blocks, 1, 1), arguments)
        return arrays["out"].array

    def run_on_card(self, seed=0):
        inputs = self.inputs(seed)
        arrays = {name: gluon.to_device(x) for name, x in inputs.items() if not isinstance(x, Map)}
        for name, x in inputs.items():
            if isinstance(x, Map):
                packed = encode_tensor_map(gluon.array_view(arrays[x.array]).address, *x.fields(inputs[x.array]))
                arrays[name] = gluon.to_device(np.frombuffer(packed, np.uint8))
        shape = self.warps, self.warps, self.cluster, self.shared_bytes
        metadata = backends.Metadata("case", self.target, *shape, 0, False, tuple((name, "P") for name in inputs))
        launch = BACKEND.driver.load(0, self.cubin(), metadata)
        launch(1, 1, 1, 0, [gluon.array_view(arrays[name]).address for name in inputs])
        BACKEND.driver.synchronize(0)
        return gluon.to_host(arrays["out"])


def element(register, array, size_bytes):
    """PTX that points `register` at this thread's element of `array`."""
    return f"mad.wide.u32 {register}, tid, {size_bytes}, {array};"


def canonical_bits(array):
    """The bits, with every NaN alike: models do not promise a NaN's sign or payload."""
    bits = array.view(f"u{array.itemsize}")
    return np.where(array != array, ~bits.dtype.type(0), bits)


def digest(array):
    return hashlib.sha256(canonical_bits(array).tobytes()).hexdigest()[:16]
