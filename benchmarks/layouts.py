"""Times each layout query on a 4096 x 4096 tile: the median over six pairs of layouts, each asked once."""

import statistics
import time

from gluonlite import layouts

SHAPE = [4096, 4096]
SHARED = layouts.NVMMASharedLayout(128, 16)
QUERIES = {
    "to_linear": lambda a, b: a.to_linear(SHAPE),
    "holders": lambda a, b: layouts.holders(b, SHAPE, [4095, 17]),
    "replication": lambda a, b: layouts.replication(a, SHAPE),
    "global_access": lambda a, b: layouts.global_access(a, SHAPE, 2),
    "bank_report": lambda a, b: layouts.bank_report(b, SHARED, SHAPE, 2),
    "best_shared_layout": lambda a, b: layouts.best_shared_layout(a, b, SHAPE, 2),
    "conversion_cost": lambda a, b: layouts.conversion_cost(a, b, SHAPE, 2, matrix_load=True, matrix_store=True),
}


def main():
    pairs = [
        (
            layouts.NVMMADistributedLayout([3, 0], [4, 2], [16, columns, 16]),
            layouts.BlockedLayout([1, 8], [lanes, 32 // lanes], [warps, 8 // warps], [1, 0]),
        )
        for columns, lanes, warps in [(8, 1, 8), (16, 2, 4), (32, 4, 2), (64, 8, 1), (128, 16, 8), (256, 32, 4)]
    ]
    for name, query in QUERIES.items():
        times = []
        for pair in pairs:
            start = time.process_time()
            query(*pair)
            times.append(time.process_time() - start)
        print(f"{name:20} {statistics.median(times) * 1e3:6.2f} ms")


if __name__ == "__main__":
    main()
