"""Defines the commands `layout`, `convert` and `conflicts`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from gluonlite import layouts
from gluonlite.layouts import Layout, arguments, parse_layout
from gluonlite.layouts.algebra.banks import banks_for
from gluonlite.layouts.algebra.cells import CELL_BYTES, ROW
from gluonlite.layouts.named.parsing import DTYPES
from gluonlite.layouts.named.tensor_memory import CellLayout, cells_of

app = typer.Typer()

Expression = Annotated[str, typer.Argument(help="A layout as a kernel writes it. It is read as data, never run.")]
ShapeOption = Annotated[
    str | None, typer.Option("--shape", help="Such as 64x128. By default, one repeat of the layouts' patterns.")
]
DtypeOption = Annotated[
    str | None, typer.Option("--dtype", help="Such as float16. By default an NVMMASharedLayout's own, else float32.")
]
BanksOption = Annotated[
    str | None, typer.Option("--banks", help="nvidia, cdna3 or cdna4. By default nvidia, or cdna3 for 64 lanes.")
]
SvgOption = Annotated[Path | None, typer.Option("--svg", dir_okay=False, help="Write a picture to this file.")]
HtmlOption = Annotated[Path | None, typer.Option("--html", dir_okay=False, help="Write a page to point at.")]


def _numbers(option: str, text: str) -> list[int]:
    parts = re.split(r"\s*[x,]\s*", text.strip("[]() ,"))
    if not all(re.fullmatch(r"[0-9]{1,10}", part) for part in parts):
        raise typer.BadParameter(f"{text!r} is not a list of whole numbers, such as 64x128 or 3,5", param_hint=option)
    return [int(part) for part in parts]


class _TileArguments:
    """Holds the layouts that a command was given, and the options that all commands share."""

    def __init__(self, expressions: list[str], shape: str | None, dtype: str | None, banks: str | None) -> None:
        self.layouts = [parse_layout(expression) for expression in expressions]
        if shape is None:
            self.shape = [max(extents) for extents in zip(*(each._pattern_shape() for each in self.layouts))]
        else:
            self.shape = _numbers("--shape", shape)
        if dtype is None:
            sized = [each for each in self.layouts if isinstance(each, layouts.NVMMASharedLayout | CellLayout)]
            self.element_bytes = sized[0]._element_bytes() if sized else 4
        elif dtype in DTYPES:
            self.element_bytes = DTYPES[dtype].itemsize
        else:
            raise typer.BadParameter(f"{dtype!r} is not one of {', '.join(DTYPES)}", param_hint="--dtype")
        self.banks = banks_for(banks, max(each.to_linear(self.shape).size("lane") for each in self.layouts))

    def __str__(self) -> str:
        return f"shape {self.shape}, {self.element_bytes}-byte elements"

    def view(self, hardware: bool = False) -> layouts.View:
        first, *others = self.layouts
        return layouts.view(
            first, self.shape, *others, element_bytes=self.element_bytes, banks=self.banks, hardware=hardware
        )


def _save(make_view: Callable[[], layouts.View], svg: Path | None, html: Path | None) -> None:
    for path, draw in ((svg, layouts.View.svg), (html, layouts.View.html)):
        if path is not None:
            text = draw(make_view())
            try:
                path.write_text(text, encoding="utf-8")
            except OSError as error:
                raise typer.BadParameter(f"cannot write {path}: {error.strerror}") from None
            print(f"wrote {path}")


@app.command()
def layout(
    expression: Expression,
    shape: ShapeOption = None,
    dtype: DtypeOption = None,
    against: Annotated[str | None, typer.Option(help="A second layout to show with it.")] = None,
    hardware: Annotated[bool, typer.Option("--hardware", help="Show the element in each register or offset.")] = False,
    bases: Annotated[bool, typer.Option("--bases", help="Show the bases instead of the picture.")] = False,
    element: Annotated[str | None, typer.Option(help="Say where this element is, such as 3,5, instead.")] = None,
    banks: BanksOption = None,
    svg: SvgOption = None,
    html: HtmlOption = None,
) -> None:
    """Show which thread or offset holds each element of a tile."""
    tile = _TileArguments([expression, *filter(None, [against])], shape, dtype, banks)
    lines = [str(tile)]
    for each in tile.layouts:
        lines += [str(each), *(f"  {fact}" for fact in _facts(each, tile))]
        if bases:
            lines += [f"  {name}: {group}" for name, group in each.to_linear(tile.shape).bases.items()]
        if element is not None:
            lines += [f"  {place}" for place in _places(each, tile, _numbers("--element", element))]
    print("\n".join(lines))
    if not (bases or element or svg or html):
        Console(soft_wrap=True).print(tile.view(hardware=hardware))
    _save(lambda: tile.view(hardware), svg, html)


def _facts(layout: Layout, tile: _TileArguments) -> list[str]:
    if isinstance(layout, CellLayout):
        return [f"{cells_of(layout, tile.shape, tile.element_bytes).columns(tile.shape)} columns of tensor memory"]
    if isinstance(layout, layouts.SharedLayout):
        place = layouts.placement(layout, tile.shape, tile.element_bytes)
        return [f"{place.size_bytes} bytes, aligned to {place.alignment}"]
    access = layouts.global_access(layout, tile.shape, tile.element_bytes)
    return [
        f"elements in each thread: {access.instructions * access.vector_bytes // tile.element_bytes}",
        f"threads that hold each element: {layouts.replication(layout, tile.shape)}",
        f"row-major global access: {access}",
    ]


def _places(layout: Layout, tile: _TileArguments, element: list[int]) -> list[str]:
    if isinstance(layout, CellLayout):
        cells = cells_of(layout, tile.shape, tile.element_bytes)
        lane, byte = divmod(cells.position(arguments.coordinate(element, tile.shape)), ROW)
        return [f"{element}: lane {lane}, column {byte // CELL_BYTES}, byte {byte % CELL_BYTES}"]
    if not isinstance(layout, layouts.SharedLayout):
        found = layouts.holders(layout, tile.shape, element)
        return [f"{element}: " + ", ".join(f"{k} {v}" for k, v in holder._asdict().items()) for holder in found]
    place = layouts.placement(layout, tile.shape, tile.element_bytes)
    number = layout.to_linear(tile.shape).flatten(arguments.coordinate(element, tile.shape))
    return [f"{element}: byte {place.byte_of(place.offset(number))}"]


@app.command()
def convert(
    source: Expression,
    destination: Expression,
    shape: ShapeOption = None,
    dtype: DtypeOption = None,
    banks: BanksOption = None,
    matrix: Annotated[bool, typer.Option(help="Allow ldmatrix and stmatrix, as on Hopper.")] = True,
    svg: SvgOption = None,
    html: HtmlOption = None,
) -> None:
    """Say what convert_layout between two register layouts costs, and why."""
    tile = _TileArguments([source, destination], shape, dtype, banks)
    (src, dst), size = tile.layouts, tile.element_bytes
    cost = layouts.conversion_cost(
        src, dst, tile.shape, size, banks=tile.banks, matrix_load=matrix, matrix_store=matrix
    )
    print(f"{tile}\n{cost}")
    _save(tile.view, svg, html)


@app.command()
def conflicts(
    layout: Expression,
    shared: Expression,
    shape: ShapeOption = None,
    dtype: DtypeOption = None,
    banks: BanksOption = None,
    store: Annotated[bool, typer.Option("--store", help="Judge a store, not a load. They differ on AMD.")] = False,
    svg: SvgOption = None,
    html: HtmlOption = None,
) -> None:
    """Say which lanes collide in which bank when a register layout accesses a shared layout."""
    tile = _TileArguments([layout, shared], shape, dtype, banks)
    (registers, memory), size = tile.layouts, tile.element_bytes
    report = layouts.bank_report(registers, memory, tile.shape, size, banks=tile.banks, store=store)
    print(f"{tile}\n{report}")
    if report.conflicts:
        better = layouts.best_shared_layout(registers, registers, tile.shape, size, banks=tile.banks)
        print(f"a layout without conflicts: {better}")
    _save(lambda: layouts.conflict_view(registers, memory, tile.shape, size, banks=tile.banks, store=store), svg, html)
