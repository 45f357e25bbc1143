"""Named layouts are checked values that read back from their text."""

import copy
import dataclasses
import inspect
import pickle
import subprocess
import sys

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from gluonlite.core import dtypes
from gluonlite.layouts import (
    AMDMFMALayout,
    AMDWMMALayout,
    AutoLayout,
    BlockedLayout,
    CoalescedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
    LayoutError,
    LinearLayout,
    MBarrierLayout,
    NVMMADistributedLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SliceLayout,
    SwizzledSharedLayout,
    check_distributed,
    is_resolved,
    parse_layout,
    replication,
    strategies,
)

BLOCKED = BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0])
MMA = NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
BASES = [[0, 1], [0, 2], [1, 0]]
VALID = {
    BlockedLayout: ([1, 4], [8, 4], [4, 1], [1, 0], [[0, 1]]),
    SliceLayout: (1, BLOCKED),
    DistributedLinearLayout: ([[0, 1]], [[0, 2], [0, 0]], [[1, 0]], [], [2, 4]),
    NVMMADistributedLayout: ([3, 0], [4, 1], [16, 176, 16], [[1, 0]]),
    AMDMFMALayout: (3, [32, 32, 8], True, [2, 2], 32, [1, 2], []),
    AMDWMMALayout: (3, True, [2, 2], [16, 16, 32], [1, 2], []),
    DotOperandLayout: (1, MMA, 2),
    SwizzledSharedLayout: (8, 1, 8, [1, 0], []),
    NVMMASharedLayout: (128, 16, 2, False, False, [[1, 0]]),
    NVMMASharedLayout.get_default_for: ([64, 64], dtypes.float16, False, False, None),
    SharedLinearLayout: (BASES, [], 16),
    PaddedSharedLayout: ([[32, 4]], BASES, [], [2, 4]),
    PaddedSharedLayout.with_identity_for: ([[32, 4]], [8, 32], [1, 0], []),
    MBarrierLayout: ([[1]],),
    MBarrierLayout.multicta: (4, True),
}
each_constructor = pytest.mark.parametrize("make", VALID, ids=lambda make: make.__name__)
NUMBERS = st.sampled_from([0, 1, 2, 3, 4, 16, -1, 2**31, 2**40]) | st.builds(lambda: 10**5000)
OTHERS = st.sampled_from([None, True, 1.0, float("nan"), "", "1", b"1", {}, {1}, object(), int, BLOCKED, AutoLayout()])
JUNK = st.recursive(NUMBERS | OTHERS, lambda inner: st.lists(inner, max_size=3), max_leaves=6)


def spoiled(data, value):
    """`value` with one part replaced, dropped or doubled."""
    if isinstance(value, list) and value and data.draw(st.integers(0, 3)):
        i = data.draw(st.integers(0, len(value) - 1))
        middle = [spoiled(data, value[i]) for _ in range(data.draw(st.sampled_from([1, 1, 0, 2])))]
        return value[:i] + middle + value[i + 1 :]
    return data.draw(NUMBERS | JUNK)


@each_constructor
@settings(max_examples=2 * settings().max_examples)
@given(data=st.data())
def test_any_argument_is_accepted_or_refused_by_name(make, data):
    arguments = dict(zip(inspect.signature(make).parameters, VALID[make]))
    field = data.draw(st.sampled_from(list(arguments)))
    arguments[field] = spoiled(data, arguments[field])
    try:
        layout = make(**arguments)
    except LayoutError as error:
        assert f"`{field}" in error.summary + error.cause and error.fix
        return
    assert parse_layout(repr(layout)) == layout
    if is_resolved(layout):
        try:
            assert layout.to_linear(getattr(layout, "shape", [256] * layout.rank)).is_surjective()
        except LayoutError as error:
            assert "too small for `swizzle_byte_width`" in error.summary


@pytest.mark.parametrize("shape", [None, [4]])
@given(register=JUNK, lane=JUNK)
def test_any_bases_are_accepted_or_refused_by_name(shape, register, lane):
    try:
        layout = LinearLayout(shape, register=register, lane=lane)
    except LayoutError as error:
        assert "`register" in error.summary or "`lane" in error.summary
    else:
        assert dict(layout.bases) == {"register": register, "lane": lane}


@each_constructor
def test_layouts_are_values(make):
    def as_tuples(value):
        return tuple(map(as_tuples, value)) if isinstance(value, list) else value

    layout = make(*VALID[make])
    same = [make(*map(as_tuples, VALID[make])), pickle.loads(pickle.dumps(layout)), copy.deepcopy(layout)]
    assert {layout, eval(repr(layout)), *same} == {layout}
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(layout, dataclasses.fields(layout)[0].name, 1)


@each_constructor
def test_arguments_may_be_constexprs(make):
    from gluonlite.language import constexpr

    def wrapped(value):
        return constexpr([wrapped(entry) for entry in value] if isinstance(value, list) else value)

    assert make(*map(wrapped, VALID[make])) == make(*VALID[make])


def test_attributes_behave_as_lists_but_cannot_change():
    order = [1, 0]
    layout = BlockedLayout([1, 4], [8, 4], [4, 1], order, [[0, 1]])
    order.reverse()
    assert layout.order == [1, 0] and layout.order != [0, 1] and layout.cga_layout == [[0, 1]]
    assert ([1] + layout.warps_per_cta, layout.order + [2], layout.order[::-1]) == ([1, 4, 1], [1, 0, 2], [0, 1])
    with pytest.raises(TypeError):
        layout.order[0] = 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BlockedLayout([3], [32], [4], [0])", r"`size_per_thread\[0\]` must be a power of two(.|\n)*use 2 or 4"),
        ("BlockedLayout([1, 1], [32], [4, 1], [1, 0])", "`threads_per_warp` must be a list of length 2"),
        ("BlockedLayout([1, 1], [4, 8], [4, 1], [1, 1])", r"`order` must be a permutation of \[0, 1\]"),
        ("BlockedLayout([1], [32], [4], [0], [[2]])", "`cga_layout` must be a list of bases that reach every piece"),
        ("SliceLayout(1, BlockedLayout([1], [32], [4], [0]))", "`dim` must be an integer from 0 to 0"),
        ("SliceLayout(0, MBarrierLayout())", "`parent` must be a distributed layout"),
        ("DistributedLinearLayout([[1]], [[1]], [], [], [4])", r"no XOR of the bases gives element \[2\]"),
        ("NVMMADistributedLayout([3, 0], [3, 1], [16, 64, 16])", r"`warps_per_cta\[0\]` must be a power of two"),
        ("NVMMADistributedLayout([3, 0], [4, 1], [16, 100, 16])", "N a multiple of 8 up to 256"),
        ("NVMMADistributedLayout([4, 0], [4, 1], [16, 8])", "`version` must be"),
        ("DotOperandLayout(1, NVMMADistributedLayout([3, 0], [4, 1], [16, 8, 16]), 2)", "keep B in shared memory"),
        ("DotOperandLayout(0, BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0]), 2)", "`k_width` must be 0 when `parent`"),
        ("SharedLinearLayout([[2147483648]])", r"`offset_bases\[0\]\[0\]` must be an integer from 0"),
        ("AMDMFMALayout(3, [64, 4, 64], False, [2, 2])", "`transposed` must be True"),
        ("AMDMFMALayout(3, [32, 32], True, [2, 2])", r"write all three, such as \[32, 32, 8\]"),
        ("SwizzledSharedLayout(0, 1, 1, [0])", "`vec` must be"),
        ("SwizzledSharedLayout(1, 0, 1, [0])", "`per_phase` must be"),
        ("SwizzledSharedLayout(1, 1, 0, [0])", "`max_phase` must be"),
        ("NVMMASharedLayout(16, 16)", "`swizzle_byte_width` must be one of 0, 32, 64, 128"),
        ("SharedLinearLayout([[1], [2], [3]])", "put an element in two places"),
        ("PaddedSharedLayout([[8, 1], [8, 2]], [[1]], [], [2])", "distinct intervals"),
        ("BlockedLayout([1], [32])", "missing a required argument: 'warps_per_cta'"),
        ("Blocked([1], [32], [4], [0])", "there is no layout `Blocked`"),
        ("BlockedLayout([1], [32], [warps], [0])", r"`\[warps\]` is not a literal"),
        ("BlockedLayout(**{})", "wrong arguments"),
        ("BlockedLayout([1], [32", "not a layout"),
        ("[1, 2]", "it spells a list"),
        ("", "not a layout"),
        pytest.param("(" * 1000 + ")" * 1000, "not a layout", id="deep"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(LayoutError, match=message):
        parse_layout(text)


@pytest.mark.parametrize("template", ["{}", "SliceLayout(0, {})", "{}.AutoLayout()", "MBarrierLayout([[{}]])"])
def test_text_is_never_run(template, tmp_path):
    with pytest.raises(LayoutError):
        parse_layout(template.format(f"open({str(tmp_path / 'made')!r}, 'w')"))
    assert not list(tmp_path.iterdir())


def test_newer_spellings():
    assert MBarrierLayout.multicta(8).cga_layout == [[1], [2], [4]]
    assert MBarrierLayout.multicta(8, two_cta=True).cga_layout == [[0], [1], [2]]
    padded = PaddedSharedLayout.with_identity_for([[4, 1]], [2, 4], [1, 0], cga_layout=[[1, 0]])
    assert padded == PaddedSharedLayout([[4, 1]], BASES[:2], cga_layout=[[1, 0]], shape=[2, 4])


def test_placeholders_have_no_bases():
    assert not any(map(is_resolved, [AutoLayout(), CoalescedLayout(), SliceLayout(0, SliceLayout(2, AutoLayout()))]))
    with pytest.raises(LayoutError, match="until the compiler resolves it"):
        SliceLayout(0, AutoLayout()).to_linear([4])


@given(data=st.data(), warps=st.sampled_from([1, 4, 16]), lanes=st.sampled_from([32, 64]))
def test_strategies_give_valid_layouts(data, warps, lanes):
    shape, *pair = data.draw(strategies.layout_pairs(warps=warps, lanes=lanes))
    shared = data.draw(strategies.shared_layouts(shape))
    for layout in pair:
        check_distributed(layout, shape, warp_size=lanes, num_warps=warps, num_ctas=1)
    for layout in (*pair, shared):
        assert layout.to_linear(shape).is_surjective() and parse_layout(repr(layout)) == layout


def test_strategies_reach_hard_layouts_and_shrink():
    def hard(layout):
        return replication(layout, [64]) > 1 and any(c.bit_count() > 1 for c in layout.to_linear([64]).columns())

    patient = settings(max_examples=2000, derandomize=True, database=None)
    found = find(strategies.distributed_layouts([64], 1), hard, settings=patient)
    assert sum(column.bit_count() > 1 for column in found.to_linear([64]).columns()) == 1


def test_importing_layouts_loads_nothing_heavy():
    code = "import sys, gluonlite.layouts; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "gluonlite.layouts" in loaded
    assert not {"numpy", "jaxlib", "llvmlite", "hypothesis", "rich"} & set(loaded)


def test_plain_arguments_give_the_same_object_again_and_are_still_checked():
    sizes = [1, 4]
    first = BlockedLayout(sizes, [4, 8], [4, 1], order=[1, 0])
    assert SliceLayout(0, BlockedLayout([1, 4], [4, 8], [4, 1], order=[1, 0])).parent is first
    sizes[1] = 2
    assert BlockedLayout(sizes, [4, 8], [4, 1], order=[1, 0]).size_per_thread == [1, 2]
    for equal_but_wrong in ([True, 4], [1.0, 4]):
        with pytest.raises(LayoutError, match="size_per_thread"):
            BlockedLayout(equal_but_wrong, [4, 8], [4, 1], order=[1, 0])


@pytest.mark.parametrize("instr_shape", [[16, 32, 16], [1, 16, 32, 16]])
def test_a_wgmma_layout_of_rank_3_is_a_batch_of_the_usual_one(instr_shape):
    batch = NVMMADistributedLayout([3, 0], [2, 4, 1], instr_shape).to_linear([2, 64, 64])
    single = NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 16]).to_linear([64, 64])
    assert batch.columns("register", "lane") == single.columns("register", "lane")
    assert batch.bases["warp"] == [[0, 16, 0], [0, 32, 0], [1, 0, 0]]
