"""Models the modes `tile::gather4` and `tile::scatter4`, in which a copy moves four boxes of one row each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import tensor_map
from gluonlite.nvidia.model.tensor_map import FIELDS, Transfer


def four_rows(packed: bytes, coordinates: tuple[int, ...], stores: bool) -> Transfer:
    """Returns the rows of the `packed` tensor map, one after another. `coordinates` are a column and then four rows."""
    column, *rows = coordinates
    boxes = [tensor_map.box(packed, (column, row), stores) for row in rows]
    height = np.frombuffer(packed, FIELDS)[0]["box_dim"][1]
    if height != 1 or len(rows) != 4:
        cause, fix = f"it has {len(rows)}, and its box is {height} high", "give the descriptor a block of one row"
        raise KernelFault("out-of-bounds", "this copy needs four rows, and a box one row high", cause=cause, fix=fix)
    units = boxes[0].chunks * boxes[0].chunk_bytes // boxes[0].width
    inside = np.concatenate([np.ones(units, bool) if box.inside is None else box.inside for box in boxes])
    addresses = np.concatenate([box.addresses for box in boxes])
    return replace(boxes[0], chunks=4 * boxes[0].chunks, addresses=addresses, inside=None if inside.all() else inside)
