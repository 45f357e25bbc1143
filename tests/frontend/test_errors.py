"""Each mistake is refused at its line, which is the one marked `# here`, with a cause or fix that helps."""

import collections
import linecache
import types

import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from tests.language.support import trace

LINE = gl.BlockedLayout([1], [32], [4], [0])
OTHER = gl.BlockedLayout([2], [32], [4], [0])
MMA = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
total = 5
LOG, REMEMBERED = [], {}
Rising, Falling = collections.namedtuple("Rising", "low high"), collections.namedtuple("Falling", "high low")
CASES = []


def refused(*words):
    return lambda fn: CASES.append(pytest.param(gluon.jit(fn), words, id=fn.__name__))


@gluon.jit
def tile(layout: gl.constexpr = LINE):
    return gl.arange(0, 256, layout)


@gluon.aggregate
class Pair:
    first: gl.tensor
    size: gl.constexpr


@refused("`pointr` is not defined", "did you mean `pointer`")
def misspelt_variable(pointer):
    gl.load(pointr)  # noqa: F821  # here


@refused("no attribute `arrange`", "`arange`")
def misspelt_function(pointer):
    gl.arrange(0, 4)  # here


@refused("no attribute `resahpe`", "`reshape`")
def misspelt_method(pointer):
    tile().resahpe(16, 16)  # here


@refused("bad call of `gl.load`", "did you mean `mask`")
def misspelt_keyword(pointer):
    gl.load(pointer, msk=True)  # here


@refused("bad call of `tile`", "its parameters are: layout")
def too_many_arguments(pointer):
    tile(LINE, 2)  # here


@refused("`total` is read before it is assigned")
def variable_hides_a_global(pointer):
    total += 1  # noqa: F823, F841  # here


@refused("must be known when compiling", "gl.constexpr")
def run_time_extent(pointer):
    n = 128
    gl.arange(0, n, LINE)  # here


@refused("`exp` needs fp32 or fp64, not int32", ".to(gl.float32)")
def wrong_type(pointer):
    gl.exp(tile())  # here


@refused("cannot compute pointer<fp32> + fp32")
def float_offset(pointer):
    gl.load(pointer + 0.5)  # here


@refused("cannot divide int32 by uint32")
def mixed_signedness(pointer):
    tile() // tile().to(gl.uint32)  # here


@refused("300 is out of range for int8")
def literal_too_large(pointer):
    tile().to(gl.int8) + 300  # here


@refused("different layouts", "`x` has", "`y` has", "convert_layout")
def mismatched_layouts(pointer):
    x, y = tile(), tile(OTHER)
    x + y  # here


@refused("cannot broadcast the shapes [256] and [128]")
def mismatched_shapes(pointer):
    tile() + gl.arange(0, 128, LINE)  # here


@refused("order")
def bad_layout(pointer):
    gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 1])  # here


@refused("a condition must be a scalar", "gl.where")
def tensor_condition(pointer):
    if tile() > 0:  # here
        pass


@refused("only be indexed with `:` and `None`")
def element_of_a_tensor(pointer):
    tile()[3]  # here


@refused("`x` changes its type in the loop", "size_per_thread=[1]", "size_per_thread=[2]")
def carried_layout(pointer):
    x = tile()
    for _ in range(4):
        x = gl.convert_layout(x, OTHER)  # here


@refused("`x` changes its type in the loop", "before the loop it is gl.int32", "`x = 0` is an int32")
def carried_dtype(pointer):
    x = 0
    for _ in range(4):
        x = gl.load(pointer)
    gl.store(pointer, x)  # here


@refused("`x` may have no value here", "only one branch")
def assigned_in_one_branch(pointer):
    if gl.program_id(0):
        x = 1
    gl.store(pointer, x)  # here


@refused("`x` may have no value here", "first assigned in the loop")
def assigned_in_a_loop(pointer):
    for i in range(4):
        x = i
    gl.store(pointer, x)  # here


@refused("the type of the returned value depends on a run-time condition")
def returns_differ(pointer):
    if gl.program_id(0):  # here
        return tile()
    return pointer


@refused(
    "the type of `x` depends on the run-time `if`", "if the condition holds it is gl.int32", "otherwise it is None"
)
def branches_differ(pointer):
    x = None
    if gl.program_id(0):
        x = 1
    gl.store(pointer, x)  # here


@refused("must be integer scalars")
def float_bound(pointer):
    for _ in range(gl.load(pointer)):  # here
        pass


@refused("an index into a tuple must be known when compiling")
def run_time_tuple_index(pointer):
    for i in range(2):
        gl.store(pointer, (1, 2)[i])  # here


@refused("cannot unpack 3 values into 2 names")
def unpacking(pointer):
    _, _ = 1, 2, 3  # here


@refused("`float` of a run-time value", ".to(dtype)")
def python_conversion(pointer):
    float(gl.load(pointer))  # here


@refused("`max` needs two or more values", "gl.max")
def python_max(pointer):
    max(tile())  # here


@refused("a run-time value in an f-string", "device_print")
def formatted_tensor(pointer):
    print(f"{pointer}")  # here


@refused("`return` inside a run-time loop")
def return_in_a_loop(pointer):
    for i in range(4):
        if i:
            return  # here


@refused("changes an object of type dict", "decided at run time")
def dict_changed_in_a_branch(pointer):
    table = {"x": 1}
    if gl.program_id(0):
        table.update(x=2)  # here


@refused("changes an object of type dict")
def dict_changed_in_place(pointer):
    table = {"x": 1}
    alias = table
    for _ in range(4):
        alias |= {"x": 2}  # here


@refused("changes an object of type set")
def set_changed_by_a_short_circuit(pointer):
    seen = {1}
    gl.program_id(0) > 0 and seen.add(2)  # here


@refused("changes an object of type dict")
def either_of_two_dicts_changed(pointer):
    first, second = {"x": 1}, {"x": 1}
    chosen = first if gl.program_id(0) else second
    chosen.clear()  # here


@refused("changes an object of type list")
def global_list_changed_in_a_loop(pointer):
    while gl.load(pointer) > 0:
        LOG.append(1)  # here


@gluon.constexpr_function
def next_number():
    global total
    total += 1
    return total


@refused("changes a global of `next_number`")
def global_changed_by_a_constexpr_function(pointer):
    for _ in range(4):
        gl.store(pointer, next_number())  # here


class Tally:
    count = 0

    @property
    def ticket(self):
        self.count += 1
        return self.count + 0.5


@refused("changes an object of type Tally")
def object_changed_by_a_property(pointer):
    tally = Tally()
    gl.reduce(tile(), 0, lambda a, b: a + b + int(tally.ticket))  # here


@refused("changes an object of type list")
def list_changed_through_map(pointer):
    if gl.program_id(0):
        list(map(LOG.append, (1, 2)))  # here


@gluon.jit
def adder():
    table = {}
    return lambda: table.update(x=1)  # here


@refused("changes an object of type dict")
def dict_of_a_closure_changed(pointer):
    add = adder()
    if gl.program_id(0):
        add()


def remember(key):
    REMEMBERED[key] = len(REMEMBERED) + 0.5
    return REMEMBERED[key]


@refused("what this dict holds is decided at run time")
def cache_read_from_outside(pointer):
    if gl.program_id(0):
        remember(object())
    gl.store(pointer, len(REMEMBERED))  # here


@refused("a list that another variable holds too")
def global_list_extended_through_an_alias(pointer):
    items = LOG
    items += [1]  # here


@refused("must be known when compiling")
def truth_of_a_run_time_range(pointer):
    if range(gl.program_id(0)):  # here
        pass


@refused("changes an object of type tuple_iterator")
def iterator_advanced_in_a_loop(pointer):
    items = iter((1, 2, 3))
    for _ in range(3):
        gl.store(pointer, next(items))  # here


@refused("changes an object of type generator")
def generator_used_up_in_a_loop(pointer):
    doubles = (2 * x for x in (1, 2))
    for _ in range(3):
        for x in doubles:  # here
            gl.store(pointer, x)


@gluon.jit
def mark_unless(table, skip):
    if skip:
        return
    table.update(marked=1)  # here


@refused("changes an object of type dict")
def callers_dict_changed_after_a_return(pointer):
    mark_unless({}, gl.program_id(0))


@gluon.aggregate
class Span:
    end: gl.tensor

    @gluon.jit
    def __init__(self, n):
        self.end = n
        if n > 9:
            self.end = 9  # here


@refused("changes an object of type Span")
def field_assigned_in_a_branch(pointer):
    Span(gl.program_id(0))


@refused("a list that another variable holds too", "items = items + [x]")
def list_extended_through_an_alias(pointer):
    first = [pointer]
    second = first
    second += [pointer]  # here


@refused("cannot be a key of a dict")
def run_time_key(pointer):
    {0: 5}.get(gl.program_id(0), 7)  # here


@refused("whether two run-time values are one object")
def identity_after_a_join(pointer):
    other = pointer + 1
    chosen = pointer if gl.program_id(0) else other
    gl.store(pointer, chosen is other)  # here


@refused("the result would be a run-time int32 or None")
def number_or_none(pointer):
    gl.store(pointer, gl.program_id(0) or None)  # here


@refused("the type of this expression depends on a run-time condition")
def named_tuples_with_other_fields(pointer):
    gl.store(pointer, (Rising(1, 2) if gl.program_id(0) else Falling(2, 1)).low)  # here


@refused("the type of `i` depends on whether its loop runs")
def loop_variable_that_held_something_else(pointer):
    i = pointer
    for i in range(gl.program_id(0)):  # noqa: B007
        pass
    gl.store(pointer, i)  # here


@refused("`locals` is not supported")
def the_compilers_own_variables(pointer):
    gl.store(pointer, len(locals()))  # here


@refused("no int32 equals 4294967295", "gl.cast(4294967295, gl.int32)")
def equality_that_would_wrap(pointer):
    gl.store(pointer, gl.program_id(0) == 0xFFFFFFFF)  # here


@refused("an index must fit in 32 bits, but is 4294967296")
def index_that_would_wrap(pointer):
    gl.allocate_shared_memory(gl.int32, [2, 256], gl.SwizzledSharedLayout(1, 1, 1, [0])).index(2**32)  # here


@refused("a value is used outside the run-time `if`")
def value_smuggled_out_of_a_branch(pointer):
    for _ in gl.static_range(1):
        if gl.program_id(0):
            return
        box = types.SimpleNamespace(value=gl.load(pointer))
    gl.store(pointer, box.value)  # here


@refused("`try` is not supported")
def exceptions(pointer):
    try:  # noqa: SIM105  # here
        pass
    except ValueError:
        pass


@refused("`(y := 1)` is not supported")
def walrus(pointer):
    gl.store(pointer, y := 1)  # noqa: F841  # here


@refused("assigning to `pointer[0]`", "gl.store")
def item_assignment(pointer):
    pointer[0] = 1  # here


@refused("a Pair never changes", "aggregate_replace")
def field_assignment(pointer):
    pair = Pair(pointer, 2)
    pair.first = pointer  # here


@refused("without its field `size`")
def missing_field(pointer):
    Pair(pointer)  # here


@refused("the result of `window.advance` is dropped")
def dropped_result(pointer):
    window = gl.make_block_ptr(pointer, [64], [1], [0], [16], [0])
    window.advance([16])  # here


@refused("accumulator in flight", "warpgroup_mma_wait")
def accumulator_in_flight(pointer):
    acc = hopper.warpgroup_mma_init(gl.zeros([64, 64], gl.float32, MMA))
    acc * 2  # here


@refused("shared fp32[256]", ".load(layout)")
def buffer_as_a_tensor(pointer):
    buffer = gl.allocate_shared_memory(gl.float32, [256], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    buffer.to(gl.float16)  # here


@refused("static assertion failed: 256 is too long")
def failed_assertion(pointer):
    gl.static_assert(tile().numel < 100, f"{tile().numel} is too long")  # here


@refused("ZeroDivisionError")
def python_exception(pointer):
    gl.arange(0, 4 // 0)  # here


@refused("libdevice has no `tanh` of (int32)", "(fp32) or (fp64)")
def libdevice_type(pointer):
    gl.extra.libdevice.tanh(tile())  # here


@refused("too long once unrolled", "100,000")
def runaway_unrolling(pointer):
    for _ in gl.static_range(10**12):  # here
        pass


@refused("too large", "1,048,576")
def runaway_size(pointer):
    gl.zeros([2**20, 2**20], gl.int8)  # here


@refused("each thread would hold")
def runaway_registers(pointer):
    gl.arange(0, 2**19, LINE)  # here


@gluon.jit
def for_ever(x):
    return for_ever(x + 1)  # here


@refused("calls nest too deeply", "inside 64 others")
def runaway_recursion(pointer):
    for_ever(0)


@refused("axis 1 is out of range for rank 1")
def inside_the_library(pointer):
    gl.sum(tile(), 1)  # here


@gluon.constexpr_function
def half(n):
    assert n % 2 == 0, f"{n} is odd"  # here
    return n // 2


@refused("AssertionError: 3 is odd", "called from", "half(3)")
def inside_a_constexpr_function(pointer):
    half(3)


@pytest.mark.parametrize(("kernel", "words"), CASES)
def test_refusal(kernel, words):
    with pytest.raises(gluon.CompilationError) as caught:
        trace(kernel)
    error = caught.value
    assert linecache.getline(error.location.file, error.location.line).rstrip().endswith("# here"), str(error)
    assert error.fix
    assert len(str(error).splitlines()) < 25
    for word in words:
        assert word in str(error)


def test_the_whole_call_chain_is_shown_with_carets():
    @gluon.jit
    def inner(größe):
        return größe + größe.to(gl.float16) * None

    @gluon.jit
    def outer(pointer):
        inner(gl.load(pointer))

    with pytest.raises(gluon.CompilationError) as caught:
        trace(outer)
    assert str(caught.value).splitlines()[:6] == [
        f"{__file__}:{inner.first_line + 2}: CompilationError: expected a tensor or a number, not None",
        "    return größe + größe.to(gl.float16) * None",
        "                   ^^^^^^^^^^^^^^^^^^^^^^^^^^^",
        f"called from {__file__}:{outer.first_line + 2}",
        "    inner(gl.load(pointer))",
        "    ^^^^^^^^^^^^^^^^^^^^^^^",
    ]


def test_the_language_outside_a_kernel():
    with pytest.raises(gluon.Error, match="`arange` can only be called inside a kernel"):
        gl.arange(0, 4)
    with pytest.raises(gluon.Error, match=r"tile\[grid\]"):
        tile()
