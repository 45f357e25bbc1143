"""One kernel for a single product of every kind, which the tests both run and compare with Triton's code."""

import dataclasses

import ml_dtypes
import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell as bw
from tests.support import integers, offsets

FORMATS = {
    "f16": (gl.float16, np.float16),
    "bf16": (gl.bfloat16, ml_dtypes.bfloat16),
    "tf32": (gl.float32, np.float32),
    "e4m3": (gl.float8e4nv, ml_dtypes.float8_e4m3fn),
    "e5m2": (gl.float8e5, ml_dtypes.float8_e5m2),
    "e2m1": (gl.uint8, ml_dtypes.float4_e2m1fn),
    "s8": (gl.int8, np.int8),
    "u8": (gl.uint8, np.uint8),
}


@gluon.jit
def placed(source, shape: gl.constexpr, layout: gl.constexpr):
    """Returns a buffer, in the memory that `layout` is for, that holds a row-major array."""
    dtype: gl.constexpr = source.dtype.element_ty
    if isinstance(layout, gluon.layouts.SharedLayout):
        buffer = gl.allocate_shared_memory(dtype, shape, layout)
        run: gl.constexpr = 1 if shape[1] % 64 else 8
        registers: gl.constexpr = gl.BlockedLayout([1, run], [4, 8], [gl.num_warps(), 1], [1, 0], layout.cga_layout)
    else:
        buffer = bw.allocate_tensor_memory(dtype, shape, layout)
        registers: gl.constexpr = buffer.get_reg_layout()
    buffer.store(gl.load(source + offsets(shape, registers)))
    return buffer


@gluon.jit
def product(sources, out, shapes: gl.constexpr, layouts: gl.constexpr, formats: gl.constexpr):
    """The sources are A, B, the accumulator, and any scales."""
    a, b = placed(sources[0], shapes[0], layouts[0]), placed(sources[1], shapes[1], layouts[1])
    acc = placed(sources[2], shapes[2], layouts[2])
    done = bw.mbarrier.allocate_mbarrier()
    bw.mbarrier.init(done, 1)
    bw.fence_async_shared()
    if len(shapes) == 3:
        bw.tcgen05_mma(a, b, acc, mbarriers=[done])
    else:
        a_scale, b_scale = placed(sources[3], shapes[3], layouts[3]), placed(sources[4], shapes[4], layouts[4])
        bw.tcgen05_mma_scaled(a, b, acc, a_scale, b_scale, formats[0], formats[1], mbarriers=[done])
    bw.mbarrier.wait(done, 0)
    gl.store(out + offsets(shapes[2], acc.get_reg_layout()), acc.load())


@dataclasses.dataclass(frozen=True)
class Case:
    """`majors` names the contiguous dimension of A and of B, with "t" for an A in tensor memory."""

    formats: str = "f16 f16"
    shape: tuple = (128, 32, 32)
    majors: str = "kk"
    swizzle: int = 128
    """This is the most; a narrow tile gets less."""
    block: tuple | None = None
    accumulator: str = "fp32"
    scale_block: int = 0
    pair: bool = False
    cluster: tuple = ()
    """These are the accumulator's bases in the cluster, after that of a pair."""
    num_warps: int = 4

    @property
    def names(self):
        return tuple(self.formats.split())

    @property
    def splits(self):
        return [[1, 0]] * self.pair + [list(basis) for basis in self.cluster]

    @property
    def is_padded(self):
        return self.names != ("e2m1", "e2m1") or self.majors not in ("kk", "tk")

    def packed_dim(self, operand):
        return 1 - operand if self.majors[operand] in "kt" else operand

    def buffers(self):
        """Returns the dtype, shape and layout of A, B, the accumulator and any scales."""
        (m, n, k), splits = self.shape, self.splits
        for_a, for_scales = [[row, 0] for row, _ in splits], [[column, 0] for _, column in splits]
        for_b = [[0, 1]] * self.pair + [[0, column << self.pair] for _, column in self.cluster]
        rows, columns = (extent >> sum(basis[dim] > 0 for basis in splits) for dim, extent in enumerate((m, n)))
        block, found = self.block or (min(rows, 128), min(columns, 256)), []
        for operand, (name, shape, cga) in enumerate(zip(self.names, ([m, k], [k, n]), (for_a, for_b))):
            dtype, padded = FORMATS[name][0], name == "e2m1" and self.is_padded
            shape[self.packed_dim(operand)] >>= name == "e2m1"
            if self.majors[operand] == "t":
                layout = bw.TensorMemoryLayout((block[0], shape[1]), 1, cga, self.pair, padded)
            else:
                layout = gl.NVMMASharedLayout.get_default_for(shape, dtype, not self.packed_dim(operand), padded, cga)
                layout = dataclasses.replace(layout, swizzle_byte_width=min(layout.swizzle_byte_width, self.swizzle))
            found.append((dtype, tuple(shape), layout))
        result = gl.dtype(self.accumulator)
        found.append((result, (m, n), bw.TensorMemoryLayout(block, 4 // result.itemsize, splits, self.pair)))
        scale = gl.float8e4nv if self.scale_block == 16 else gl.uint8
        for extent, cga in zip((m, n), (for_a, for_scales)) if self.scale_block else ():
            found.append((scale, (extent, k // self.scale_block), bw.TensorMemoryScalesLayout(cga)))
        return found

    def arguments(self):
        _, shapes, layouts = zip(*self.buffers())
        return {"shapes": shapes, "layouts": layouts, "formats": self.names}

    def options(self):
        return {"num_warps": self.num_warps, "num_ctas": 1 << len(self.splits)}

    def compiled(self, **options):
        dtypes = tuple(dtype for dtype, _, _ in self.buffers())
        return product.warmup(dtypes, dtypes[2], **self.arguments(), **self.options(), grid=(1,), **options)

    def data(self):
        """Returns the kernel's sources, and the exact result."""
        (m, n, k), sources, exact = self.shape, [], []
        for operand, (name, shape) in enumerate(zip(self.names, ((m, k), (k, n)))):
            values = integers(*shape, dtype=np.float32, seed=operand)
            exact.append(abs(values) * 80 if name == "u8" else values)
            stored = exact[-1].astype(FORMATS[name][1])
            if name == "e2m1":
                codes = np.moveaxis(stored.view(np.uint8), self.packed_dim(operand), 0)
                stored = np.ascontiguousarray(np.moveaxis(codes[::2] | codes[1::2] << 4, 0, self.packed_dim(operand)))
            sources.append(stored)
        sources.append(integers(m, n, dtype=self.accumulator.replace("fp", "float"), seed=2))
        for operand, extent in enumerate((m, n)) if self.scale_block else ():
            powers = integers(extent, k // self.scale_block, dtype=np.int32, seed=3 + operand) // 2
            is_fine = self.scale_block == 16
            sources.append((1.5 * 2.0**powers).astype(FORMATS["e4m3"][1]) if is_fine else np.uint8(powers + 127))
            scales = np.repeat((1.5 if is_fine else 1) * 2.0**powers, self.scale_block, axis=1)
            exact[operand] = exact[operand] * (scales.T if operand else scales)
        return sources, exact[0].astype(np.float64) @ exact[1] + sources[2]

    def check(self, device):
        sources, expected = self.data()
        out = device.put(np.zeros_like(sources[2]))
        compiled = product[(1,)](tuple(map(device.put, sources)), out, **self.arguments(), **self.options())
        np.testing.assert_array_equal(device.get(out), expected)
        return compiled
