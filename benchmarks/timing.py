"""Times GPU work side by side. The contenders take turns, so that clocks and heat treat them alike."""

import statistics
import time

import torch

FLUSH_BYTES = 256 << 20
HEAD_START_CYCLES = 16_000_000


def compare(contenders, turns=5, calls=10, pause_s=0.1):
    """The median milliseconds of each function in the dict `contenders`. Every call starts with a cold L2."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")

    def timed(run):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        flush.zero_()
        start.record()
        run()
        end.record()
        return start, end

    for run in contenders.values():
        run()
    events = {name: [] for name in contenders}
    for _ in range(turns):
        for name, run in contenders.items():
            torch.cuda.synchronize()
            time.sleep(pause_s)
            # The GPU spins while the host queues the whole turn, which keeps the cost of launching out of the times.
            torch.cuda._sleep(HEAD_START_CYCLES)
            events[name] += [timed(run) for _ in range(calls)]
    torch.cuda.synchronize()
    return {name: statistics.median(start.elapsed_time(end) for start, end in pairs) for name, pairs in events.items()}


def card():
    """The name of the GPU, to print beside any figure."""
    return torch.cuda.get_device_name()
