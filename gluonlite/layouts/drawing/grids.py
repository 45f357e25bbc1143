"""Says what a picture shows, apart from how it is drawn: a grid of labelled, coloured cells."""

from __future__ import annotations

import colorsys
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import WORD_BYTES, bank_rule
from gluonlite.layouts.algebra.cells import CELL_BYTES, ROW, ROWS, Cells
from gluonlite.layouts.algebra.linear import MAX_CELLS, THREAD_INPUTS, LinearLayout, check_view_size
from gluonlite.layouts.algebra.placement import Placement
from gluonlite.layouts.arguments import Shape

_MAX_PLACES = 16 * MAX_CELLS
_ROW = 32
"""A row has this many cells, unless the tile says otherwise."""
_NAMED = 4
"""A label spells out at most this many holders."""


@dataclass(frozen=True)
class Cell:
    label: str
    colour: str
    element: tuple[int, ...] | None = None
    units: tuple[int, ...] = ()
    """These are the threads that hold the element, or the banks that it lies in."""
    detail: str = ""
    is_marked: bool = False


@dataclass(frozen=True)
class Grid:
    title: str
    legend: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Cell]]]
    units: Grid | None = None
    """This has the threads or the banks, as a grid of their own."""

    def with_cells(self, change: Callable[[Cell], Cell]) -> Grid:
        """Returns this grid with each cell changed."""
        return replace(self, rows=[(name, list(map(change, cells))) for name, cells in self.rows])


def _colour(hue: float, lightness: float) -> str:
    return "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue % 1, lightness, 0.75))


def _thread_colour(thread: int, lanes: int, threads: int) -> str:
    """Returns a hue for each warp, darkening with the lane. A lone warp has the whole spectrum."""
    warp, lane = divmod(thread, lanes)
    if threads == lanes:
        return _colour(0.58 + lane / lanes, 0.82)
    return _colour(0.58 + 0.382 * warp, 0.92 - 0.2 * lane / lanes)


def _coordinate(element: Sequence[int]) -> str:
    return ",".join(map(str, element))


def _wrapped(cells: Sequence[Cell], width: int, name: Callable[[int], str] = str) -> list[tuple[str, Sequence[Cell]]]:
    return [(name(start), cells[start : start + width]) for start in range(0, len(cells), width)]


def _grid(title: str, legend: str, rows: list[tuple[str, Sequence[Cell]]], units: Grid | None = None) -> Grid:
    return Grid(title, legend, [str(column) for column in range(len(rows[0][1]))], rows, units)


def _tile_rows(cells: Sequence[Cell], shape: Shape) -> list[tuple[str, Sequence[Cell]]]:
    if len(shape) < 2:
        return _wrapped(cells, _ROW)
    return _wrapped(cells, shape[-1], lambda start: _coordinate((cells[start].element or ())[:-1]))


def of_registers(title: str, linear: LinearLayout, shape: Shape, hardware: bool) -> Grid:
    """Returns the picture of a register layout: by element, or with `hardware` by register."""
    lanes, warps, blocks = map(linear.size, THREAD_INPUTS)
    threads = lanes * warps * blocks
    check_view_size(threads, MAX_CELLS)
    check_view_size(threads * linear.size("register"), _MAX_PLACES)
    starts = gf2.combinations(linear.columns(*THREAD_INPUTS))
    colours = [_thread_colour(thread, lanes, threads) for thread in range(threads)]
    elements = {linear.flatten(element): element for element in itertools.product(*map(range, shape))}
    keys: dict[int, int] = {}
    for register, key in enumerate(gf2.combinations(linear.columns("register"))):
        if key in elements:
            keys.setdefault(key, register)

    def warp_name(thread: int) -> str:
        block, warp = divmod(thread // lanes, warps)
        return f"block {block} " * (blocks > 1) + f"warp {warp}"

    def place(thread: int, register: int) -> str:
        return f"{warp_name(thread)} lane {thread % lanes} register {register}"

    unit_cells = [Cell(f"T{thread}", colours[thread], units=(thread,)) for thread in range(threads)]
    units = _grid("", "threads", _wrapped(unit_cells, lanes, warp_name))
    if hardware:
        check_view_size(threads * len(keys))
        rows: list[tuple[str, Sequence[Cell]]] = []
        for first, (key, register) in itertools.product(range(0, threads, lanes), keys.items()):
            held = [(thread, elements[key ^ starts[thread]]) for thread in range(first, first + lanes)]
            cells = [Cell(_coordinate(e), colours[t], e, (t,), place(t, register)) for t, e in held]
            rows.append((f"{warp_name(first)} register {register}", cells))
        return _grid(title, "element in each register, with a column for each lane", rows, units)

    places: dict[int, list[tuple[int, int]]] = {number: [] for number in elements}
    for thread, start in enumerate(starts):
        for key, register in keys.items():
            places[key ^ start].append((thread, register))
    cells = []
    for number, found in places.items():
        more = len(found) - 1
        label = "|".join(f"T{thread}:{register}" for thread, register in found[: _NAMED if more < _NAMED else 1])
        detail = place(*found[0]) + f" and {more} more thread{'s' * (more > 1)}" * (more > 0)
        holders = tuple(thread for thread, _ in found)
        cells.append(
            Cell(label + f"+{more}" * (more >= _NAMED), colours[holders[0]], elements[number], holders, detail)
        )
    legend = "thread:register of each element" + f"; {more + 1} threads hold each" * (more > 0)
    return _grid(title, legend, _tile_rows(cells, shape), units)


def of_shared(
    title: str, linear: LinearLayout, shape: Shape, tile: Placement, size: int, rules: str, hardware: bool
) -> Grid:
    """Returns the picture of a shared tile of `size`-byte elements: by element, or with `hardware` by offset."""
    banks = bank_rule(rules, WORD_BYTES, store=False).banks
    colours = [_colour(0.58 + bank / banks, 0.82) for bank in range(banks)]
    units = _grid("", "banks", [("", [Cell(str(bank), colours[bank], units=(bank,)) for bank in range(banks)])])
    block_bits = gf2.preimages(linear.columns(), gf2.units(linear.bits))
    clustered, cells, slots = any(tile.block_columns), [], {}
    for element in itertools.product(*map(range, shape)):
        number = linear.flatten(element)
        byte, block = tile.byte_of(tile.offset(number)), gf2.apply(block_bits, number) // linear.size("offset")
        used = tuple(word % banks for word in range(byte // WORD_BYTES, -(-(byte + size) // WORD_BYTES)))
        detail = f"block {block} " * clustered + f"byte {byte}, bank {' and '.join(map(str, used))}"
        cells.append(Cell(f"B{block}:" * clustered + str(byte // size), colours[used[0]], element, used, detail))
        slots[block, byte // size] = replace(cells[-1], label=_coordinate(element))
    if not hardware:
        return _grid(title, "block:" * clustered + "offset of each element", _tile_rows(cells, shape), units)

    blocks, length = sorted({block for block, _ in slots}), tile.size_bytes // size
    check_view_size(len(blocks) * length, 2 * MAX_CELLS)
    rows: list[tuple[str, Sequence[Cell]]] = []
    for block in blocks:
        memory = [slots.get((block, offset), Cell(".", "#ffffff")) for offset in range(length)]
        prefix = f"block {block} " * clustered
        rows += [(prefix + name, row) for name, row in _wrapped(memory, banks * WORD_BYTES // size)]
    return _grid(title, f"element at each offset; a row of {size}-byte elements spans the {banks} banks", rows, units)


def of_cells(title: str, tile: Cells, shape: Shape, hardware: bool) -> Grid:
    """Returns the picture of a tile in tensor memory: by element, or with `hardware` by place in the first CTA."""
    colours = [_thread_colour(row, 32, ROWS) for row in range(ROWS)]
    row_cells = [Cell(str(row), colours[row], units=(row,)) for row in range(ROWS)]
    units = _grid("", "lanes of tensor memory", _wrapped(row_cells, 32, lambda row: f"warp {row // 32}"))
    cells: list[Cell] = []
    slots: dict[tuple[int, int], Cell] = {}
    for element in itertools.product(*map(range, shape)):
        first, byte = divmod(tile.position(element), ROW)
        rows, column = tuple(row for row in range(ROWS) if row & ~tile.copies == first), byte // CELL_BYTES
        detail = f"lane {' and '.join(map(str, rows))}, column {column}, byte {byte % CELL_BYTES}"
        cells.append(Cell(f"{first}:{column}", colours[first], element, rows, detail))
        for row in rows:
            slots.setdefault((row, byte), replace(cells[-1], label=_coordinate(element), colour=colours[row]))
    if not hardware:
        return _grid(title, "lane:column of each element", _tile_rows(cells, shape), units)
    places = range(0, tile.columns(shape) * CELL_BYTES, tile.element_bytes)
    check_view_size(ROWS * len(places), 2 * MAX_CELLS)
    memory = [slots.get((row, byte), Cell(".", "#ffffff")) for row in range(ROWS) for byte in places]
    lanes = _wrapped(memory, len(places), lambda start: f"lane {start // len(places)}")
    return _grid(title, f"element at each place, with {CELL_BYTES // tile.element_bytes} to a column", lanes, units)
