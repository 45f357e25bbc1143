"""Times many tilings of many products, and fits the constants with which `kernels.matmul` chooses among them.

python benchmarks/gemm_sweep.py measure sweep.jsonl    # on a Hopper card
python benchmarks/gemm_sweep.py fit sweep.jsonl        # anywhere, with SciPy; prints the fields of `Costs`
"""

import functools
import itertools
import json
import math
import multiprocessing
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from gemm_shapes import any_shape, few_rows, many_rows, other_rows, shapes

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.operands import batched, transposed
from gluonlite.kernels._gemm.hopper import launch
from gluonlite.kernels._gemm.hopper.candidates import Workload
from gluonlite.kernels._gemm.hopper.choice import Choice, ranked
from gluonlite.kernels._gemm.hopper.config import Tile
from gluonlite.kernels._gemm.hopper.estimate import Costs, nanoseconds
from gluonlite.kernels._gemm.int4_format import packed_shapes
from gluonlite.kernels._gemm.product import PackedWeight, Product

HOST_CYCLES = 200_000
"""The GPU waits this long for each call that the host must queue, which keeps the host out of the times."""
MOST_ELEMENTS = 2**29
PROCESSES = 16


def dense(shape, along_k=(True, True)):
    """A product of contiguous 16-bit arrays."""
    _, N, K = shape
    alignments = tuple(math.gcd(128, 2 * length) for length in (K, K if along_k[1] else N))
    return Workload(*shape, along_k=along_k, alignments=alignments)


def workloads(seed=0):
    """The products to time."""
    counts = {few_rows: (40, 20), many_rows: (60, 20), any_shape: (130, 130), other_rows: (24, 12)}
    for order, along_k in enumerate([(True, True), (True, False)]):
        for kind in counts:
            yield from (dense(shape, along_k) for shape in set(shapes(kind, counts[kind][order], (seed, along_k))))
    for format in ("block-scaled", "four-bit"):
        for kind in (few_rows, many_rows, other_rows):
            yield from (Workload(*shape, format=format) for shape in set(shapes(kind, 8, (seed, format))))
    for groups, tokens in [(8, 512), (8, 8192), (32, 2048), (32, 4096), (64, 16384), (128, 1024), (128, 12288)]:
        yield Workload(tokens, 2048, 2048, groups=groups)


def is_short(work):
    return 2 * work.M * work.N * work.K < 6e10


def shortlist(work):
    """The estimate's favourite tiles, each whole and with its best shares. There are fewer where each takes long."""
    most = 16 if work.M <= 64 else 40 if is_short(work) else 16 if work.M * work.N * work.K < 1.5e11 else 7
    by_tile = defaultdict(list)
    for choice in ranked(work):
        by_tile[choice.tile].append(choice)
    count = 3 if work.M <= 64 else 1
    return list({one for tile in list(by_tile)[:most] for one in (Choice(tile), *by_tile[tile][:count])})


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


@functools.cache
def random_memory(place, dtype):
    """The elements of which every product's array in this place takes the first."""
    import torch

    torch.manual_seed(place)
    if dtype == gl.int32:
        return torch.randint(-(2**31), 2**31, (MOST_ELEMENTS // 8,), dtype=torch.int32, device="cuda")
    count = MOST_ELEMENTS >> (0 if place == 1 else 1 if place < 3 else 6)
    return torch.randn(count, dtype=torch.bfloat16, device="cuda").to(getattr(torch, dtype.array_name))


def random_arrays(work):
    import torch

    types = enumerate(array_types(work))
    arrays = [random_memory(place, dtype)[: math.prod(shape)].view(shape) for place, (shape, dtype) in types]
    if work.groups:
        sizes = torch.rand(work.groups, generator=torch.Generator().manual_seed(0)) + 0.2
        arrays[3] = (sizes.cumsum(0) / sizes.sum() * work.M).round().int().cuda()
    return arrays


def compiled(work, choice, arrays):
    """A function that launches the choice, and a sample of its result."""

    @gluon.planned
    def run(*arrays):
        launch.multiply(product_of(work, arrays), gluon.device_info(arrays[0]), choice)

    sample = arrays[2].view(-1)[:: work.M * work.N // 101]
    sample.fill_(float("nan"))
    run(*arrays)
    return functools.partial(run, *arrays), sample.float()


def microseconds(runs, is_short):
    """The median time of each run. Every call has a cold L2."""
    import torch

    flush, events = torch.empty(128 << 20, dtype=torch.uint8, device="cuda"), {run: [] for run in runs}
    turns = [run for _ in range(7 if is_short else 3) for run in random.sample(runs, len(runs))]
    torch.cuda._sleep(HOST_CYCLES * (1 + len(turns) if is_short else 4))
    for run in turns:
        if is_short:
            run()  # This brings the kernel's code back into the instruction caches.
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush.zero_()
        start.record()
        run()
        end.record()
        events[run].append((start, end))
        if not is_short:
            torch.cuda._sleep(3 * HOST_CYCLES)  # A card that never rests lowers its clock.
    torch.cuda.synchronize()
    return [1000 * statistics.median(start.elapsed_time(end) for start, end in events[run]) for run in runs]


def measure_part(part, everyone, card):
    """The (workload, choice, microseconds, sample) of one process's jobs. All compile, and then each has the card."""
    import torch

    runs, samples, results = {}, {}, []
    try:
        for work, choices in part.items():
            arrays = random_arrays(work)
            runs[work], samples[work] = zip(*[compiled(work, choice, arrays) for choice in choices])
        torch.cuda.synchronize()
    finally:
        everyone.wait()
    with card:
        for work, choices in part.items():
            times = microseconds(runs[work], is_short(work))
            results += [(work, *job, sample.cpu().numpy()) for *job, sample in zip(choices, times, samples[work])]
    return results


def measure(path):
    """Each kernel belongs to one process, so that it is traced and compiled only once."""
    works, owners, parts = list(workloads()), {}, [defaultdict(list) for _ in range(PROCESSES)]
    with multiprocessing.Manager() as manager, multiprocessing.Pool(PROCESSES) as pool:
        for work, choices in zip(works, pool.map(shortlist, works)):
            for choice in choices:
                kernel = work.format, work.along_k, work.groups > 0, choice.tile
                parts[owners.setdefault(kernel, len(owners) % PROCESSES)][work].append(choice)
        shared = manager.Barrier(PROCESSES), manager.Lock()
        results = pool.starmap(measure_part, [(part, *shared) for part in parts], chunksize=1)
    records = {work: {"work": work._asdict(), "choices": [], "times": []} for work in works}
    first_samples, wrong = {}, []
    for work, choice, time, sample in itertools.chain(*results):
        records[work]["choices"].append(choice)
        records[work]["times"].append(round(time, 2))
        first = first_samples.setdefault(work, sample)
        if not np.linalg.norm(sample - first) < 1e-2 * np.linalg.norm(first):
            wrong.append((work, choice))
    Path(path).write_text("".join(f"{json.dumps(record)}\n" for record in records.values()))
    assert not wrong, f"{len(wrong)} tilings disagree with another, such as {wrong[0]}"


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
