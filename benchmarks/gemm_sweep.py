"""Times many tilings of many products, and fits the constants with which `kernels.matmul` chooses among them.

python benchmarks/gemm_sweep.py measure sweep.jsonl    # on a Hopper card
python benchmarks/gemm_sweep.py fit sweep.jsonl        # anywhere, with SciPy; prints the fields of `Costs`
"""

import json
import multiprocessing
import random
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from gemm_shapes import any_shape, few_rows, many_rows, other_rows, shapes

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.operands import batched, transposed
from gluonlite.kernels._gemm.hopper import launch
from gluonlite.kernels._gemm.hopper.candidates import Workload, configure
from gluonlite.kernels._gemm.hopper.choice import Choice, ranked
from gluonlite.kernels._gemm.hopper.config import Tile
from gluonlite.kernels._gemm.hopper.estimate import Costs, nanoseconds
from gluonlite.kernels._gemm.int4_format import packed_shapes
from gluonlite.kernels._gemm.product import PackedWeight, Product

HOST_CYCLES = 150_000
"""The GPU waits this long for each call that the host must queue, which keeps the host out of the times."""


def workloads(seed=0):
    """The products to time. Only their shapes, format, `along_k` and groups count here."""
    counts = {few_rows: 20, many_rows: 20, any_shape: 35, other_rows: 8}
    for along_k, repeats in [((True, True), 2), ((True, False), 1)]:
        for kind, count in counts.items():
            yield from (Workload(*shape, along_k=along_k) for shape in shapes(kind, count * repeats, (seed, along_k)))
    for format in ("block-scaled", "four-bit"):
        for kind in (few_rows, many_rows, other_rows):
            yield from (Workload(*shape, format=format) for shape in shapes(kind, 8, (seed, format)))
    for groups, tokens in [(8, 512), (8, 8192), (32, 2048), (32, 4096), (64, 16384), (128, 1024), (128, 12288)]:
        yield Workload(tokens, 2048, 2048, groups=groups)


def shortlist(work):
    """The choices worth timing: the estimate's favourites, and fewer of them where each takes long."""
    most, taken = (12 if work.M * work.N * work.K > 5e10 else 40), Counter()
    choices = []
    for choice in ranked(work):
        taken[choice.tile] += 1
        if taken[choice.tile] <= 2 or (choice.shares == 0 and choices[0].tile == choice.tile):
            choices.append(choice)
    return choices[:most]


def array_types(work):
    """The shape and type of each array of a product, with `b` as [N, K] if it is contiguous along K."""
    M, N, K = work[:3]
    element = gl.bfloat16 if work.a_bytes == 2 else gl.float8e4nv
    b_shape = (*[work.groups] * (work.groups > 0), *((N, K) if work.along_k[1] else (K, N)))
    types = [((M, K) if work.along_k[0] else (K, M), element), (b_shape, element), ((M, N), gl.bfloat16)]
    if work.format == "block-scaled":
        steps = gluon.cdiv(K, 128)
        return [*types, ((steps, M), gl.float32), ((gluon.cdiv(N, 128), steps), gl.float32)]
    if work.format == "four-bit":
        return [*types, *zip(packed_shapes(N, K, 128), (gl.int32, gl.bfloat16))]
    return [*types, ((work.groups,), gl.int32)] if work.groups else types


def product_of(work, arrays):
    a, b, out, *more = map(gluon.array_view, arrays)
    a, b = a if work.along_k[0] else transposed(a), transposed(b) if work.along_k[1] else b
    product = Product(batched(a), batched(b), batched(out))
    if work.format == "block-scaled":
        return product._replace(block_scales=tuple(map(transposed, more)))
    if work.format == "four-bit":
        return product._replace(packed=PackedWeight(*more, 128))
    return product._replace(ends=more[0]) if work.groups else product._replace(fast_accum=work.format == "fast fp8")


@gluon.planned
def run(work, choice, *arrays):
    launch.multiply(product_of(work, arrays), gluon.device_info(arrays[0]), choice)


def compile_ahead(job):
    """Fills the disk cache with a tile's kernel, by launching it on a small product."""
    work, tile = job
    work, like = work._replace(M=256, N=256, groups=min(work.groups, 2)), gluon.to_device(np.zeros(1))
    run(work, Choice(tile), *[gluon.empty(shape, dtype, like=like) for shape, dtype in array_types(work)])
    gluon.to_host(like)


def kernels_of(works):
    """One (workload, tile) for each kernel that the sweep will launch."""
    jobs = [(work, choice.tile) for work in works for choice in shortlist(work)]
    return list({(w.format, w.along_k, w.groups > 0, t, configure(t, w)): (w, t) for w, t in jobs}.values())


def random_arrays(work):
    import torch

    def random_array(shape, dtype):
        if dtype == gl.int32:
            return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, device="cuda")
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda").to(getattr(torch, dtype.array_name))

    arrays = [random_array(*type) for type in array_types(work)]
    if work.groups:
        sizes = torch.rand(work.groups, device="cuda") + 0.2
        arrays[3] = (sizes.cumsum(0) / sizes.sum() * work.M).round().int()
    return arrays


def time_choices(work, arrays, choices):
    """The median microseconds of each choice, after checking that they all agree. Every call has a cold L2."""
    import torch

    out, results = arrays[2], []
    for choice in choices:
        out.fill_(float("nan"))
        run(work, choice, *arrays)
        results.append(out.clone() if not results else torch.dist(out, results[0]) / results[0].norm())
    assert all(error < 1e-2 for error in results[1:]), f"the tilings of {work} disagree"

    flush, events = torch.empty(128 << 20, dtype=torch.uint8, device="cuda"), {choice: [] for choice in choices}
    is_short = nanoseconds(work, work.M, (choices[0].tile,), choices[0].shares).item() < 80_000
    for _ in range(3):
        torch.cuda._sleep(HOST_CYCLES * (2 * len(choices) if is_short else 4))
        for choice in random.sample(choices, len(choices)):
            if is_short:
                run(work, choice, *arrays)  # This brings the kernel's code back into the instruction caches.
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            flush.zero_()
            start.record()
            run(work, choice, *arrays)
            end.record()
            events[choice].append((start, end))
        torch.cuda.synchronize()
        time.sleep(0 if is_short else 0.005)  # A card that never rests lowers its clock.
    return [1000 * statistics.median(start.elapsed_time(end) for start, end in events[choice]) for choice in choices]


def measure_one(work):
    """A record of the sweep: the workload as the library sees it, its choices, and their times."""
    arrays = random_arrays(work)
    seen, choices = launch.workload(product_of(work, arrays), gluon.device_info(arrays[0])), shortlist(work)
    return {"work": seen._asdict(), "choices": choices, "times": time_choices(work, arrays, choices)}


def measure(path):
    works = list(workloads())
    with multiprocessing.get_context("spawn").Pool() as pool:
        pool.map(compile_ahead, kernels_of(works), chunksize=1)
    with open(path, "w") as file:
        for work in works:
            print(json.dumps(measure_one(work)), file=file, flush=True)


def read_records(path):
    """The workload, tiles, shares and nanoseconds of each record of a sweep."""
    for record in map(json.loads, Path(path).read_text().splitlines()):
        work = Workload(**{name: tuple(x) if isinstance(x, list) else x for name, x in record["work"].items()})
        tiles, shares = zip(*record["choices"])
        yield work, tuple(Tile(*tile) for tile in tiles), np.array(shares)[:, None], 1000 * np.array(record["times"])


def estimates(record, costs):
    work, tiles, shares, _ = record
    return nanoseconds(work, work.M, tiles, shares, costs)[:, 0]


def fitted(records):
    """The costs that best order each product's choices. The fast choices count most, and a common error least."""
    from scipy.optimize import least_squares

    def errors(log_costs):
        costs, parts = Costs(*np.exp(log_costs)), [0.03 * (log_costs - np.log(Costs()))]
        for record in records:
            error, weights = np.log(estimates(record, costs) / record[3]), (record[3].min() / record[3]) ** 3
            common = np.average(error, weights=weights)
            parts.append(weights * (error - 0.8 * common))
        return np.concatenate(parts)

    return Costs(*np.exp(least_squares(errors, np.log(Costs()), loss="soft_l1", f_scale=0.03, max_nfev=12).x))


def fit(path):
    records = list(read_records(path))
    costs = fitted(records)
    for name, value in costs._asdict().items():
        print(f"{name}: float = {float(f'{value:.3g}'):g}")
    losses = [record[3][estimates(record, costs).argmin()] / record[3].min() for record in records]
    print(f"Its choices take {statistics.geometric_mean(losses):.3f} times the best, and at worst {max(losses):.2f}.")


if __name__ == "__main__":
    {"measure": measure, "fit": fit}[sys.argv[1]](sys.argv[2])
