"""A case for each form of the tensor core instructions. Small integers make every sum exact in any order."""

import itertools

from tests.nvidia.model.memory_cases import THREADS, fill
from tests.nvidia.model.rig import Case, element, item_type

_IMAGE_BYTES = 49152
_MODES = {0: 0, 128: 1, 64: 2, 32: 3}

# For operands in (-1, 1), the error of one instruction by its accumulator, and what fp8 operands add to that.
BOUNDS = {"f32": 2.0**-18, "f16": 2.0**-7, "f64": 2.0**-48, "fp8": 2.0**-7}


def _numbers(draws, kind, count, exact):
    if exact:
        return draws.integers(0 if kind[0] == "u" else -3, 4, count).astype(item_type(kind))
    return draws.uniform(-1, 1, count).astype(item_type(kind))


def _registers(name, count):
    return "{" + ", ".join(f"{name}{index}" for index in range(count)) + "}"


def _load(name, array, count, size=4):
    loads = "".join(f"ld.global.b{8 * size} {name}{index}, [l0+{index * size}];" for index in range(count))
    return f".reg .b{8 * size} {name}<{count}>; {element('l0', array, count * size)} {loads}"


def _store(count, size=4):
    stores = "".join(f"st.global.b{8 * size} [l0+{index * size}], d{index};" for index in range(count))
    return element("l0", "out", count * size) + stores


def _bound(exact, result, left):
    return None if exact else (0, BOUNDS[result] + BOUNDS["fp8"] * (left[0] == "e"))


def mma(m, k, result, left, right, exact=True):
    size = 8 if left == "f64" else 4
    items = m * k // 32, 8 * k // 32, m * 8 // 32
    a, b, d = (count * item_type(kind).itemsize // size for count, kind in zip(items, (left, right, result)))
    opcode = f"mma.sync.aligned.m{m}n8k{k}.row.col.{result}.{left}.{right}.{result}"
    ptx = _load("a", "left", a, size) + _load("b", "right", b, size) + _load("d", "out", d, size)
    ptx += f"{opcode} {_registers('d', d)}, {_registers('a', a)}, {_registers('b', b)}, {_registers('d', d)};"

    def arguments(draws):
        parts = zip(("left", "right", "out"), (left, right, result), items)
        return {name: _numbers(draws, kind, THREADS * count, exact) for name, kind, count in parts}

    return Case(opcode + " real" * (not exact), ptx + _store(d, size), arguments, bound=_bound(exact, result, left))


def wgmma(
    n, result, left, right, swizzle=128, *, registers=False, transposes=(0, 0), start=0, scales=(1, 1, 1), exact=True
):
    """Any bytes of shared memory are some operand, so the descriptors need only stay inside it."""
    size = item_type(left).itemsize
    opcode = f"wgmma.mma_async.sync.aligned.m64n{n}k{32 // size}.{result}.{left}.{right}"
    count = n * item_type(result).itemsize // 8
    ptx = fill(_IMAGE_BYTES) + _load("d", "out", count) + _load("a", "left", 4) + f"setp.ne.u32 q, {scales[0]}, 0;"
    for register, offset, leading, stride in (("l4", start, 2048, 1024), ("l5", 3072 + start, 3072, 1024)):
        ptx += f"""add.u32 r0, smem, {offset}; bfe.u32 r0, r0, 4, 14; cvt.u64.u32 {register}, r0;
            or.b64 {register}, {register}, {_MODES[swizzle] << 62 | stride >> 4 << 32 | leading >> 4 << 16:#x};"""
    flags = ["q", *(scales[1:] if result != "s32" else ()), *(transposes[registers:] if size == 2 else ())]
    operands = [_registers("d", count), _registers("a", 4) if registers else "l4", "l5", *map(str, flags)]
    ptx += f"""wgmma.fence.sync.aligned; {opcode} {", ".join(operands)};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""

    def arguments(draws):
        image = _numbers(draws, right, _IMAGE_BYTES // size, exact)
        return {"image": image, "left": _numbers(draws, left, THREADS * 16 // size, exact)} | {
            "out": _numbers(draws, result, 64 * n, exact)
        }

    name = (
        f"{opcode} swizzle {swizzle} + {start} {transposes} {scales}" + " registers" * registers + " real" * (not exact)
    )
    return Case(name, ptx + _store(count), arguments, shared_bytes=_IMAGE_BYTES, bound=_bound(exact, result, left))


def cases():
    forms = [(16, k, result, "f16", "f16") for k in (8, 16) for result in ("f32", "f16")]
    forms += [(16, 16, "f32", "bf16", "bf16"), (16, 4, "f32", "tf32", "tf32"), (16, 8, "f32", "tf32", "tf32")]
    forms += [(16, 32, "f32", "e4m3", "e5m2"), *((m, k, *["f64"] * 3) for m, k in ((8, 4), (16, 4), (16, 8), (16, 16)))]
    for form, exact in itertools.product(forms, (True, False)):
        yield mma(*form, exact)
    for m, k in ((8, 16), (16, 16), (16, 32)):
        yield mma(m, k, "s32", "s8", "u8")
    for swizzle, transposes in itertools.product(_MODES, ((0, 0), (1, 1), (0, 1))):
        yield wgmma(96, "f32", "f16", "f16", swizzle, transposes=transposes)
    for swizzle, start in ((128, 32), (128, 96), (64, 32), (128, 384), (64, 640), (0, 48)):
        yield wgmma(16, "f32", "bf16", "bf16", swizzle, start=start)
    for n in (8, 176, 256):
        yield wgmma(n, "f32", "bf16", "bf16", registers=True)
    yield wgmma(64, "f32", "f16", "f16", registers=True, transposes=(0, 1), start=256)
    for scales in ((0, 1, 1), (1, -1, 1), (1, -1, -1)):
        yield wgmma(8, "f32", "f16", "f16", scales=scales)
    kinds = [("f32", "f16"), ("f16", "f16"), ("f32", "bf16"), ("f32", "tf32"), ("f32", "e4m3"), ("f16", "e5m2")]
    for (result, kind), registers in itertools.product([*kinds, ("s32", "s8"), ("s32", "u8")], (False, True)):
        yield wgmma(32, result, kind, kind, 64, registers=registers)
    yield wgmma(32, "f32", "e5m2", "e4m3", registers=True)
    for result, kind in kinds:
        yield wgmma(32, result, kind, kind, exact=False)


CASES = list(cases())
