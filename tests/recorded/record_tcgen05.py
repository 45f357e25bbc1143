"""Records what Triton 3.6 emits for Blackwell, in tcgen05.jsonl and tmem_registers.jsonl. It needs no GPU.

Run it from the repository's root, as `python -m tests.recorded.record_tcgen05`.
"""

import dataclasses
import importlib.util
import itertools
import json
import random
import re
import subprocess
import tempfile
from pathlib import Path

from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.layouts import TensorMemoryLayout, TensorMemoryScalesLayout
from tests.nvidia.blackwell import swept
from tests.nvidia.blackwell.emitted import instructions
from tests.nvidia.blackwell.products import Case
from tests.oracles import FOLDER

VARIANTS = ("32x32b", "32x32b_splitn", "16x64b", "16x128b", "16x256b")
HALVES = [[1, 0]]


def sample(items, count):
    items = list(items)
    return [items[index] for index in sorted(random.Random(0).sample(range(len(items)), count))]


def products():
    """Leaves out what the PTX ISA does not allow, although Triton emits it."""
    dense, scaled = [], []
    tiles = [(128, 8, None), (128, 64, None), (128, 256, None), (64, 32, None), (256, 128, (128, 64))]
    tiles += [(128, 64, (64, 32)), (64, 128, (64, 64))]
    pairs = [(256, 32, None), (256, 256, None), (128, 128, None), (512, 128, None)]
    shapes = [(*tile, False) for tile in tiles] + [(*tile, True) for tile in pairs]
    kinds = [("f16 f16", "fp32"), ("f16 f16", "fp16"), ("bf16 bf16", "fp32"), ("tf32 tf32", "fp32")]
    kinds += [("e4m3 e4m3", "fp32"), ("e5m2 e4m3", "fp32"), ("e4m3 e5m2", "fp16")]
    for (formats, result), (m, n, block, pair), majors, swizzle, row_bytes in itertools.product(
        kinds, shapes, ("kk", "kn", "mk", "mn", "tk", "tn"), (32, 64, 128), (32, 128, 256)
    ):
        size = {"f": 2, "b": 2, "t": 4, "e": 1}[formats[0]]
        is_narrow = majors[1] == "n" and (n >> pair) * size < 32
        is_folded = majors[0] == "t" and (block or (min(m >> pair, 128),))[0] == 64 and (block or pair)
        if not (is_narrow or is_folded or (size == 4 and majors not in ("kk", "tk")) or swizzle > row_bytes):
            dense.append(Case(formats, (m, n, row_bytes // size), majors, swizzle, block, result, pair=pair))
    kinds = [("e4m3 e4m3", 32), ("e5m2 e4m3", 32), ("e2m1 e2m1", 32), ("e2m1 e2m1", 16), ("e4m3 e2m1", 32)]
    kinds += [("e2m1 e5m2", 32)]
    tiles = [(128, 32, None), (128, 128, None), (128, 256, None), (256, 128, None), (128, 256, (128, 128))]
    for (formats, scale), (m, n, block), majors, swizzle, k in itertools.product(
        kinds, tiles, ("kk", "kn", "mk"), (64, 128), (128, 256)
    ):
        if (majors == "kk" or formats != "e2m1 e2m1") and (m + n) * k < 200_000:
            scaled.append(Case(formats, (m, n, k), majors, swizzle, block, scale_block=scale))
    for case in sample(dense, 170) + sample(scaled, 60):
        dtypes, shapes, own = zip(*case.buffers())
        formats, in_tmem = case.names if case.scale_block else None, case.majors[0] == "t"
        yield "product", [dtypes, shapes, own, formats, in_tmem], case.options()


def copies():
    options = {"num_warps": 4, "num_ctas": 1}
    for rows, columns, swizzle in itertools.product((128, 256), (32, 64), (32, 64, 128)):
        shared, layout = gl.NVMMASharedLayout(swizzle, 32), TensorMemoryLayout((128, 32), 1)
        yield "copy", [gl.float32, (rows, columns), shared, layout], options
    for rows, columns in itertools.product((128, 256), (4, 8, 16)):
        block = [[0, 1], [0, 2], [32, 0], [64, 0], [1, 0], [2, 0], [4, 0], [8, 0], [16, 0]]
        bases = block + [[0, step] for step in (4, 8) if step < columns] + [[128, 0]] * (rows > 128)
        yield "copy", [gl.uint8, (rows, columns), gl.SharedLinearLayout(bases), TensorMemoryScalesLayout()], options


def tiles():
    """Yields the dtype, shape, layout and cga_layout of tiles in tensor memory."""
    elements = [(gl.float32, 1), (gl.float16, 1), (gl.float16, 2), (gl.int8, 1)]
    blocks = [(128, 128, 1), (64, 64, 1), (256, 128, 1), (128, 64, 1), (64, 64, 2), (256, 128, 2), (256, 64, 2)]
    for (dtype, stride), (rows, block_rows, across), columns in itertools.product(elements, blocks, (4, 32, 128, 256)):
        if columns // across * dtype.itemsize * stride >= 4:
            yield dtype, (rows, columns), TensorMemoryLayout((block_rows, columns // across), stride), []
    for rows, columns in itertools.product((256, 128), (32, 256)):
        yield gl.float32, (rows, columns), TensorMemoryLayout((rows // 2, columns), 1, HALVES, True), HALVES
    for columns in (1, 2):
        yield from ((gl.float32, (rows, columns), TensorMemoryLayout((rows, columns), 1), []) for rows in (64, 128))
    for shape in itertools.product((32, 64, 128, 256), (2, 4, 16)):
        yield gl.int8, shape, TensorMemoryScalesLayout(), []


def transfers():
    found = []
    for (dtype, (rows, columns), layout, cga), variant, warps, part in itertools.product(
        tiles(), VARIANTS, (4, 8), (1, 4)
    ):
        is_plain = isinstance(layout, TensorMemoryLayout)
        taken = layouts.named.tensor_memory.cells_of(layout, (rows, columns), dtype.itemsize).columns((rows, columns))
        is_wide = columns // part * dtype.itemsize >= 64 or variant == "32x32b"
        # Triton's slices go wrong where a tile has blocks one below the other, or is folded.
        is_slice_right = is_plain and columns >= 32 and rows >> len(cga) == layout.block[0] and not (cga and rows < 256)
        is_refused = rows == 64 and columns // part * dtype.itemsize <= warps
        is_refused |= variant != "32x32b" and not is_plain
        is_refused |= variant == "32x32b_splitn" and (rows, len(cga)) in ((256, 0), (128, 1))
        if is_wide and taken <= 256 and (part == 1 or is_slice_right) and not is_refused:
            arguments = [dtype, (1 + is_plain, rows, columns), layout, columns // part, variant, warps, cga]
            found.append(("transfer", arguments, {"num_warps": warps, "num_ctas": 1 << len(cga)}))
    return sample(found, 110)


def as_json(value):
    """Writes a layout in Gluon 3.6's names, and a dtype as {"dtype": name}."""
    if isinstance(value, gl.dtype):
        return {"dtype": value.name}
    arguments = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, layouts.CellLayout):
        arguments = {name: x for name, x in arguments.items() if name not in ("cga_layout", "fp4_padded")}
        arguments["cta_split_num"] = value.cta_split_num
    return {"type": type(value).__name__, "args": arguments}


def tuples(value):
    return tuple(map(tuples, value)) if isinstance(value, list) else value


def main():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon import language as theirs
    from triton.experimental.gluon._runtime import GluonASTSource
    from triton.experimental.gluon.language.nvidia import blackwell

    def built(entry):
        if "dtype" in entry:
            return theirs.dtype(entry["dtype"])
        if "type" not in entry:
            return entry
        kind = getattr(theirs, entry["type"], None) or getattr(blackwell, entry["type"])
        return kind(**{name: tuples(x) if "Memory" in entry["type"] else x for name, x in entry["args"].items()})

    def ported(values):
        return tuples(json.loads(json.dumps(values, default=as_json), object_hook=built))

    def write(name, rows):
        lines = (json.dumps(row, default=as_json, separators=(",", ":")) + "\n" for row in rows)
        (FOLDER / f"{name}.jsonl").write_text("".join(lines))

    def register_layout(dtype, shape, layout, cga, variant, warps):
        try:
            result = blackwell.get_tmem_reg_layout(*ported([dtype, shape, layout, warps, variant, cga]))
            bases = [result.reg_bases, result.lane_bases, result.warp_bases, result.block_bases]
        except (ValueError, AssertionError):
            bases = "error"
        return {"arguments": [dtype, shape, layout, warps, variant, cga], "bases": bases}

    def compiled(kernels, folder, name, arguments, options):
        kernel = getattr(kernels, name)
        constants = dict(zip(kernel.arg_names, ported(arguments)))
        source = GluonASTSource(kernel, dict.fromkeys(constants, "constexpr"), constants)
        stages = triton.compile(source, target=GPUTarget("cuda", 100, 32), options=options).asm
        (folder / "kernel.cubin").write_bytes(stages["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", folder / "kernel.cubin"])
        thread = 32 * (options["num_warps"] - 1) * (name == "transfer")
        row = {"kernel": name, "arguments": arguments, "options": options, "thread": thread}
        spills = int(re.search(rb"STACK:(\d+)", usage)[1]) > 0
        return row | {"spills": spills, "instructions": instructions(stages["llir"], thread)}

    choices = sample(itertools.product(tiles(), VARIANTS, (4, 8, 16)), 600)
    write("tmem_registers", (register_layout(*tile, variant, warps) for tile, variant, warps in choices))
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "swept.py")
        text = (
            Path(swept.__file__)
            .read_text()
            .replace("import gluonlite as gluon", "from triton.experimental import gluon")
        )
        path.write_text(text.replace("from gluonlite", "from triton.experimental.gluon"))
        specification = importlib.util.spec_from_file_location("swept", path)
        kernels = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(kernels)
        write("tcgen05", (compiled(kernels, path.parent, *entry) for entry in (*products(), *copies(), *transfers())))


if __name__ == "__main__":
    main()
