"""Models `tcgen05.cp`, which copies rows of 16 or 32 bytes from shared memory to the lanes of tensor memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import bulk
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.tcgen05 import commit, groups, ordering, shared_operands
from gluonlite.nvidia.model.tcgen05.memory import ALL_BANDS, BAND, LANES, QUARTER, TensorMemory, lane_and_column
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory.access import AccessKind
from gluonlite.simulator.report import counters
from gluonlite.simulator.values import U32, U64, Numbers

_READ = AccessKind("tcgen05 copy", writes=False, remedy=commit.REMEDY, fence=bulk.FENCE)
_LANE = np.arange(LANES)

# shape and multicast: the row that each lane gets. The four rows of `4x256b` go to one lane of each quarter.
_ROWS = {
    ("128x256b", ""): _LANE,
    ("128x128b", ""): _LANE,
    ("64x128b", "warpx2::02_13"): _LANE % 64,
    ("64x128b", "warpx2::01_23"): _LANE // 64 * 32 + _LANE % 32,
    ("32x128b", "warpx4"): _LANE % 32,
    ("4x256b", ""): np.arange(4),
}
_SHAPES, _MULTICASTS = ({key[part] for key in _ROWS} - {""} for part in (0, 1))
_PACKED_BITS = {"b4x16_p64": 4, "b6x16_p32": 6}


@model("tcgen05.cp", modifiers=" ".join([groups.GROUP, "b8x16", *_SHAPES, *_MULTICASTS, *_PACKED_BITS]))
def _copy(op: Instruction) -> None:
    shape, bits = op.one_of(_SHAPES), _PACKED_BITS.get(op.one_of(_PACKED_BITS), 8)
    rows = _ROWS.get((shape, op.one_of(_MULTICASTS)))
    if rows is None:
        raise op.unsupported()
    height, row_bits = map(int, shape[:-1].split("x"))
    reading, writing = op.code.site(_READ), op.code.site(replace(_READ, writes=True))
    members, step = groups.group_of(op, "copy"), LANES // len(rows)

    def effect(threads: Threads, *values: Numbers) -> None:
        for warp, address, descriptor in threads.each(*values):
            lane, column = lane_and_column(address)
            if lane >= step:
                summary = f"a copy of shape {shape} cannot start at lane {lane} of tensor memory"
                raise KernelFault("misaligned", summary, fix="start it at lane 0")
            bands = ALL_BANDS if step == 1 else slice(lane // BAND, None, QUARTER // BAND)
            access = ordering.start(threads.cta, reading, ordering.Unit.CORE, warp)
            ordering.units_of(threads.cta).occupy(warp, height * row_bits // 1024)
            for cta in members(threads.cta):
                words = shared_operands.read_lines(access, cta, descriptor, height, row_bits // 8, bits).view(U32)[rows]
                memory = cta.state(TensorMemory)
                memory.touch(replace(access, site=writing), bands, column, words.shape[1])
                memory.words[lane::step, column : column + words.shape[1]] = words
                counters.count(writing.note, "tensor_memory_bytes", words.nbytes)

    op.effect(effect, op.address(0), op.read(1, U64))
