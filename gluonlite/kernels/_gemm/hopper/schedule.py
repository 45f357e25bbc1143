"""Deals the tiles of a product out to the programs. The host works out a `Deal`, and the kernel follows it.

A program is one CTA, or one cluster. Tiles are numbered by batch, and then in bands of tile rows, down each column of
a band. A *step* is the part of K that one stage of the ring holds, and a *piece* is a run of the steps of one tile.

Every program first does `rounds` whole tiles. The tiles left over are fewer than the programs, so some programs would
then be idle. Those become *helpers*: each tile that is left over gives its last steps away in `shares` equal pieces,
and its *owner* adds the helpers' sums to its own. Here five programs share two tiles of eight steps:

    program   0  helper   tile 0, steps 6 and 7
              1  helper   tile 1, steps 6 and 7
              2  helper   nothing
              3  owner    tile 0, steps 0 to 5
              4  owner    tile 1, steps 0 to 5

This covers both what is called split-K, where `rounds` is 0, and stream-K. The helpers are the first programs, so an
owner never waits for a program that has not started.

TMA is slower to fill rows beyond the edge of a matrix than to load real ones, and a product of one round waits for its
slowest tile. So there the last tile in each direction is *moved in*, to end at the edge. It overlaps its neighbour, and
both store the elements that they share. Those have equal bits, because all tiles of one round add up K in one order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._gemm.hopper.divisor import Divisor, divide, divisor
from gluonlite.kernels._gemm.row_tiles import read_row_tile

_MOST_PANELS = 32
"""A piece of this many steps is long enough for any tile before it to be stored."""


class Numbering(NamedTuple):
    """What turns a tile's number into its place. All but the first two are `Divisor`s."""

    across: Any
    whole_bands: Any
    matrix_tiles: Any
    band_tiles: Any
    band_height: Any
    last_band_height: Any
    """The heights count tiles. This one is that of the band after the whole ones, and may be 0."""


def numbering(down: int, across: int, band_height: int) -> Numbering:
    """The numbering of matrices that are `down` by `across` tiles."""
    whole_bands, last_band_height = divmod(down, band_height)
    counts = down * across, band_height * across, band_height, last_band_height
    return Numbering(across, whole_bands, *map(divisor, counts))


class Deal(NamedTuple):
    """The numbers from which each program finds its pieces. `left_over` is a `Divisor`."""

    M: Any
    N: Any
    steps: Any
    shares: Any
    share_steps: Any
    helper_pieces: Any
    """This is a pair: every helper does so many pieces, and so many of the first helpers do one more."""
    last_corner: Any
    """No tile starts beyond this (row, column). It is None for a kernel that never moves its tiles in."""
    groups: Any
    rounds: Any
    left_over: Any
    numbering: Any


class Piece(NamedTuple):
    """So many `steps`, from step `first`, of the tile whose corner in the product is (`batch`, `row`, `column`)."""

    batch: Any
    row: Any
    column: Any
    first: Any
    steps: Any
    b_batch: Any
    """Which matrix of `b` to read."""
    end_row: Any
    """The tile has no rows from this one on."""


@gluon.aggregate
class Schedule:
    """A program's view of the `Deal`. The two tables are None, except in a grouped product and in its gradient."""

    deal: gl.tuple
    tables: gl.tuple
    """These are the table of `row_tiles`, and `Product.depths`."""
    config: gl.constexpr

    @gluon.jit
    def create(deal: Any, tables: Any, config: gl.constexpr) -> Any:
        if tables[0] is not None:
            # Only the device knows how many rows of tiles there are, and the host has allowed for the most.
            down, most = gl.load(tables[0]), deal.numbering
            whole_bands, last_band_height = divide(down, most.band_height)
            rounds, left_over = divide(down * most.across, Divisor(gl.num_programs(0)))
            tiles = most._replace(whole_bands=whole_bands, last_band_height=Divisor(last_band_height))
            deal = deal._replace(rounds=rounds, left_over=Divisor(left_over), numbering=tiles)
        return Schedule(deal, tables, config)

    @gluon.jit
    def helpers(self) -> Any:
        """The number of programs that own none of the tiles left over."""
        return gl.num_programs(0) - self.deal.left_over.value

    @gluon.jit
    def is_helper(self) -> Any:
        return gl.program_id(0) < self.helpers()

    @gluon.jit
    def count_pieces(self) -> Any:
        """The number of pieces that this program does."""
        each, with_one_more = self.deal.helper_pieces
        return self.deal.rounds + gl.where(self.is_helper(), each + (gl.program_id(0) < with_one_more), 1)

    @gluon.jit
    def shared_place(self, index: Any) -> Any:
        """For a piece after the whole rounds: which share it is, and of which tile left over. An owner's is share 0."""
        turn = gl.where(self.is_helper(), index - self.deal.rounds, -1)
        return divide(gl.program_id(0) + turn * self.helpers(), self.deal.left_over)

    @gluon.jit
    def locate(self, index: Any) -> Any:
        """This program's piece number `index`."""
        deal, row_table, depths = self.deal, self.tables[0], self.tables[1]
        tile, first, steps = index * gl.num_programs(0) + gl.program_id(0), 0, deal.steps
        if index >= deal.rounds:
            share, left_tile = self.shared_place(index)
            tile, steps = deal.rounds * gl.num_programs(0) + left_tile, deal.steps - deal.shares * deal.share_steps
            if self.is_helper():
                first, steps = steps + share * deal.share_steps, deal.share_steps

        tiles = deal.numbering
        batch, tile = divide(tile, tiles.matrix_tiles)
        band, within_band = divide(tile, tiles.band_tiles)
        tile_column, row_in_band = divide(within_band, tiles.band_height)
        if band == tiles.whole_bands:
            tile_column, row_in_band = divide(within_band, tiles.last_band_height)
        if band % 2:  # Going back the way that the last band came starts on the part of `b` that L2 still has.
            tile_column = tiles.across - 1 - tile_column
        tile_row = band * tiles.band_height.value + row_in_band

        b_batch, row, column, end_row = batch, tile_row * self.config.height, tile_column * self.config.width, deal.M
        if deal.last_corner is not None:
            row, column = gl.minimum(row, deal.last_corner[0]), gl.minimum(column, deal.last_corner[1])
            column = gl.multiple_of(column, 8)
        if row_table is not None:
            b_batch, row, end_row = read_row_tile(row_table, tile_row)
            if b_batch == deal.groups:  # These rows are in no group. Past the end of K, both operands read as zeros.
                first, steps = deal.steps, gl.minimum(deal.steps, _MOST_PANELS)
        if depths is not None:
            first, last = [gl.load(depths + batch + side) // self.config.depth for side in range(2)]
            steps = last - first
        return Piece(batch, row, column, first, steps, b_batch, end_row)
