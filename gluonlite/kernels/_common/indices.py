"""The row and column of each element of a tile."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def indices(shape: gl.constexpr, layout: gl.constexpr, row: Any = 0, column: Any = 0) -> Any:
    """Rows as [m, 1] and columns as [1, n], for the tile that starts at (`row`, `column`)."""
    rows = row + gl.arange(0, shape[0], gl.SliceLayout(1, layout))[:, None]
    return rows, column + gl.arange(0, shape[1], gl.SliceLayout(0, layout))[None, :]
