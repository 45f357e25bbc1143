"""What gluonlite costs the host, beside Gluon on the same source: launching, compiling, and starting up.

    python benchmarks/overhead.py [launch] [call] [compile] [scaling] [start]

It needs torch and Triton 3.6. `launch`, `call` and `start` also need a Hopper GPU. `call` is timed beside torch.
"""

import argparse
import compileall
import ctypes
import functools
import itertools
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

import torch
from sources import PACKAGES, load_kernels

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
BLOCKS = {"gemm": [[128, 64], [64, 256], [128, 256]], "attention": [[128, 128]] * 4}


def bf16_layout(kernels):
    return kernels.gl.NVMMASharedLayout(128, 16)


def call_of(kernels, name, device, steps=0):
    """The arguments and `num_warps` of one of the kernels."""
    if name in ("add", "unrolled"):
        x = torch.zeros(1024, device=device)
        return ([x, x, x, 1024, 512] if name == "add" else [x, x, steps]), 4
    shapes = [(512, 512)] * 3 if name == "gemm" else [(512, 128)] * 4
    tensors = [torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in shapes]
    from_tensor, layout = kernels.TensorDescriptor.from_tensor, bf16_layout(kernels)
    descriptors = [from_tensor(tensor, block, layout) for tensor, block in zip(tensors, BLOCKS[name])]
    return [*descriptors, 3 if name == "gemm" else 1.4426950408889634 / 128**0.5], 8


def to_cubin(contender, kernel, arguments, num_warps):
    if contender == "gluonlite":
        return kernel.warmup(*arguments, num_warps=num_warps, target="sm_90a").asm["cubin"]
    # Gluon's warmup wants a GPU, so this takes the steps beneath it.
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.experimental.gluon._runtime import GluonASTSource
    from triton.runtime.jit import mangle_type

    pairs = list(zip(kernel.params, arguments))
    signature = {item.name: "constexpr" if item.is_constexpr else mangle_type(value) for item, value in pairs}
    constants = {item.name: value for item, value in pairs if item.is_constexpr}
    aligned = {(item.num,): [["tt.divisibility", 16]] for item, value in pairs if isinstance(value, torch.Tensor)}
    source = GluonASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": num_warps}).asm["cubin"]


def wait_for_turn():
    print("ready", flush=True)
    input()


def time_compile(contender, folder, name, steps):
    """Seconds from source to cubin, in a process that has compiled one other, small kernel."""
    kernels = load_kernels("overhead_kernels", contender, folder)
    to_cubin(contender, kernels.add, *call_of(kernels, "add", "cpu"))
    call = call_of(kernels, name, "cpu", steps)
    wait_for_turn()
    began = time.perf_counter()
    to_cubin(contender, getattr(kernels, name), *call)
    return time.perf_counter() - began


def time_start(contender, folder):
    """Seconds from the import to the end of the GEMM's first launch, in a process where torch is running."""
    torch.randn(8, device="cuda", dtype=torch.bfloat16).cpu()
    wait_for_turn()
    began = time.perf_counter()
    kernels = load_kernels("overhead_kernels", contender, folder)
    (a, b, c, stages), num_warps = call_of(kernels, "gemm", "cuda")
    kernels.gemm[(4, 2)](a, b, c, stages, num_warps=num_warps)
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - began
    torch.testing.assert_close(c.base, a.base @ b.base, rtol=2e-2, atol=2e-1)
    return elapsed


def in_new_processes(function, calls):
    """Each contender's results from one of the two functions above, given (contender, folder, ...) for each call.

    The processes start together, since importing torch is slow, and then take turns. `folder` holds the disk caches.
    """
    processes, times = [], {contender: [] for contender in PACKAGES}
    for call in calls:
        caches = {"GLUONLITE_CACHE_DIR": f"{call[1]}/gluonlite", "TRITON_CACHE_DIR": f"{call[1]}/triton"}
        command = [sys.executable, "-c", f"import overhead; print(overhead.{function.__name__}{call!r})"]
        processes.append(
            subprocess.Popen(command, cwd=HERE, env=os.environ | caches, stdin=PIPE, stdout=PIPE, text=True)
        )
    if any(process.stdout.readline() != "ready\n" for process in processes):
        sys.exit("a process failed before its turn")
    for call, process in zip(calls, processes):
        times[call[0]].append(float(process.communicate("go\n")[0]))
    return times


def cold_compile_s(name, steps=0, turns=3):
    with tempfile.TemporaryDirectory() as root:
        calls = [(contender, tempfile.mkdtemp(dir=root), name, steps) for contender in list(PACKAGES) * turns]
        return in_new_processes(time_compile, calls)


def report(what, times, unit, contenders=PACKAGES):
    """The ratio is the median of each turn's, since a host's speed drifts by more than the gap between turns."""
    ours, theirs = (statistics.median(times[contender]) for contender in contenders)
    ratio = statistics.median(map(operator.truediv, *(times[contender] for contender in contenders)))
    print(f"{what:46} {ours:8.3g} {unit:2} {theirs:8.3g} {unit:2} {ratio:8.2f}", flush=True)


def launches(kernels):
    """For each case, a function that launches once."""
    x, layout = torch.zeros(1024, device="cuda"), bf16_layout(kernels)
    rows = torch.zeros(20_000, 256, device="cuda", dtype=torch.bfloat16)
    same = itertools.repeat(rows[:256]).__next__
    new = itertools.cycle([rows[first : first + 256] for first in range(16_000)]).__next__
    add, wrapper = kernels.add, kernels.launch_with_descriptors
    return {
        "launch, 3 pointers": lambda: add[(2,)](x, x, x, 1024, BLOCK=512, num_warps=4),
        "launch, 3 new descriptors": lambda: wrapper(same(), same(), same(), layout),
        "launch, 3 new descriptors of unseen addresses": lambda: wrapper(new(), new(), new(), layout),
    }


def bare_launch(kernels):
    """The driver's own call for the first case, with every argument ready: the floor under both contenders."""
    from cuda.bindings import driver

    x = torch.zeros(1024, device="cuda")
    module = driver.cuModuleLoadData(kernels.add.warmup(x, x, x, 1024, BLOCK=512).asm["cubin"])[1]
    function = driver.cuModuleGetFunction(module, b"add")[1]
    values = [ctypes.c_void_p(x.data_ptr())] * 3 + [ctypes.c_int(1024)]
    pointers = (ctypes.c_void_p * 4)(*map(ctypes.addressof, values))
    launch_kernel = ctypes.CDLL("libcuda.so.1").cuLaunchKernel
    run = functools.partial(launch_kernel, ctypes.c_void_p(int(function)), 2, 1, 1, 128, 1, 1, 0, None, pointers, None)
    run.keeps_alive = x, values
    assert run() == 0
    return run


def host_us(runs, turns=61, calls=500):
    """Each turn is too short to fill the driver's queue, so the host never waits for the GPU."""
    times = {name: [] for name in runs}
    for _, (name, run) in itertools.product(range(turns), runs.items()):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            run()
        times[name].append((time.perf_counter() - began) / calls * 1e6)
    return times


def launch():
    with tempfile.TemporaryDirectory() as folder:
        kernels = {contender: load_kernels("overhead_kernels", contender, folder) for contender in PACKAGES}
        cases = {contender: launches(module) for contender, module in kernels.items()}
        for what in cases["gluonlite"]:
            report(what, host_us({contender: cases[contender][what] for contender in PACKAGES}), "µs")
        floor = statistics.median(host_us({"bare": bare_launch(kernels["gluonlite"])})["bare"])
        print(f"{'cuLaunchKernel alone, 3 pointers':46} {floor:8.3g} µs", flush=True)


def call():
    """Whole calls that allocate their results, on operands at new addresses. The second column is torch's."""
    import gluonlite as gluon

    with tempfile.TemporaryDirectory() as folder:
        kernels = load_kernels("overhead_kernels", "gluonlite", folder)
        layout = bf16_layout(kernels)

        @gluon.planned
        def users_own(a, b):
            kernels.launch_with_descriptors(a, b, out := gluon.empty(a.shape, like=a), layout)
            return out

        rows = torch.randn(20_000, 256, device="cuda", dtype=torch.bfloat16)
        matrix = itertools.cycle([rows[first : first + 256] for first in range(16_000)]).__next__
        heads = itertools.cycle([rows[first : first + 128].view(1, 2, 128, 128) for first in range(16_000)]).__next__
        sdpa = torch.nn.functional.scaled_dot_product_attention
        cases = {
            "planned call, 3 descriptors; torch.mm": (users_own, torch.mm, lambda: (matrix(), matrix())),
            "matmul; torch.mm": (gluon.kernels.matmul, torch.mm, lambda: (matrix(), matrix())),
            "attention; torch's": (gluon.kernels.attention, sdpa, lambda: (heads(), heads(), heads())),
        }
        for what, (ours, theirs, draw) in cases.items():
            operands = draw()
            if ours is not users_own:  # Its kernel is empty.
                torch.testing.assert_close(ours(*operands), theirs(*operands), rtol=2e-2, atol=2e-1)
            runs = {
                function: functools.partial(lambda f, draw: f(*draw()), function, draw) for function in (ours, theirs)
            }
            report(what, host_us(runs, turns=31, calls=200), "µs", contenders=runs)


def compile():
    for name in BLOCKS:
        report(f"cold compile, {name}", cold_compile_s(name), "s")


def scaling():
    for steps in (20, 60, 200):
        report(f"cold compile, {steps} unrolled steps", cold_compile_s("unrolled", steps, turns=1), "s")


def start():
    with tempfile.TemporaryDirectory() as folder:
        times = in_new_processes(time_start, [(contender, folder) for contender in list(PACKAGES) * 4])
    # The first turn fills the cache.
    report("import to first launch, warm cache", {contender: turns[1:] for contender, turns in times.items()}, "s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (launch, call, compile, scaling, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="default: all that this machine can run")
    has_gpu = torch.cuda.is_available()
    runnable = list(parts) if has_gpu else ["compile", "scaling"]
    chosen = parser.parse_args().parts or runnable
    if not set(chosen) <= set(runnable):
        parser.error(f"this machine can run {', '.join(runnable)}")
    print(f"{torch.cuda.get_device_name() if has_gpu else 'no GPU':46} {'gluonlite':>11} {'Gluon':>11} {'ratio':>8}")
    compileall.compile_dir(HERE.parent / "gluonlite", quiet=1)  # As installing it does.
    for name in chosen:
        parts[name]()
