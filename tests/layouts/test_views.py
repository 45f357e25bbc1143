"""Text, SVG and the page show what the layouts say; the page is driven in a real browser."""

import io
import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from gluonlite.layouts import (
    AMDMFMALayout,
    AutoLayout,
    BlockedLayout,
    DotOperandLayout,
    LayoutError,
    NVMMADistributedLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SliceLayout,
    SwizzledSharedLayout,
    holders,
    strategies,
    view,
)
from tests.layouts.browser import title_in_browser

ROWS = BlockedLayout([1, 2], [8, 4], [1, 2], [1, 0])
SWIZZLED = SwizzledSharedLayout(2, 1, 4, [1, 0])


def table(text):
    return [line.split() for line in text.splitlines()[2:]]


@given(st.data())
def test_text_names_the_holders(data):
    shape = data.draw(strategies.shapes(2, 2, 256))
    layout = data.draw(strategies.distributed_layouts(shape, 2))
    element = [data.draw(st.integers(0, extent - 1)) for extent in shape]
    found = holders(layout, shape, element)
    names = [f"T{32 * holder.warp + holder.lane}:{holder.register}" for holder in found]
    label = table(layout.format_tensor_view(shape))[element[0]][1 + element[1]]
    assert label == ("|".join(names) if len(names) <= 4 else f"{names[0]}+{len(names) - 1}")
    rows = {(int(row[1]), int(row[3])): row[4:] for row in table(layout.format_hardware_view(shape))}
    assert {rows[h.warp, h.register][h.lane] for h in found} == {"{},{}".format(*element)}


def test_padding_shows_as_gaps():
    layout = PaddedSharedLayout.with_identity_for([[2, 1]], [2, 2], [0, 1])
    assert table(layout.format_tensor_view([2, 2])) == [["0", "0", "3"], ["1", "1", "4"]]
    assert table(layout.format_hardware_view([2, 2])) == [["0", "0,0", "1,0", ".", "0,1", "1,1"]]


def test_true_extents_and_higher_ranks():
    accumulator = NVMMADistributedLayout([3, 0], [4, 1], [16, 24, 16])
    assert [len(row) for row in table(accumulator.format_tensor_view([64, 24]))] == [25] * 64
    assert table(SwizzledSharedLayout(1, 1, 1, [0, 1, 2]).format_tensor_view([2, 2, 2]))[2] == ["1,0", "1", "5"]


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_colour(terminal):
    output, picture = io.StringIO(), view(ROWS, [8, 16])
    Console(file=output, force_terminal=terminal, color_system="256" if terminal else None, soft_wrap=True).print(
        picture
    )
    assert ("\x1b[" in output.getvalue()) == terminal
    assert re.sub("\x1b.*?m", "", output.getvalue()) == f"{picture}\n"


@pytest.mark.parametrize(
    ("layout", "cells"),
    [
        (ROWS, 8 * 16),
        (SliceLayout(0, ROWS), 16),
        (DotOperandLayout(0, NVMMADistributedLayout([2, 0], [1, 1], [16, 8]), 2), 16 * 16),
        (AMDMFMALayout(3, [16, 16, 16], False, [1, 2]), 16 * 32),
        (NVMMASharedLayout(64, 16), 8 * 32),
        (SWIZZLED, 8 * 8),
        (SharedLinearLayout([[1], [2]]), 4),
    ],
)
def test_jupyter_gets_one_repeat_as_svg(layout, cells):
    assert len(ElementTree.fromstring(layout._repr_svg_()).findall(".//*[@data-element]")) == cells


def test_a_view_too_large_to_read_is_refused():
    for draw in (ROWS.format_tensor_view, ROWS.format_hardware_view, SWIZZLED.format_tensor_view):
        with pytest.raises(LayoutError, match=r"too large to read(.|\n)*view a smaller shape"):
            draw([4096, 4096])
    assert BlockedLayout([1 << 20], [32], [4], [0])._repr_svg_() is AutoLayout()._repr_svg_() is None


POINT = """<script>
const seen = [];
const shown = (root, selector) => [...root.querySelectorAll(selector)].map(cell => cell.lastChild.textContent);
for (const selector of ['[data-element="[1, 2]"]', '.units [data-units="5"]']) {
  const box = document.querySelector(selector).getBoundingClientRect();
  const pointed = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
  pointed.dispatchEvent(new PointerEvent("pointerover", { bubbles: true }));
  seen.push({
    status: document.getElementById("status").textContent.trim().split("\\n"),
    fills: [...new Set([...document.querySelectorAll(".lit rect")].map(rect => getComputedStyle(rect).fill))],
    lit: [...document.querySelectorAll("section")].map(section => shown(section, ".lit")),
    related: [...document.querySelectorAll("section")].map(section => shown(section, ".related:not(.lit)")),
  });
}
document.title = JSON.stringify(seen);
</script></body>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_pointing_in_a_browser(tmp_path):
    page = view(ROWS, [8, 8], SWIZZLED).html()
    assert not re.search(r"\b(src|href)=|url\(", page)
    (tmp_path / "page.html").write_text(page.replace("</body>", POINT), encoding="utf-8")
    element, thread = json.loads(title_in_browser(tmp_path / "page.html", 1400))
    assert element == {
        "status": [
            "element [1, 2] in layout 1: warp 0 lane 5 register 0 and 1 more thread",
            "element [1, 2] in layout 2: byte 32, bank 8",
        ],
        "fills": ["rgb(17, 17, 17)"],
        "lit": [["T5:0|T37:0", "T5", "T37"], ["8", "8"]],
        "related": [["T5:1|T37:1"], ["40"]],
    }
    assert thread["status"] == ["T5 holds 2 of the elements"]
    assert (thread["lit"], thread["related"]) == ([["T5"], []], [["T5:0|T37:0", "T5:1|T37:1"], ["8", "9"]])
