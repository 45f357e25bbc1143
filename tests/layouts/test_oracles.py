"""Layouts, defaults and inference agree with Triton 3.6, and MFMA fragments with AMD's calculator."""

import pytest

from gluonlite import layouts
from gluonlite.layouts import LayoutError, NVMMASharedLayout, bank_report, parse_layout, placement
from gluonlite.layouts.named.parsing import DTYPES
from tests import oracles


def assert_all(rows, count, agrees):
    wrong = [row for row in rows if not agrees(row)]
    assert not wrong, f"{len(wrong)} of {len(rows)} rows differ, the first being {wrong[0]}"
    assert len(rows) == count


def test_bases():
    rows = [row for row in oracles.rows("layouts") if "bases" in row]
    assert_all(rows, 1470, lambda row: dict(row["layout"].to_linear(row["shape"]).bases) == row["bases"])


def test_wmma_bases():
    assert_all(oracles.rows("wmma"), 120, lambda row: dict(row["layout"].to_linear(row["shape"]).bases) == row["bases"])


def test_padded_addresses():
    def agrees(row):
        tile = placement(row["layout"], row["shape"], 4)
        offsets = [tile.byte_of(tile.offset(number)) / 4 for number in range(len(row["offsets"]))]
        return offsets == row["offsets"] and tile.size_bytes == 4 * row["alloc_elements"]

    assert_all([row for row in oracles.rows("layouts") if "offsets" in row], 30, agrees)


def test_every_repr_reads_back():
    assert_all(oracles.rows("layouts"), 1500, lambda row: parse_layout(repr(row["layout"])) == row["layout"])


def test_defaults():
    def agrees(row):
        shape, cga = row["block_shape"], row["cga_layout"]
        if cga:  # Triton 3.6 halves the dimensions that the cluster does not split, so ask about that smaller tile.
            shape = [n if any(basis[dim] for basis in cga) else max(1, n // 2) for dim, n in enumerate(shape)]
        found = NVMMASharedLayout.get_default_for(
            shape, DTYPES[row["dtype"]], row["transposed"], row["fp4_padded"], cga
        )
        return found == row["result"]

    assert_all(oracles.rows("defaults"), 200, agrees)


@pytest.mark.parametrize(
    ("op", "count"),
    [("reshape", 140), ("permute", 80), ("expand_dims", 60), ("reduce", 70), ("join", 70), ("split", 80)],
)
def test_inference(op, count):
    def agrees(row):
        expected = row["result"]
        try:
            layout = getattr(layouts, f"{op}_layout")(row["layout"], row["shape"], *row["args"].values())
        except LayoutError:
            return expected == "error"
        if expected == "error":
            return False
        if not expected["shape"]:
            return layout.rank == 0
        return layout == expected["layout"] and dict(layout.to_linear(expected["shape"]).bases) == expected["bases"]

    assert_all([row for row in oracles.rows("inference") if row["op"] == op], count, agrees)


def test_bank_conflicts():
    """The oracle may undercount vectors under 4 bytes, and its 64-lane rows model no hardware."""
    rows = [row for row in oracles.rows("bank_conflicts") if row["layout"].to_linear(row["shape"]).size("lane") == 32]
    reports = [bank_report(row["layout"], row["shared"], row["shape"], DTYPES[row["dtype"]].itemsize) for row in rows]
    pairs = [(report.vector_bytes, report.conflicts, row["conflicts"]) for report, row in zip(reports, rows)]
    assert len(pairs) == 176
    assert [pair for pair in pairs if pair[1] != pair[2]] == [(2, 3, 1)]


def test_mfma_fragments():
    def agrees(row):
        wide = "f64" in row["instr"].lower()
        layout = layouts.AMDMFMALayout(3, row["mnk"], False, [1, 1], 64 if wide else 32)
        if row["matrix"] != "D":
            layout = layouts.DotOperandLayout("AB".index(row["matrix"]), layout, len(row["map"][0]))
        linear = layout.to_linear(row["shape"])
        registers = range(linear.size("register"))
        return row["map"] == [[list(linear.apply(lane=lane, register=r)) for r in registers] for lane in range(64)]

    assert_all(oracles.rows("mfma"), 57, agrees)
