"""Draws grids as one self-contained HTML page that answers to the pointer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from html import escape

from gluonlite.layouts.drawing import svg
from gluonlite.layouts.drawing.grids import Cell, Grid

_STYLE = """
body { margin: 0; font: 14px system-ui, sans-serif; color: #111; background: #fff }
#status { position: sticky; top: 0; padding: 8px 16px; background: #111; color: #fff; white-space: pre; overflow: auto }
main { display: flex; flex-wrap: wrap; gap: 0 32px; padding: 0 16px 16px }
section { flex: 1 1 auto; min-width: min(480px, 100%); max-width: 100% }
section > :not(.tile) { width: 0; min-width: 100% }
#verdict { margin: 12px 16px 0; white-space: pre-wrap; font: 13px Menlo, Consolas, monospace; color: #111 }
#verdict::first-line { font-weight: bold; font-size: 16px }
h2 { font: 600 13px Menlo, Consolas, monospace; overflow-wrap: anywhere }
p { margin: 8px 0 0; color: #555 }
.tile, .units { overflow: auto; max-height: 60vh; scrollbar-gutter: stable }
.cell { cursor: default }
.related rect { fill: #ffe14d }
.lit rect { fill: #111 }
.lit text { fill: #fff }
"""

_SCRIPT = """
const statusBar = document.getElementById("status");
const units = cell => cell.dataset.units.split(" ").filter(Boolean);
const indexed = (cells, keys) => {
  const found = new Map();
  for (const cell of cells)
    for (const key of keys(cell)) {
      if (!found.has(key)) found.set(key, []);
      found.get(key).push(cell);
    }
  return found;
};
const panels = [...document.querySelectorAll("section")].map(section => {
  const cells = section.querySelectorAll(".tile [data-element]");
  return {
    section,
    byElement: indexed(cells, cell => [cell.dataset.element]),
    byUnit: indexed(cells, units),
    units: indexed(section.querySelectorAll(".units .cell"), units),
  };
});

let marked = [];
const mark = (cells, name) => (cells ?? []).forEach(cell => { cell.classList.add(name); marked.push(cell); });

// Scrolls a panel that the pointer is not in, so that what lit up there can be seen.
function reveal(cell, pointed) {
  const frame = cell?.closest("div");
  if (!frame || frame.contains(pointed)) return;
  const inner = cell.getBoundingClientRect(), outer = frame.getBoundingClientRect();
  if (inner.left < outer.left || inner.right > outer.right)
    frame.scrollLeft += inner.left - outer.left - outer.width / 2;
  if (inner.top < outer.top || inner.bottom > outer.bottom)
    frame.scrollTop += inner.top - outer.top - outer.height / 2;
}

function showElement(pointed) {
  const element = pointed.dataset.element;
  return panels.map((panel, index) => {
    const cells = panel.byElement.get(element), holders = cells.flatMap(units);
    mark(panel.byUnit.get(holders[0]), "related");
    mark([...cells, ...holders.flatMap(unit => panel.units.get(unit))], "lit");
    reveal(cells[0], pointed);
    reveal(panel.units.get(holders[0])[0], pointed);
    return `element ${element} in layout ${index + 1}: ${cells[0].querySelector("title").textContent}`;
  });
}

function showUnit(pointed) {
  const own = panels.find(panel => panel.section.contains(pointed));
  const cells = own.byUnit.get(units(pointed)[0]) ?? [];
  mark([pointed], "lit");
  for (const panel of panels) mark(cells.flatMap(cell => panel.byElement.get(cell.dataset.element)), "related");
  return [`${pointed.textContent} holds ${cells.length} of the elements`];
}

const say = lines => { statusBar.textContent = panels.map((_, index) => lines[index] ?? " ").join("\\n"); };
say(["Point at an element, a thread or a bank."]);
document.addEventListener("pointerover", event => {
  const cell = event.target.closest(".cell");
  if (!cell || !units(cell).length) return;
  marked.forEach(each => each.classList.remove("lit", "related"));
  marked = [];
  say(cell.dataset.element ? showElement(cell) : showUnit(cell));
});
"""


_WIDEST = 1200
"""A grid of more pixels than this gets shorter labels, so that it needs less scrolling."""


def _shortened(cell: Cell) -> Cell:
    first, *others = cell.label.split("|")
    return replace(cell, label=f"{first}+{len(others)}") if others else cell


def document(grids: Sequence[Grid], verdict: str) -> str:
    """Returns a page with the verdict, if there is one, and a section for each grid."""
    grids = [grid.with_cells(_shortened) if svg.width_of(grid) > _WIDEST else grid for grid in grids]
    heading = f'<p id="verdict">{escape(verdict)}</p>' if verdict else ""
    sections = []
    for number, grid in enumerate(grids, 1):
        assert grid.units is not None
        frames = "".join(
            f'<p>{escape(part.legend)}</p><div class="{name}">{svg.document([part], captions=False)}</div>'
            for name, part in (("tile", grid), ("units", grid.units))
        )
        sections.append(f"<section><h2>{number}. {escape(grid.title)}</h2>{frames}</section>")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta name="viewport" content="width=device-width"><title>gluonlite layouts</title><style>{_STYLE}</style>'
        f'</head><body><div id="status" role="status"></div>{heading}<main>{"".join(sections)}</main>'
        f"<script>{_SCRIPT}</script></body></html>\n"
    )
