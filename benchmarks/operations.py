"""Math, reductions, scans and gathers, against the same source under Gluon.

    python benchmarks/operations.py

It needs an NVIDIA GPU, torch and Triton 3.6. Each kernel reads tiles of float16, applies one operation in float32, and
writes them. The two results are checked against each other before they are timed. A ratio of 1 often means that memory
limits both, which the column for a device copy shows.
"""

import functools
import sys
import tempfile
from pathlib import Path

import torch
from sources import PACKAGES, load_kernels
from timing import card, compare

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

ELEMENTS = 1 << 26
ROWS, TILES = [(1, 1024, 4), (1, 4096, 4), (1, 8192, 8), (1, 16384, 8)], [(16, 256, 4), (64, 64, 4)]
"""Rows, columns and warps."""
CASES = {
    **dict.fromkeys(["sine", "error_function", "remainder"], ROWS),
    **dict.fromkeys(["column_sum", "column_scan"], TILES),
    **dict.fromkeys(["row_variance", "row_scan", "reverse_row_scan", "linear_recurrence", "row_gather"], ROWS + TILES),
}


def main(folder):
    languages = {language: load_kernels("operations_kernels", language, folder) for language in PACKAGES}
    x = torch.randn(ELEMENTS, dtype=torch.float16, device="cuda")
    print(f"{card()}: gluonlite's speed relative to the others")
    print(f"{'':44}{'of copy':>9}{'of Gluon':>10}")
    for name, shapes in CASES.items():
        for rows, columns, warps in shapes:
            out, runs, results = torch.empty_like(x), {}, []
            for language, kernels in languages.items():
                launch, operation = kernels.each_tile[(ELEMENTS // rows // columns,)], getattr(kernels, name)
                runs[language] = functools.partial(launch, x, out, operation, rows, columns, warps, num_warps=warps)
                out.fill_(torch.nan)
                runs[language]()
                results.append(out.clone())
            torch.testing.assert_close(*results, rtol=2e-3, atol=1e-3)
            times = compare(runs | {"copy": functools.partial(out.copy_, x)}, pause_s=0.02)
            ours, label = times["gluonlite"], f"{name.replace('_', ' ')}, {rows}×{columns}, {warps} warps"
            print(f"{label:44}{times['copy'] / ours:9.2f}{times['Gluon'] / ours:10.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
