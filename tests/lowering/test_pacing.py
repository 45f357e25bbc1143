"""Which loads get barriers that keep their warps in step."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def row_sums(x, out, ROWS: gl.constexpr, COLUMNS: gl.constexpr, WARPS: gl.constexpr, twist: gl.constexpr):
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 4], [1, 32], WARPS, [1, 0])
    row, column = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT)), gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))
    if twist == "store first":
        gl.store(out + ROWS, 0)
    if twist == "scattered":
        column = column * 3 % COLUMNS
    tile = gl.load(x + row[:, None] * COLUMNS + column[None, :], volatile=twist == "volatile")
    if twist == "store between":
        gl.store(out + ROWS, 0)
    gl.store(out + row, gl.sum(column[None, :] + row[:, None] if twist == "unrelated" else tile, 1))
    if twist == "unrelated":
        gl.store(x + row[:, None] * COLUMNS + column[None, :], tile + 1)


def barriers_among_loads(rows, columns, warps=(1, 4), twist="", target="sm_90a"):
    compiled = row_sums.warmup(gl.int32, gl.int32, rows, columns, warps, twist, num_warps=max(warps), target=target)
    code = compiled.asm["llir"]
    return code[: max(code.rfind("ld.global"), code.rfind("ld.volatile"))].count("bar.sync")


@pytest.mark.parametrize(
    ("rows", "columns", "warps", "barriers"),
    [(1, 1024, 4, 0), (1, 2048, 4, 1), (1, 4096, 2, 3), (1, 4096, 8, 3), (2, 2048, 4, 3)],
)
def test_warps_meet_after_each_4096_bytes(device, rows, columns, warps, barriers):
    assert barriers_among_loads(rows, columns, (1, warps)) == barriers
    x, out = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns), device.put(np.zeros(rows, np.int32))
    row_sums[(1,)](device.put(x), out, rows, columns, (1, warps), "", num_warps=warps, target="sm_90a")
    np.testing.assert_array_equal(device.get(out), x.sum(1))


@pytest.mark.parametrize(
    "change",
    [
        {"columns": 8192},
        {"warps": (1, 16)},
        {"rows": 4, "columns": 1024, "warps": (4, 1)},
        {"rows": 8, "columns": 512},
        {"target": "sm_80"},
        *({"twist": twist} for twist in ("store first", "store between", "volatile", "scattered", "unrelated")),
    ],
    ids=str,
)
def test_other_loads_run_free(change):
    assert barriers_among_loads(**{"rows": 1, "columns": 4096} | change) == 0
