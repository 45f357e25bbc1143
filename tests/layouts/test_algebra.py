"""The laws of GF(2) and of LinearLayout, against models that list every vector and position."""

import functools
import itertools
import operator
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluonlite.layouts import LayoutError, LinearLayout, gf2

MATRICES = st.lists(st.integers(0, 31), max_size=6)
NAMES = ("register", "lane", "warp")


def images(columns):
    """The XOR of each subset of the columns, in the order of the subsets' masks."""
    subsets = ([c for bit, c in enumerate(columns) if mask >> bit & 1] for mask in range(1 << len(columns)))
    return [functools.reduce(operator.xor, subset, 0) for subset in subsets]


@given(MATRICES, MATRICES, st.integers(0, 31))
def test_gf2(first, second, target):
    table = images(first)
    assert gf2.combinations(first) == table == [gf2.apply(first, mask) for mask in range(len(table))]
    assert gf2.span(first) == tuple(sorted(set(table))) and 1 << gf2.rank(first) == len(set(table))
    assert gf2.basis(first) == gf2.basis(reversed(table))
    assert gf2.solve(first, target) == (table.index(target) if target in table else None)
    assert gf2.contains(first, target) == (target in table)
    assert gf2.remainder(gf2.basis(first), target) == min(target ^ image for image in table)
    assert sorted(images(gf2.kernel(first))) == [mask for mask, image in enumerate(table) if not image]
    assert set(images(gf2.intersection(first, second))) == set(table) & set(images(second))
    added = gf2.extension(first, second)
    assert len(set(images(first + list(added)))) == len(set(images(first + second))) == len(set(table)) << len(added)


@st.composite
def linears(draw, shape=None, sizes=None, onto=False):
    shape = shape or draw(st.tuples(*[st.sampled_from([1, 2, 4])] * 2))
    basis = st.tuples(*(st.integers(0, extent - 1) for extent in shape))
    counts = [size.bit_length() - 1 for size in sizes] if sizes else [draw(st.integers(0, 2)) for _ in NAMES]
    bases = {name: [draw(basis) for _ in range(count)] for name, count in zip(NAMES, counts)}
    layout = LinearLayout(shape, **bases)
    if onto:
        missing = gf2.extension(layout.columns(), gf2.units(layout.bits))
        bases[draw(st.sampled_from(NAMES))] += map(layout.unflatten, missing)
    return LinearLayout(shape, **bases)


def table_of(layout):
    """{position: coordinate}, worked out from the bases alone."""
    groups = list(layout.bases.values())
    along = [[images([basis[dim] for basis in group]) for group in groups] for dim in range(layout.rank)]
    return {
        position: tuple(functools.reduce(operator.xor, map(operator.getitem, dim, position), 0) for dim in along)
        for position in itertools.product(*(range(1 << len(group)) for group in groups))
    }


def elements_of(layout):
    return list(itertools.product(*map(range, layout.shape)))


@given(linears())
def test_apply_and_the_predicates(layout):
    table = table_of(layout)
    assert {tuple(position.values()): layout.apply(**position) for position in layout.positions()} == table
    assert layout.is_injective() == (len(set(table.values())) == len(table))
    assert layout.is_surjective() == (set(table.values()) == set(elements_of(layout)))
    assert [layout.flatten(element) for element in elements_of(layout)] == list(range(1 << layout.bits))


@given(linears())
def test_positions_without_free_bits_hold_each_element_once(layout):
    table, masks = table_of(layout), layout.free_bits().values()
    owned = [element for position, element in table.items() if not any(map(operator.and_, position, masks))]
    assert sorted(owned) == sorted(set(table.values()))


@given(linears(onto=True))
def test_the_inverse_gives_the_first_holder(layout):
    table, inverse = table_of(layout), table_of(layout.invert())
    for element in elements_of(layout):
        assert inverse[element] == min((p for p, held in table.items() if held == element), key=lambda p: p[::-1])


@given(st.data())
def test_composition_is_one_after_the_other(data):
    inner = data.draw(linears())
    outer = data.draw(linears(sizes=inner.shape))
    after = table_of(outer)
    assert table_of(inner.compose(outer)) == {position: after[middle] for position, middle in table_of(inner).items()}


@given(linears(), linears(), linears())
def test_a_product_places_copies_of_the_tile(tile, outer, third):
    whole, sizes = table_of(tile * outer), [tile.size(name) for name in NAMES]
    for (near, within), (far, copy) in itertools.product(table_of(tile).items(), table_of(outer).items()):
        position = tuple(low + size * high for low, size, high in zip(near, sizes, far))
        assert whole[position] == tuple(i + extent * j for i, extent, j in zip(within, tile.shape, copy))
    assert (tile * outer) * third == tile * (outer * third)
    assert (tile * outer).divide(tile) == outer


@given(linears(), linears())
def test_division_succeeds_only_on_a_product(whole, tile):
    def fits(name):
        ours, theirs = whole.bases[name], tile.bases[name]
        aligned = all(i % extent == 0 for basis in ours[len(theirs) :] for i, extent in zip(basis, tile.shape))
        return ours[: len(theirs)] == theirs and aligned

    rest = whole.divide(tile)
    assert (rest is not None) == (all(map(fits, NAMES)) and all(map(operator.le, tile.shape, whole.shape)))
    assert rest is None or tile * rest == whole


@given(linears(), st.sampled_from([[0], [1], [1, 0]]))
def test_a_sublayout_fixes_the_other_inputs_at_zero(layout, dims):
    expected = {(w, r): tuple(at[d] for d in dims) for (r, lane, w), at in table_of(layout).items() if not lane}
    assert table_of(layout.sublayout(["warp", "register"], dims)) == expected


@given(linears())
def test_a_layout_is_a_value(layout):
    for copy in (pickle.loads(pickle.dumps(layout)), eval(repr(layout))):
        assert copy == layout and hash(copy) == hash(layout)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda a: a.apply(lane=2), "`lane` must be an integer from 0 to 1"),
        (lambda a: a.apply(warp=0), "no input 'warp'"),
        (lambda a: a.invert(), r"no position holds element \[1\]"),
        (lambda a: a.compose(a), "do not compose"),
        (lambda a: a * LinearLayout([2, 2]), "ranks 1 and 2"),
        (lambda a: a.reshape([2]), "a shape of 4 elements"),
        (lambda a: LinearLayout([2], lane=[[2]]), "`lane` must be a list of coordinates within"),
        (lambda a: LinearLayout.from_columns([2], lane=[2]), "`lane`"),
        (lambda a: LinearLayout.from_columns([2], lane=["1"]), "`lane"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(LayoutError, match=message):
        misuse(LinearLayout(lane=[[2]]))
