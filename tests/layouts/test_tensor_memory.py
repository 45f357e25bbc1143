"""The layouts of tensor memory, and the choices that go with them."""

import itertools
import pickle

import pytest
from hypothesis import given, settings
from typer.testing import CliRunner

from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.cli import app
from gluonlite.layouts import LayoutError, TensorMemoryLayout, TensorMemoryScalesLayout, strategies
from gluonlite.layouts.algebra.cells import ROW
from gluonlite.layouts.named.tensor_memory import cells_of

# Each is (layout, shape, bytes, the lane and the byte of an element), from the PTX ISA's data path layouts.
PLACES = [
    (TensorMemoryLayout((128, 8), 1), (256, 8), 4, lambda m, n: (m % 128, 4 * (n + m // 128 * 8))),
    (TensorMemoryLayout((128, 8), 2), (128, 8), 2, lambda m, n: (m, 4 * n)),
    (TensorMemoryLayout((64, 8), 1), (64, 16), 2, lambda m, n: (m // 16 * 32 + m % 16 + n // 8 * 16, n % 8 * 2)),
    (TensorMemoryLayout((64, 8), 1, [[1, 0]], True), (128, 8), 4, lambda m, n: (m % 64 + n // 4 * 64, n % 4 * 4)),
    (TensorMemoryScalesLayout(), (128, 8), 1, lambda m, k: (m % 32, k % 4 + m // 32 * 4 + k // 4 * 16)),
]


@pytest.mark.parametrize(("layout", "shape", "size", "place"), PLACES)
def test_elements_lie_where_the_tensor_cores_have_them(layout, shape, size, place):
    cells = cells_of(layout, shape, size)
    for element in itertools.product(*map(range, shape)):
        assert divmod(cells.position(element), ROW) == place(*element)


@settings(max_examples=12)
@given(strategies.tensor_memory_tiles(max_columns=16))
def test_a_layout_is_stored_and_drawn_like_any_other(tile):
    layout, shape, size = tile
    assert layouts.parse_layout(repr(layout)) == pickle.loads(pickle.dumps(layout)) == layout
    assert layout.to_linear(shape).is_surjective()
    lane, byte = divmod(cells_of(layout, shape, size).position([extent - 1 for extent in shape]), ROW)
    assert str(layouts.view(layout, shape, element_bytes=size)).endswith(f" {lane}:{byte // 4}")


def test_the_hardware_view_shows_copies_and_gaps():
    rows = [line.split() for line in TensorMemoryScalesLayout().format_hardware_view([32, 2]).splitlines()[2:]]
    assert rows[1][2:] == rows[97][2:] == ["1,0", "1,1", ".", "."]
    assert "<svg" in TensorMemoryLayout((64, 4), 1)._repr_svg_()


def test_the_command_says_where_an_element_lies():
    result = CliRunner().invoke(app, ["layout", "TensorMemoryScalesLayout()", "--element", "37,2"])
    assert "4 columns of tensor memory" in result.output and "[37, 2]: lane 5, column 1, byte 2" in result.output


def test_both_spellings_give_one_layout():
    paired = TensorMemoryLayout([128, 64], 1, cga_layout=[[1, 0], [0, 1]], two_ctas=True)
    assert paired == TensorMemoryLayout((128, 64), 1, (2, 2), True)
    assert paired == TensorMemoryLayout((128, 64), col_stride=1, cta_split_num=(2, 2), two_ctas=True)
    assert paired.cta_split_num == (2, 2) and TensorMemoryLayout((128, 64), 1, None).cta_split_num is None
    assert TensorMemoryScalesLayout(cta_split_num=(2, 1)) == TensorMemoryScalesLayout([[1, 0]])


@pytest.mark.parametrize(
    ("phrase", "mistake"),
    [
        ("one of 64, 128", lambda: TensorMemoryLayout((32, 32), 1)),
        ("`col_stride` must be", lambda: TensorMemoryLayout((128, 32), 3)),
        ("left out when", lambda: TensorMemoryLayout((128, 32), 1, [[1, 0]], cta_split_num=(2, 1))),
        ("a CTA has 64 rows", lambda: TensorMemoryLayout((128, 32), 1, [[1, 0]]).to_linear([128, 32])),
        ("of registers or of shared", lambda: layouts.permute_layout(TensorMemoryScalesLayout(), [128, 4], [1, 0])),
        ("96 wide", lambda: layouts.tensor_memory_registers(TensorMemoryLayout((128, 48), 1), [128, 96], 4, 4)),
        ("a multiple of 128 rows", lambda: layouts.tcgen05_layouts([64, 16], [16, 32], gl.float16, 4, two_ctas=True)),
    ],
)
def test_mistakes_are_named(phrase, mistake):
    with pytest.raises(LayoutError, match=phrase):
        mistake()


def test_the_choices_answer_for_blackwell():
    assert "`tcgen05_layouts`" in layouts.product_layouts.why([128, 64], [64, 128], gl.float16, 4, target="sm_100a")
    # Unlike wgmma, tcgen05 reads bytes whose rows do not run along K.
    assert layouts.best_shared_layout("tma", "tcgen05", [128, 64], 1, k_dim=0) == gl.NVMMASharedLayout(64, 8)
