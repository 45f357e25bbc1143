"""The main loops that gluonlite and Triton 3.6 make of the same sources, for gfx942 and gfx950. It needs no GPU.

    python benchmarks/amd_codegen.py [--keep FOLDER]

A row passes if our loop has no spills, memory instructions as wide as Triton's, no more barriers, and at most 1.05
times its instructions and registers, or 1.1 times for the kernels on fp8 and fp4.
This compares code, not time.
"""

import argparse
import collections
import itertools
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.sources import load_kernels
from gluonlite import language as gl

VERSIONS = {"gfx942": 3, "gfx950": 4}
# With `waves_per_eu` 0, Triton's LLVM keeps accumulators in the accumulation registers, and spends moves on them.
CASES = [("gemm", 0), ("gemm", 2), ("attention", 0), ("attention", 2), ("softmax", 0)]
NARROW = ["fp8_gemm", "mxfp4_gemm", "paged_decode"]
CASES += itertools.product(NARROW, [0, 2])
_BYTES = {"byte": 1, "short": 2, "dword": 4, "dwordx2": 8, "dwordx3": 12, "dwordx4": 16}


def arguments_of(name, target):
    """A dtype stands for an array. Both compilers are told that pointers and integers are multiples of 16."""
    half, byte, fp8 = gl.float16, gl.uint8, gl.float8e4b8 if target == "gfx942" else gl.float8e4nv
    return {
        "gemm": [half, half, half, 4096, 4096, VERSIONS[target]],
        "attention": [half, half, half, half, 4096, 0.5, VERSIONS[target]],
        "softmax": [gl.float32, gl.float32, 4096, 4096],
        "fp8_gemm": [fp8, fp8, half, 4096, 4096, VERSIONS[target]],
        "mxfp4_gemm": [byte, byte, byte, byte, half, 4096, 4096],
        "paged_decode": [gl.bfloat16, fp8, fp8, gl.int32, gl.bfloat16, 4096, 0.5, VERSIONS[target]],
    }[name]


def ours(kernel, arguments, target, waves):
    return kernel.warmup(*arguments, grid=(1,), target=target, waves_per_eu=waves).asm["amdgcn"]


def tritons(kernel, arguments, target, waves):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource

    def spelt(value):
        if isinstance(value, gl.dtype):
            return "*" + value.name.replace("uint", "u").replace("int", "i")
        return {int: "i32", float: "fp32"}[type(value)]

    pairs = list(zip(kernel.params, arguments))
    signature = {item.name: "constexpr" if item.is_constexpr else spelt(value) for item, value in pairs}
    constants = {item.name: value for item, value in pairs if item.is_constexpr}
    whole = [item for item, value in pairs if not (item.is_constexpr or isinstance(value, float))]
    source = GluonASTSource(kernel, signature, constants, {(item.num,): [["tt.divisibility", 16]] for item in whole})
    return triton.compile(source, GPUTarget("hip", target, 64), {"num_warps": 4, "waves_per_eu": waves}).asm["amdgcn"]


def main_loop(assembly):
    """The instructions of the blocks that lie on a cycle. Each of these kernels has one loop."""
    blocks, successors, current = collections.defaultdict(list), collections.defaultdict(set), "entry"
    for number, line in enumerate(assembly.partition(".Lfunc_end")[0].splitlines()):
        words = line.partition(";")[0].split()
        if words and re.match(r"\t[a-z]", line):
            blocks[current].append(words[0])
        following = words[0][:-1] if line.startswith(".LBB") else None
        if words and re.match(r"s_c?branch|s_endpgm", words[0]):
            successors[current].update(words[1:])
            following = number
        if following:
            if not words[0].startswith(("s_branch", "s_endpgm")):
                successors[current].add(following)
            current = following

    def on_cycle(block):
        seen, work = set(), list(successors[block])
        while work:
            if (other := work.pop()) not in seen:
                seen.add(other)
                work += successors[other]
        return block in seen

    return [name for block, names in blocks.items() if on_cycle(block) for name in names]


def _bytes_of(name):
    if match := re.fullmatch(r"ds_(read|write)(2?)(?:st64)?_[biu](\d+)\w*", name):
        return f"LDS {match[1]}", int(match[3]) // 8 * (1 + bool(match[2]))
    if match := re.match(r"(?:buffer|global|flat)_(load|store)_(?:lds_)?[us]?(byte|short|dword(?:x\d)?)", name):
        return match[1], _BYTES[match[2]]
    return None, 0


def measure(assembly):
    """The loop's figures. A width is the mean bytes for a lane, over the instructions of one kind."""
    loop, sizes = main_loop(assembly), collections.defaultdict(list)
    for kind, size in map(_bytes_of, loop):
        sizes[kind].append(size)
    return {
        "instructions": len(loop),
        "registers": int(re.search(r"\.vgpr_count: +(\d+)", assembly)[1]),
        "spills": int(re.search(r"\.vgpr_spill_count: +(\d+)", assembly)[1]),
        "barriers": loop.count("s_barrier"),
    } | {kind: round(np.mean(sizes[kind] or 0), 1) for kind in ("load", "store", "LDS read", "LDS write")}


def shortfalls(kernel, own, peer):
    margin = 1.1 if kernel.partition(",")[0] in NARROW else 1.05
    limits = {name: margin * peer[name] for name in ("instructions", "registers")}
    limits |= {"spills": 0, "barriers": peer["barriers"]}
    return [name for name in own if (own[name] > limits[name] if name in limits else own[name] < peer[name])]


def compare(folder):
    """For each kernel and target: our figures and Triton's. Sources and assembly are left in `folder`."""
    contenders = [
        (ours, load_kernels("amd_codegen_kernels", "gluonlite", folder)),
        (tritons, load_kernels("amd_codegen_kernels", "Gluon", folder)),
    ]
    for (name, waves), target in itertools.product(CASES, VERSIONS):
        if (name, target) == ("mxfp4_gemm", "gfx942"):  # That chip has no scaled MFMA.
            continue
        figures = []
        for build, kernels in contenders:
            assembly = build(getattr(kernels, name), arguments_of(name, target), target, waves)
            Path(folder, f"{name}.{waves}.{target}.{build.__name__}.s").write_text(assembly, encoding="utf-8")
            figures.append(measure(assembly))
        yield name + f", waves_per_eu={waves}" * bool(waves), target, *figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", metavar="FOLDER", help="an existing folder to leave the assembly in")
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(compare(parser.parse_args().keep or scratch))
    print("Each cell is gluonlite / Triton. The last four are bytes for each lane and instruction.\n")
    print("| kernel | target |", " | ".join(rows[0][2]), "| falls short in |\n" + "|---" * (len(rows[0][2]) + 3) + "|")
    for name, target, own, peer in rows:
        cells = (f"{own[column]:g} / {peer[column]:g}" for column in own)
        print(f"| {name} | {target} |", " | ".join(cells), f"| {', '.join(shortfalls(name, own, peer)) or 'nothing'} |")
    return any(shortfalls(name, own, peer) for name, _, own, peer in rows)


if __name__ == "__main__":
    sys.exit(main())
