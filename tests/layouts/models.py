"""Brute-force models that go thread by thread. A register holds the number of its element."""

from collections import Counter

from hypothesis import strategies as st

from gluonlite.layouts import gf2, registers

# The lanes that each vendor serves together, written out and not derived: {bytes: (banks, phases)}.
IN_ORDER = {n: (32, [range(i, i + 128 // n) for i in range(0, 64, 128 // n)]) for n in (4, 8, 16)}


def quads(*starts):
    return [[half + start + i for start in group for i in range(4)] for group in starts for half in (0, 32)]


LOADS = {
    "nvidia": IN_ORDER,
    "cdna3": {**IN_ORDER, 16: (32, quads((0, 20), (4, 16), (8, 28), (12, 24)))},
    "cdna4": {
        4: (64, [range(64)]),
        8: (64, [range(32), range(32, 64)]),
        16: (64, quads((0, 12, 20, 24), (4, 8, 16, 28))),
    },
}


def extra_turns(addresses, width, banks="nvidia", store=False, merged=False):
    """The bank conflicts of the worst phase, given {lane: byte address}."""
    count, phases = (IN_ORDER if store else LOADS[banks])[max(4, width)]
    if merged and width > 4 and any(all(a == addresses[lane ^ d] for lane, a in addresses.items()) for d in (1, 2)):
        phases = IN_ORDER[width // 2][1]
    worst = 1
    for phase in phases:
        words = {(addresses[lane] + i) // 4 for lane in phase if lane in addresses for i in range(width)}
        worst = max([worst, *Counter(word % count for word in words).values()])
    return worst - 1


def contents(layout, shape):
    """For each thread of the cluster, {key: element}."""
    keys = registers(layout, shape)
    starts = gf2.combinations(layout.to_linear(shape).columns("lane", "warp", "block"))
    return [{key: key ^ start for key in keys} for start in starts]


def stays_within(src, dst, shape, threads):
    """Whether each group of this many threads already holds what it will need."""

    def groups(layout):
        held = contents(layout, shape)
        return [{e for t in held[i : i + threads] for e in t.values()} for i in range(0, len(held), threads)]

    return all(need <= have for have, need in zip(groups(src), groups(dst)))


def shapes_of(size):
    """A strategy for the shapes with this many elements."""
    bits = size.bit_length() - 1
    cuts = st.lists(st.integers(0, bits), max_size=3).map(sorted)
    return cuts.map(lambda inner: tuple(1 << high - low for low, high in zip([0, *inner], [*inner, bits])))


def touched(access, step, threads, lanes, element_bytes, block=0):
    """One instruction of the warps in a block: [(thread, key, offset)], and the offset that each thread addresses."""
    offset, keys = step
    offset ^= gf2.apply(access.block_offsets, block)
    address = [offset ^ start for start in gf2.combinations(access.thread_offsets)]
    assert len(address) == threads
    if access.kind == "vector":
        assert len(keys) * element_bytes in (1, 2, 4, 8, 16)
        assert all(a % len(keys) == 0 for a in address), "a vector is misaligned"
        return [(t, key, address[t] + i) for t in range(threads) for i, key in enumerate(keys)], address
    word = 4 // element_bytes
    assert lanes == 32 and len(keys) // word in (1, 2, 4)
    assert all(a % (4 * word) == 0 for a in address), "a matrix row is misaligned"
    moves = []
    for thread in range(threads):
        first, lane = thread - thread % 32, thread % 32
        for i, key in enumerate(keys):
            matrix, part = divmod(i, word)
            row, column = lane // 4, lane % 4 * word + part
            if access.kind == "matrix_transposed":
                assert element_bytes == 2
                row, column = column, row
            moves.append((thread, key, address[first + 8 * matrix + row] + column))
    return moves, address


class Run:
    """Runs a conversion, checks its result, and counts what it did."""

    def __init__(self, plan, src, dst, shape, element_bytes, banks="nvidia"):
        linear = src.to_linear(shape)
        self.plan, self.element_bytes, self.banks = plan, element_bytes, banks
        self.lanes, self.threads = linear.size("lane"), linear.size("lane") * linear.size("warp")
        self.conflicts = 0
        held = contents(src, shape)
        if plan.kind == "shared":
            blocks = [held[first : first + self.threads] for first in range(0, len(held), self.threads)]
            held = [thread for number, block in enumerate(blocks) for thread in self.through_scratch(block, number)]
        elif plan.kind != "nothing":
            assert bool(plan.exchange.shuffles) == (plan.kind == "shuffles")
            held = self.within_warps(held)
        wanted = contents(dst, shape)
        assert [{key: have[key] for key in want} for have, want in zip(held, wanted, strict=True)] == wanted

    def within_warps(self, held):
        def swapped(values, swaps, thread):
            for swap in swaps:
                odd = (thread & swap.thread_mask).bit_count() % 2
                values = {key: (value, values[key ^ swap.key_xor])[odd] for key, value in values.items()}
            return values

        exchange, result = self.plan.exchange, []
        held = [swapped(values, exchange.before, thread) for thread, values in enumerate(held)]
        for thread, own in enumerate(held):
            new = {key: own[old] for key, old in exchange.kept}
            for shuffle in exchange.shuffles:
                assert len(shuffle.sent) == 1 or len(shuffle.sent) * self.element_bytes <= 4
                lane = gf2.apply(exchange.source_lanes, thread) ^ shuffle.lane_xor
                assert lane < self.lanes
                sender = held[thread - thread % self.lanes + lane]
                new.update({key: sender[sent] for key, sent in zip(shuffle.received, shuffle.sent, strict=True)})
            result.append(swapped(new, exchange.after, thread))
        return result

    def through_scratch(self, held, block):
        plan, result, owners = self.plan, [{} for _ in held], {}
        turns = gf2.combinations(plan.writer_turns)
        for part in plan.rounds:
            scratch = {}
            for turn, access in part.stores:
                for thread, key, offset in self.issue(access, [t == turn for t in turns], block, True, owners):
                    assert offset not in scratch, "two stores race"
                    scratch[offset] = held[thread][key]
            for thread, key, offset in self.issue(part.load, [True] * self.threads, block, False, owners):
                result[thread][key] = scratch[offset]
        return result

    def issue(self, access, active, block, store, owners):
        size, merged = self.element_bytes, self.banks == "nvidia" and access.kind == "vector" and not store
        for step in access.steps:
            moves, address = touched(access, step, self.threads, self.lanes, size, block)
            width, used = len(step[1]) * size, self.lanes
            if access.kind != "vector":
                width, used = 16, 2 * width
            for first in range(0, self.threads, self.lanes):
                assert access.kind == "vector" or len(set(active[first : first + 32])) == 1, "a warp is split"
                lanes = {lane: address[first + lane] * size for lane in range(used) if active[first + lane]}
                self.conflicts = max(self.conflicts, extra_turns(lanes, width, self.banks, store, merged))
            for thread, key, offset in moves:
                if active[thread]:
                    assert offset * size < self.plan.scratch_bytes
                    warp = thread // self.lanes
                    assert self.plan.block_barrier or owners.setdefault(offset, warp) == warp, "warps share scratch"
                    yield thread, key, offset
